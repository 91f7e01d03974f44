"""Finds a language model's inputs and its cache, and wraps its graph for generating.

In the wrapped graph a past is the filled part of a larger buffer, the model's own appending fills
more of it, and only the last position's logits are computed.
"""

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.runtime.routine import Routine

_PAST = re.compile(r"past(?:_key_values)?(?P<rest>[._].*)")
_LENGTH, _LOGITS, _TOKEN = map(private_name, ("length", "logits", "token"))
_OPTIONAL = ("attention_mask", "position_ids", "use_cache_branch")
_TABLES = {  # the input that has a row for each position
    ("com.microsoft", "GroupQueryAttention"): 7,
    ("com.microsoft", "RotaryEmbedding"): 2,
    ("", "RotaryEmbedding"): 1,
}


class Slot(NamedTuple):
    """One tensor of the cache, [1, heads, capacity, width]."""

    name: str
    dtype: DType
    heads: int
    width: int

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.bits // 8


class Decoder:
    def __init__(self, graph: Graph) -> None:
        inputs = {x.name: x for x in graph.inputs if x.name not in graph.constants}
        outputs = {x.name: x for x in graph.outputs}
        pasts = {x: _present(x.name, outputs) for x in inputs.values() if _PAST.fullmatch(x.name)}
        self._inputs = {name: x for name, x in inputs.items() if x not in pasts}
        if "input_ids" not in inputs or "logits" not in outputs or not pasts:
            raise UnsupportedError(
                "generate needs a decoder with input_ids, past_key_values.* and logits,"
                " as onnxruntime-genai and Optimum export it."
            )
        if others := [name for name in self._inputs if name not in ("input_ids", *_OPTIONAL)]:
            raise UnsupportedError(f"generate cannot feed the inputs {others}.")
        self.slots = [_slot(past, outputs[present], graph) for past, present in pasts.items()]
        self.context = _context(graph)
        self._graph, self._pasts = graph, pasts
        self._routines: dict[tuple[bool, bool], Routine] = {}

    def routine(self, one_token: bool, greedy: bool) -> Routine:
        """Its outputs are the next token or the last logits, and then the cache."""
        if (one_token, greedy) not in self._routines:
            graph = self._wrapped(1 if one_token else "new")
            outputs = [_TOKEN if greedy else _LOGITS, *(f"{x.name}'" for x in self.slots)]
            self._routines[one_token, greedy] = Routine(graph, outputs, 1, is_model=True)
        return self._routines[one_token, greedy]

    def _wrapped(self, count: int | str) -> Graph:
        shapes = {"attention_mask": (1, "total"), "use_cache_branch": (1,)}
        inputs = [
            dataclasses.replace(x, shape=shapes.get(name, (1, count)))
            for name, x in self._inputs.items()
        ]
        inputs.append(ValueInfo(_LENGTH, dtypes.UINT8, ("past", 0)))
        before = [Node("Shape", (_LENGTH,), (f"{_LENGTH}'",), {"end": 1}, version=15)]
        after = [
            Node("LastLogits", ("logits",), (_LOGITS,), domain=INTERNAL, name="logits"),
            Node("ArgMax", (_LOGITS,), (_TOKEN,), name="the next token"),
        ]
        for slot, (past, present) in zip(self.slots, self._pasts.items(), strict=True):
            inputs.append(ValueInfo(slot.name, slot.dtype, (1, slot.heads, "capacity", slot.width)))
            about: dict[str, Any] = {"domain": INTERNAL, "name": present}
            before.append(Node("Past", (slot.name, f"{_LENGTH}'"), (past.name,), **about))
            after.append(Node("Cache", (present, slot.name), (f"{slot.name}'",), **about))
        nodes = (*before, *self._graph.nodes, *after)
        return dataclasses.replace(self._graph, inputs=tuple(inputs), nodes=nodes)

    def feeds(self, tokens: list[int], past: int) -> dict[str, Any]:
        total = past + len(tokens)
        arrays = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total, dtype=np.int64)[None],
            "use_cache_branch": [past > 0],
        }
        feeds = {
            k: np.asarray(arrays[k], x.dtype.numpy) for k, x in self._inputs.items() if x.dtype
        }
        return feeds | {_LENGTH: np.empty((past, 0), np.uint8)}  # a size, without data


def _present(past: str, outputs: dict[str, ValueInfo]) -> str:
    names = [_PAST.sub(rf"{stem}\g<rest>", past) for stem in ("present", "present_key_values")]
    if not any(name in outputs for name in names):
        raise UnsupportedError(f"the model has the input {past!r}, but no output {names[0]!r}.")
    return next(name for name in names if name in outputs)


def _slot(past: ValueInfo, present: ValueInfo, graph: Graph) -> Slot:
    if past.dtype is None or len(past.shape or ()) != 4:
        raise UnsupportedError(f"{past.name!r} is {past}, not [batch, heads, length, width].")
    known = [
        next((x.shape[axis] for x in (past, present) if _is_static(x, axis) and x.shape), None)
        for axis in (1, 3)
    ]
    heads, width = known[0], known[1] or _head_width(past.name, graph)
    if not isinstance(heads, int) or not isinstance(width, int):
        raise UnsupportedError(
            f"the heads of {past.name!r} ({past}) have no fixed number or width."
        )
    return Slot(private_name(past.name), past.dtype, heads, width)


def _is_static(value: ValueInfo, axis: int) -> bool:
    return value.shape is not None and len(value.shape) == 4 and isinstance(value.shape[axis], int)


def _head_width(past: str, graph: Graph) -> int | None:
    """onnxruntime-genai leaves it open. The product that takes the attention's output tells it."""
    for node in graph.nodes:
        if node.op_type == "GroupQueryAttention" and past in node.inputs:
            for reader in (x for x in graph.nodes if x.inputs[:1] == node.outputs[:1]):
                weights = graph.constants.get(reader.inputs[-1])
                depth = reader.attributes.get("K", weights is not None and weights.shape[0])
                if reader.op_type in ("MatMul", "MatMulNBits") and depth:
                    return int(depth // node.attributes["num_heads"])
    return None


def _context(graph: Graph) -> int | None:
    """The positions that the model has tables for, if it has any."""
    places = ((x, _TABLES.get((x.domain, x.op_type), len(x.inputs))) for x in graph.nodes)
    names = [name for x, place in places for name in x.inputs[place : place + 1]]
    names += [
        x.inputs[0] for x in graph.nodes if x.op_type == "Gather" and "position_ids" in x.inputs[1:]
    ]
    tables = (graph.constants[name] for name in names if name in graph.constants)
    return min((table.shape[0] for table in tables if len(table.shape) == 2), default=None)
