"""Passes from `Graph` to `Graph`. Each has a file of its own, whose docstring states its rule."""

import dataclasses
from collections.abc import Mapping

from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.frontend.onnx.passes import (
    atan2,
    attention,
    convolution,
    gelu,
    norms,
    repeat_interleave,
    softmax,
)
from pyweb.frontend.onnx.passes.constants import fold_constants
from pyweb.frontend.onnx.passes.dead_code import prune
from pyweb.frontend.onnx.passes.masks import merge_masked_updates, share_non_zeros
from pyweb.frontend.onnx.passes.patterns import apply_rewrites
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray

_REWRITES = (
    norms.layer_norm,
    norms.rms_norm,
    gelu.gelu,
    softmax.softmax,
    atan2.atan2,
    attention.attention,
    convolution.padded_conv,
    convolution.conv_batch_norm,
    repeat_interleave.repeat_interleave,
)


def optimize(graph: Graph, rewrites: bool = True, *, is_nested: bool = False) -> Graph:
    """Folds constants, drops dead code and, with `rewrites`, merges spelled-out operators.

    The graph's functions must be inlined, and all its nodes supported.
    """
    graph = prune(fold_constants(graph, always_runs=not is_nested))
    if not rewrites:
        return graph
    fixed = graph.fixed()
    nodes = tuple(_optimize_subgraphs(node, fixed) for node in graph.nodes)
    graph = prune(apply_rewrites(dataclasses.replace(graph, nodes=nodes), _REWRITES))
    return merge_masked_updates(share_non_zeros(graph))


def _optimize_subgraphs(node: Node, constants: Mapping[str, Array | LazyArray]) -> Node:
    """Optimizes a node's subgraphs, moving captured constants in so that the passes see them."""
    if not node.subgraphs:
        return node
    own = len(node.inputs) - node.captured
    outer = node.inputs[own:]

    def optimize_subgraph(graph: Graph) -> Graph:
        first = len(graph.inputs) - len(outer)
        pairs = list(zip(graph.inputs[first:], outer, strict=True))
        inputs = (*graph.inputs[:first], *(value for value, name in pairs if name not in constants))
        moved = {value.name: constants[name] for value, name in pairs if name in constants}
        graph = dataclasses.replace(graph, inputs=inputs, constants=graph.constants | moved)
        return optimize(graph, is_nested=True)

    still_captured = [name for name in outer if name not in constants]
    inputs = (*node.inputs[:own], *still_captured)
    return dataclasses.replace(
        node.with_subgraphs(optimize_subgraph), inputs=inputs, captured=len(still_captured)
    )
