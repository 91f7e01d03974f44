"""Finds a language model's cache and recurrent state, from its input names and its nodes."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.decoder import CacheTensor, FixedState
from pyweb.frontend.onnx.graph import Graph, Node, ValueInfo, private_name

_PAST = re.compile(r"past(?:_key_values)?(?P<rest>[._].*)")
_FROM_THE_ENCODER = re.compile(r"past_(?:key|value)_cross_\d+")  # which genai's encoders compute
_TABLES = {  # the input that has a row for each position
    ("com.microsoft", "GroupQueryAttention"): 7,
    ("com.microsoft", "RotaryEmbedding"): 2,
    ("com.microsoft", "MRotaryEmbedding"): 2,
    ("", "RotaryEmbedding"): 1,
}
_ATTENTIONS = ("GroupQueryAttention", "MultiHeadAttention")
_KEEPS_WIDTH = ("Cast", "Clip", "Identity", "Mul")


class Carried(NamedTuple):
    """A tensor of the decoder's layout, with the model's own input and output for it."""

    past: str
    present: str
    tensor: CacheTensor | FixedState

    @property
    def is_cross(self) -> bool:
        return isinstance(self.tensor, CacheTensor) and _is_cross(self.past)


def is_past(name: str) -> bool:
    return bool(_PAST.fullmatch(name)) and not _FROM_THE_ENCODER.fullmatch(name)


def _is_cross(past: str) -> bool:
    """Returns whether a past is cross-attention's, going by Optimum's names."""
    return ".encoder." in past


def carried_by(
    inputs: Mapping[str, ValueInfo], outputs: Mapping[str, ValueInfo], graph: Graph
) -> list[Carried]:
    """Returns a model's pasts. If it takes none, they are inferred from its presents."""
    if pasts := [x for x in inputs.values() if is_past(x.name)]:
        return [_carried(x, _present(x.name, outputs), graph) for x in pasts]
    return [
        _carried(replace(x, name=name.replace("present", "past_key_values", 1)), x, graph)
        for name, x in outputs.items()
        if name.startswith("present.")
    ]


def accepts_spare_room(graph: Graph, past: str) -> bool:
    """Returns whether only GroupQueryAttention reads a past, so that it may have unused rows."""
    for node in (x for x in graph.nodes if past in x.inputs):
        if node.subgraphs and past not in node.inputs[: len(node.inputs) - node.captured]:
            from_end = node.inputs.index(past) - len(node.inputs)
            if all(accepts_spare_room(x, x.inputs[from_end].name) for x in node.subgraphs.values()):
                continue
        if (node.domain, node.op_type) != ("com.microsoft", "GroupQueryAttention"):
            return False
    return True


def _present(past: str, outputs: Mapping[str, ValueInfo]) -> ValueInfo:
    """Returns the present for a past. A cross-attention past may have none, and gets no name."""
    names = [_PAST.sub(rf"{stem}\g<rest>", past) for stem in ("present", "present_key_values")]
    found = next((outputs[name] for name in names if name in outputs), None)
    if not found and not _is_cross(past):
        raise UnsupportedError(f"the model has the input {past!r}, but no output {names[0]!r}.")
    return found or ValueInfo("")


def _carried(past: ValueInfo, present: ValueInfo, graph: Graph) -> Carried:
    return Carried(past.name, present.name, _tensor(past, present, graph))


def _tensor(past: ValueInfo, present: ValueInfo, graph: Graph) -> CacheTensor | FixedState:
    """Returns what a past is, by its declared shape and the attention that reads it."""
    name = private_name(past.name)  # a step's input, from which a node makes the past
    shape = past.shape or ()
    is_cache = len(shape) == 4 and (
        not isinstance(shape[2], int) or past.name.endswith(("key", "value"))
    )
    dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    # The batch comes first, or after a window of states.
    if past.dtype is None or not (is_cache or (shape and dynamic in ([], [0], [1]))):
        raise UnsupportedError(
            f"{past.name!r} is {past}, which is neither [batch, heads, length, width]"
            " nor of a fixed size."
        )
    if not is_cache:
        sizes = tuple(size if isinstance(size, int) else 1 for size in shape)
        return FixedState(name, past.dtype, shape=sizes)
    heads = _static_axis(past, 1) or _static_axis(present, 1)
    width = _static_axis(past, 3) or _static_axis(present, 3)
    # Layers that give this axis one name have one width, so any of them may tell it.
    alike = (x for x in graph.inputs if shape[3] and x.shape and x.shape[3:] == shape[3:])
    widths = (_head_width(x.name, graph) for x in itertools.chain([past], alike))
    width = width or next(filter(None, widths), None)
    if heads is None or width is None:
        raise UnsupportedError(
            f"the heads of {past.name!r} ({past}) have no fixed number or width."
        )
    for node in _attention_nodes(past.name, graph):
        if node.attributes.get("sliding_window_cache"):  # it evicts its own rows
            window = max(node.attributes.get("local_window_size", 0), 0)
            return FixedState(name, past.dtype, shape=(1, heads, window, width))
    return CacheTensor(
        past.name if _is_cross(past.name) else name, past.dtype, heads=heads, width=width
    )


def _static_axis(value: ValueInfo, axis: int) -> int | None:
    size = value.shape[axis] if value.shape and len(value.shape) == 4 else None
    return size if isinstance(size, int) else None


def _attention_nodes(past: str, graph: Graph) -> Iterator[Node]:
    return (x for x in graph.nodes if x.op_type == "GroupQueryAttention" and past in x.inputs)


def _head_width(past: str, graph: Graph) -> int | None:
    """Returns the width that the product after the attention implies. genai declares none."""
    results, heads = {past}, None
    for node in graph.nodes:
        if results.isdisjoint(node.inputs):
            continue
        if heads is None and node.op_type in _ATTENTIONS:
            results, heads = {node.outputs[0]}, node.attributes["num_heads"]
        # Nodes before the attention may repeat the heads, and nodes after it may be a gate.
        elif heads is None or node.op_type in _KEEPS_WIDTH:
            results.update(node.outputs)
        elif depth := _product_depth(node, graph):
            return int(depth // heads)
    return None


def _product_depth(node: Node, graph: Graph) -> int | None:
    """Returns the length of the rows that a node multiplies by weights, if it is such a product."""
    if node.op_type == "MatMulNBits":
        return node.attributes.get("K")
    if node.op_type != "MatMul" or len(node.inputs) != 2:
        return None
    weights = node.inputs[1]
    for source in graph.nodes:
        if source.op_type == "DequantizeLinear" and weights in source.outputs:
            weights = source.inputs[0]
    shape = graph.constants[weights].shape if weights in graph.constants else ()
    return shape[0] if shape else None


def _tables(graph: Graph) -> list[str]:
    """Returns the names of the rotary embeddings' tables, which have a row for each position."""
    indices = ((x, _TABLES.get((x.domain, x.op_type), len(x.inputs))) for x in graph.nodes)
    return [name for x, index in indices for name in x.inputs[index : index + 1]]


def context_of(graph: Graph) -> int | None:
    """Returns the context length that the model's position tables allow, if it has any."""
    names = _tables(graph) + [
        x.inputs[0] for x in graph.nodes if x.op_type == "Gather" and "position_ids" in x.inputs[1:]
    ]
    tables = (graph.constants[name] for name in names if name in graph.constants)
    return min((table.shape[0] for table in tables if len(table.shape) == 2), default=None)


def long_rope_switch(graph: Graph) -> tuple[Node, int] | None:
    """Returns the node that compares the length to pick LongRoPE's tables, and its threshold."""
    tables = set(_tables(graph))
    conditions = {x.inputs[0] for x in graph.nodes if x.op_type == "If" and tables & {*x.outputs}}
    for node in graph.nodes:
        if node.op_type == "Greater" and node.outputs[0] in conditions:
            limit = graph.constants.get(node.inputs[1])
            if isinstance(limit, np.ndarray) and limit.size == 1:
                return node, int(limit.item())
    return None
