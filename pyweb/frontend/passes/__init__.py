"""Graph to graph. One pass a file, with its rule in the docstring."""

import dataclasses
from collections.abc import Mapping

from pyweb.frontend.graph import Graph, Node
from pyweb.frontend.passes import atan2, attention, convolution, gelu, norms, softmax
from pyweb.frontend.passes.constants import fold_constants
from pyweb.frontend.passes.dead_code import prune
from pyweb.frontend.passes.patterns import apply_rewrites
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
)


def optimize(graph: Graph, rewrites: bool = True) -> Graph:
    """For a graph whose functions are inlined and whose nodes are all supported."""
    graph = prune(fold_constants(graph))
    if not rewrites:
        return graph
    fixed = graph.fixed()
    nodes = tuple(_with_optimized_subgraphs(node, fixed) for node in graph.nodes)
    return prune(apply_rewrites(dataclasses.replace(graph, nodes=nodes), _REWRITES))


def _with_optimized_subgraphs(node: Node, constants: Mapping[str, Array | LazyArray]) -> Node:
    """A captured constant becomes the subgraph's own, so that the passes see it there."""
    if not node.subgraphs:
        return node
    own = len(node.inputs) - node.captured
    outer = node.inputs[own:]

    def inside(graph: Graph) -> Graph:
        first = len(graph.inputs) - len(outer)
        pairs = list(zip(graph.inputs[first:], outer, strict=True))
        inputs = (*graph.inputs[:first], *(value for value, name in pairs if name not in constants))
        moved = {value.name: constants[name] for value, name in pairs if name in constants}
        return optimize(
            dataclasses.replace(graph, inputs=inputs, constants=graph.constants | moved)
        )

    left = [name for name in outer if name not in constants]
    inputs = (*node.inputs[:own], *left)
    return dataclasses.replace(node.with_subgraphs(inside), inputs=inputs, captured=len(left))
