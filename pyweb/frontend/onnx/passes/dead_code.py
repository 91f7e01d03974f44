"""Drops the nodes and constants that no output depends on."""

import dataclasses
from collections.abc import Iterable

from pyweb.frontend.onnx.graph import Graph


def prune(graph: Graph, outputs: Iterable[str] | None = None) -> Graph:
    """Returns what is needed to compute `outputs`, which by default are the graph's own."""
    needed = set(outputs or (value.name for value in graph.outputs))
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node.with_subgraphs(prune))
            needed.update(filter(None, node.inputs))
    needed.update(value.name for value in graph.inputs)
    constants = {name: array for name, array in graph.constants.items() if name in needed}
    return dataclasses.replace(graph, nodes=tuple(reversed(kept)), constants=constants)
