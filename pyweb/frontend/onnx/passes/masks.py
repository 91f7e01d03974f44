"""Computes a mask's NonZero only once, however often the model asks for it.

Each costs a readback, and PyTorch writes one for every `x[mask]`. For `x[mask] = y` it first
expands the mask to the shape of `x`, which usually is the mask's own.
"""

import dataclasses

from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node


def share_non_zeros(graph: Graph) -> Graph:
    found: dict[str, str] = {}  # each mask's indices
    expanded: dict[str, str] = {}  # what each Expand reads
    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        if node.domain or not node.inputs or len(node.outputs) != 1:
            continue
        source, (output,) = node.inputs[0], node.outputs
        if node.op_type == "Expand":
            expanded[output] = source
        elif node.op_type == "NonZero":
            mask = source if source in found else expanded.get(source, source)
            if mask in found:
                inputs = source, mask, found[mask]
                shared = Node("NonZeroAgain", inputs, (output,), domain=INTERNAL, name=node.name)
                nodes[-1] = dataclasses.replace(shared, replaces=node.originals)
            found.setdefault(source, output)
    return dataclasses.replace(graph, nodes=tuple(nodes))
