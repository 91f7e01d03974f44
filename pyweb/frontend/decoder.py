"""Finds a language model's inputs and what it carries between steps, and wraps it for generating.

In the wrapped graph each tensor of the key-value cache is state, with room to spare. The model sees
the rows in use as its past, and its present is written back. A tensor of a fixed size is state too,
and is replaced whole. Only the last position's logits are computed.
"""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.frontend.model import Model
from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.ir.function import Callee

_PAST = re.compile(r"past(?:_key_values)?(?P<rest>[._].*)")
LENGTH, _LOGITS, _TOKEN = map(private_name, ("length", "logits", "token"))
_OPTIONAL = ("attention_mask", "position_ids", "use_cache_branch")
_TABLES = {  # the input that has a row for each position
    ("com.microsoft", "GroupQueryAttention"): 7,
    ("com.microsoft", "RotaryEmbedding"): 2,
    ("com.microsoft", "MRotaryEmbedding"): 2,
    ("", "RotaryEmbedding"): 1,
}
_KEEPS_WIDTH = ("Cast", "Clip", "Identity", "Mul")


class CacheTensor(NamedTuple):
    """One tensor of the cache, [1, heads, capacity, width], with the model's names for it."""

    past: str
    present: str
    dtype: DType
    heads: int
    width: int

    @property
    def name(self) -> str:
        """The wrapped graph's input for it."""
        return private_name(self.past)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.bits // 8


class FixedState(NamedTuple):
    """A tensor that starts as zeros and keeps its size, with the model's names for it.

    It is the state of a recurrent layer, a convolution's last inputs, or a window's cache.
    """

    past: str
    present: str
    dtype: DType
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        """The wrapped graph's input for it."""
        return private_name(self.past)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bits // 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder:
    """A model that reads tokens and a cache. `context` is the most tokens, if the model tells."""

    model: Model
    inputs: Mapping[str, ValueInfo]  # all but the pasts
    cache: tuple[CacheTensor, ...]
    states: tuple[FixedState, ...]
    context: int | None
    most_new: int | None = None  # tokens in a step, if an export limits them

    @staticmethod
    def find(model: Model) -> "Decoder":
        """Recognises a decoder by the names of its inputs and outputs."""
        inputs = {x.name: x for x in model.inputs}
        outputs = {x.name: x for x in model.outputs}
        pasts = {x: _present(x.name, outputs) for x in inputs.values() if _PAST.fullmatch(x.name)}
        others = {name: x for name, x in inputs.items() if x not in pasts}
        if "input_ids" not in inputs or "logits" not in outputs or not pasts:
            raise UnsupportedError(
                "generate needs a decoder with input_ids, past_key_values.* and logits,"
                " as onnxruntime-genai and Optimum export it."
            )
        if unknown := [name for name in others if name not in ("input_ids", *_OPTIONAL)]:
            raise UnsupportedError(f"generate cannot feed the inputs {unknown}.")
        carried = [_carried(x, outputs[name], model.graph) for x, name in pasts.items()]
        return Decoder(
            model=model,
            inputs=others,
            cache=tuple(x for x in carried if isinstance(x, CacheTensor)),
            states=tuple(x for x in carried if isinstance(x, FixedState)),
            context=_context(model.graph),
        )

    def entry(self, *, one_token: bool, results: Literal["token", "logits", "both"]) -> Callee:
        """Returns the callee for one step. It gives the likeliest token, the logits, or both."""
        graph = self._wrapped(1 if one_token else "new")
        names = [x.name for x in self.cache] + [x.name for x in self.states]
        return dataclasses.replace(self.model, graph=graph).entry(
            [x.name for x in graph.inputs],
            on_host={"token": [_TOKEN], "logits": [_LOGITS], "both": [_TOKEN, _LOGITS]}[results],
            state={name: f"{name}'" for name in names},
        )

    def feeds(self, tokens: list[int], past: int) -> dict[str, Any]:
        """Returns a step's inputs but the pasts, for tokens that follow `past` others."""
        total = past + len(tokens)
        positions = np.arange(past, total, dtype=np.int64)
        arrays = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.tile(positions, (*self.position_axes, 1)),
            "use_cache_branch": [past > 0],
        }
        feeds = {k: np.asarray(arrays[k], x.dtype.numpy) for k, x in self.inputs.items() if x.dtype}
        return feeds | {LENGTH: np.empty((past, 0), np.uint8)}  # a size, without data

    @property
    def position_axes(self) -> tuple[int, ...]:
        """The axes of `position_ids` before the tokens'. Qwen has time, height and width there."""
        declared = self.inputs.get("position_ids")
        if declared is None or declared.shape is None or len(declared.shape) != 3:
            return (1,)
        return (declared.shape[0] if isinstance(declared.shape[0], int) else 3, 1)

    def _wrapped(self, count: int | str) -> Graph:
        graph = self.model.graph
        shapes = {
            "attention_mask": (1, "total"),
            "position_ids": (*self.position_axes, count),
            "use_cache_branch": (1,),
        }
        inputs = [
            dataclasses.replace(x, shape=shapes.get(name, (1, count)))
            for name, x in self.inputs.items()
        ]
        inputs.append(ValueInfo(LENGTH, dtypes.UINT8, ("past", 0)))
        before = []
        after = [
            Node("LastLogits", ("logits",), (_LOGITS,), domain=INTERNAL, name="logits"),
            Node("ArgMax", (_LOGITS,), (_TOKEN,), name="the next token"),
        ]
        for x in self.cache:
            inputs.append(ValueInfo(x.name, x.dtype, (1, x.heads, "capacity", x.width)))
            if _accepts_spare_room(graph, x.past):
                before.append(Node("Identity", (x.name,), (x.past,), name=x.present))
            else:
                before.append(
                    Node("Past", (x.name, LENGTH), (x.past,), domain=INTERNAL, name=x.present)
                )
            after.append(
                Node("Cache", (x.present, x.name), (f"{x.name}'",), domain=INTERNAL, name=x.present)
            )
        for state in self.states:
            name, label = state.name, state.present
            inputs.append(ValueInfo(name, state.dtype, state.shape))
            before.append(Node("Identity", (name,), (state.past,), name=label))
            after.append(
                Node("State", (state.present, name), (f"{name}'",), domain=INTERNAL, name=label)
            )
        return dataclasses.replace(
            graph, inputs=tuple(inputs), nodes=(*before, *graph.nodes, *after)
        )


def _accepts_spare_room(graph: Graph, past: str) -> bool:
    """Returns whether only GroupQueryAttention reads a past. It is told the length in use."""
    for node in (x for x in graph.nodes if past in x.inputs):
        if node.subgraphs and past not in node.inputs[: len(node.inputs) - node.captured]:
            from_end = node.inputs.index(past) - len(node.inputs)
            if all(
                _accepts_spare_room(x, x.inputs[from_end].name) for x in node.subgraphs.values()
            ):
                continue
        if (node.domain, node.op_type) != ("com.microsoft", "GroupQueryAttention"):
            return False
    return True


def _present(past: str, outputs: dict[str, ValueInfo]) -> str:
    names = [_PAST.sub(rf"{stem}\g<rest>", past) for stem in ("present", "present_key_values")]
    if not any(name in outputs for name in names):
        raise UnsupportedError(f"the model has the input {past!r}, but no output {names[0]!r}.")
    return next(name for name in names if name in outputs)


def _carried(past: ValueInfo, present: ValueInfo, graph: Graph) -> CacheTensor | FixedState:
    """Returns what a past is, by its declared shape and the attention that reads it."""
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
        return FixedState(past.name, present.name, past.dtype, shape=sizes)
    heads = _static_axis(past, 1) or _static_axis(present, 1)
    width = _static_axis(past, 3) or _static_axis(present, 3) or _head_width(past.name, graph)
    if heads is None or width is None:
        raise UnsupportedError(
            f"the heads of {past.name!r} ({past}) have no fixed number or width."
        )
    for node in _attention_nodes(past.name, graph):
        if node.attributes.get("sliding_window_cache"):  # it evicts its own rows
            window = max(node.attributes.get("local_window_size", 0), 0)
            return FixedState(past.name, present.name, past.dtype, shape=(1, heads, window, width))
    return CacheTensor(past.name, present.name, past.dtype, heads=heads, width=width)


def _static_axis(value: ValueInfo, axis: int) -> int | None:
    size = value.shape[axis] if value.shape and len(value.shape) == 4 else None
    return size if isinstance(size, int) else None


def _attention_nodes(past: str, graph: Graph) -> Iterator[Node]:
    return (x for x in graph.nodes if x.op_type == "GroupQueryAttention" and past in x.inputs)


def _head_width(past: str, graph: Graph) -> int | None:
    """Returns the width that the product after the attention implies. genai declares none."""
    for attention in _attention_nodes(past, graph):
        results = {attention.outputs[0]}
        for node in graph.nodes:
            if results.isdisjoint(node.inputs):
                continue
            if node.op_type in _KEEPS_WIDTH:  # such as a gate on the attention's result
                results.update(node.outputs)
            elif depth := _product_depth(node, graph):
                return int(depth // attention.attributes["num_heads"])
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


def _context(graph: Graph) -> int | None:
    """Returns the positions that the model has tables for, if it has any."""
    places = ((x, _TABLES.get((x.domain, x.op_type), len(x.inputs))) for x in graph.nodes)
    names = [name for x, place in places for name in x.inputs[place : place + 1]]
    names += [
        x.inputs[0] for x in graph.nodes if x.op_type == "Gather" and "position_ids" in x.inputs[1:]
    ]
    tables = (graph.constants[name] for name in names if name in graph.constants)
    return min((table.shape[0] for table in tables if len(table.shape) == 2), default=None)
