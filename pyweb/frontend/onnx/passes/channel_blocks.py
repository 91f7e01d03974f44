"""Gives nodes of com.microsoft.nchwc their block size, and keeps their images in the usual layout.

At its highest level, onnxruntime's optimizer stores images as [N, C / block, H, W, block] under the
shape [N, C, H, W], and reorders the weights to match. The block is the processor's vector width,
which the file does not state. The wrong one would shuffle the weights, so it is never guessed.

pyweb pads the channels likewise, but leaves them in place. Elementwise work and joining channels
then need no change, and the Reshapes that expose the blocks for a broadcast are dropped.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from pyweb.errors import ModelError, UnsupportedError
from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.frontend.onnx.ops.microsoft.channel_blocks import NCHWC
from pyweb.ir.dims import ceil_div

BLOCK_SIZE_KEY = "pyweb.nchwc_block_size"
_BLOCK_SIZES = (8, 16)
_ELEMENTWISE = frozenset(
    [
        *("Add", "Mul", "Sum", "Clip", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"),
        *("QuickGelu", "Relu", "Sigmoid", "Tanh"),
    ]
)
_SAVE_LOWER = "Save the model at ORT_ENABLE_EXTENDED or below"


def resolve_channel_blocks(graph: Graph) -> Graph:
    if all(node.domain != NCHWC for node in graph.all_nodes()):
        return graph
    return _with_block_size(graph, _block_size(graph))


def _block_size(graph: Graph) -> int:
    """Returns the one size that suits both the model's shapes and its metadata."""
    stated = graph.about.get("custom_metadata_map", {}).get(BLOCK_SIZE_KEY)
    sizes = [size for size in _BLOCK_SIZES if all(_evidence(graph, size))]
    if stated is not None:
        if stated not in map(str, sizes):
            raise ModelError(
                f"{BLOCK_SIZE_KEY} is {stated!r}, but the model's shapes suit {sizes}."
            )
        return int(stated)
    if not sizes:
        raise ModelError(f"the shapes of the {NCHWC} nodes suit no block size. {_SAVE_LOWER}.")
    if len(sizes) > 1:
        raise UnsupportedError(
            f"the model's {NCHWC} nodes have weights in blocks of 8 or 16 channels, and it does "
            f"not say which. {_SAVE_LOWER}, or add {BLOCK_SIZE_KEY!r} to its metadata_props: "
            '"16" if it was saved on a processor with AVX-512 or on ARM, and otherwise "8".'
        )
    return sizes[0]


def _blocked_values(graph: Graph) -> dict[str, int | None]:
    """Returns the values that onnxruntime holds in blocks, with their padded channels if known."""
    blocked: dict[str, int | None] = {}
    for node in graph.nodes:
        counts = [blocked[name] for name in node.inputs if name in blocked]
        if node.domain != NCHWC and not counts:
            continue
        if node.domain != NCHWC and not _keeps_blocks(node, blocked):
            raise UnsupportedError(f"{node} reads an image in {NCHWC}'s blocks. {_SAVE_LOWER}.")
        if node.op_type == "Conv":
            count = shape[0] if (shape := _weight_shape(node, graph)) else None
        elif node.op_type == "Concat":
            count = None if None in counts else sum(filter(None, counts))
        else:
            count = counts[0] if counts else None
        if node.op_type != "ReorderOutput":
            blocked.update(dict.fromkeys(node.outputs, count))
    for value in graph.outputs:
        if value.name in blocked:
            raise UnsupportedError(f"the output {value.name!r} is in {NCHWC}'s blocks.")
    return blocked


def _keeps_blocks(node: Node, blocked: Mapping[str, int | None]) -> bool:
    """Returns whether a node means the same in both layouts, or is a Reshape to be dropped."""
    images = node.inputs[:1] if node.op_type in ("Clip", "Reshape") else node.inputs
    joins_channels = node.op_type == "Concat" and node.attributes.get("axis") == 1
    is_known = joins_channels or node.op_type == "Reshape" or node.op_type in _ELEMENTWISE
    return is_known and all(name in blocked for name in images)


def _weight_shape(conv: Node, graph: Graph) -> tuple[int, ...] | None:
    weights = graph.constants.get(conv.inputs[1]) if len(conv.inputs) > 1 else None
    return weights.shape if weights is not None and len(weights.shape) == 4 else None


def _evidence(graph: Graph, size: int) -> Iterator[bool]:
    """Yields, for each shape in the model, whether it is consistent with blocks of `size`."""
    blocked = _blocked_values(graph)
    for node in graph.nodes:
        for subgraph in node.subgraphs.values():
            yield from _evidence(subgraph, size)
        source = node.inputs[0] if node.inputs else ""
        if (node.domain, node.op_type) == (NCHWC, "Conv") and (shape := _weight_shape(node, graph)):
            outputs, inputs = shape[:2]
            yield outputs % size == 0
            # A Conv of fewer channels than a block reads them unblocked, unless it is depthwise.
            yield (inputs == 1 or inputs % size == 0) if source in blocked else inputs < size
        elif (node.domain, node.op_type) == (NCHWC, "ReorderOutput") and blocked.get(source):
            yield ceil_div(node.attributes.get("channels", 0), size) * size == blocked[source]
        elif node.op_type == "Reshape" and source in blocked:
            target = graph.constants.get(node.inputs[-1])
            if isinstance(target, np.ndarray) and target.shape == (5,):
                yield int(target[4]) == size


def _with_block_size(graph: Graph, size: int) -> Graph:
    blocked = _blocked_values(graph)

    def resolved(node: Node) -> Node:
        if node.domain == NCHWC and node.op_type in ("Conv", "ReorderInput"):
            return dataclasses.replace(node, attributes=node.attributes | {"block_size": size})
        if node.op_type == "Reshape" and not blocked.keys().isdisjoint(node.outputs):
            return dataclasses.replace(
                node, op_type="Identity", inputs=node.inputs[:1], attributes={}, replaces=(node,)
            )
        return node.with_subgraphs(lambda subgraph: _with_block_size(subgraph, size))

    return dataclasses.replace(graph, nodes=tuple(map(resolved, graph.nodes)))
