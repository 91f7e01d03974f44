"""Finds a language model's inputs and its key-value cache, and wraps its graph for generating.

In the wrapped graph each tensor of the cache is state, with room to spare. The model sees the rows
in use as its past, its present is written back, and only the last position's logits are computed.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.frontend.model import Model
from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.ir.function import Callee

_PAST = re.compile(r"past(?:_key_values)?(?P<rest>[._].*)")
_LENGTH, _LOGITS, _TOKEN = map(private_name, ("length", "logits", "token"))
_OPTIONAL = ("attention_mask", "position_ids", "use_cache_branch")
_TABLES = {  # the input that has a row for each position
    ("com.microsoft", "GroupQueryAttention"): 7,
    ("com.microsoft", "RotaryEmbedding"): 2,
    ("", "RotaryEmbedding"): 1,
}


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder:
    """A model that reads tokens and a cache. `context` is the most tokens, if the model tells."""

    model: Model
    inputs: Mapping[str, ValueInfo]  # all but the cache
    cache: tuple[CacheTensor, ...]
    context: int | None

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
        cache = tuple(_cache_tensor(x, outputs[name], model.graph) for x, name in pasts.items())
        return Decoder(model=model, inputs=others, cache=cache, context=_context(model.graph))

    def entry(self, *, one_token: bool, greedy: bool) -> Callee:
        """Returns the callee for one step. It gives the next token if `greedy`, else the logits."""
        graph = self._wrapped(1 if one_token else "new")
        return dataclasses.replace(self.model, graph=graph).entry(
            [x.name for x in graph.inputs],
            on_host=[_TOKEN if greedy else _LOGITS],
            state={x.name: f"{x.name}'" for x in self.cache},
        )

    def feeds(self, tokens: list[int], past: int) -> dict[str, Any]:
        """Returns a step's inputs but the cache, for tokens that follow `past` others."""
        total = past + len(tokens)
        arrays = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total, dtype=np.int64)[None],
            "use_cache_branch": [past > 0],
        }
        feeds = {k: np.asarray(arrays[k], x.dtype.numpy) for k, x in self.inputs.items() if x.dtype}
        return feeds | {_LENGTH: np.empty((past, 0), np.uint8)}  # a size, without data

    def _wrapped(self, count: int | str) -> Graph:
        graph = self.model.graph
        shapes = {"attention_mask": (1, "total"), "use_cache_branch": (1,)}
        inputs = [
            dataclasses.replace(x, shape=shapes.get(name, (1, count)))
            for name, x in self.inputs.items()
        ]
        inputs.append(ValueInfo(_LENGTH, dtypes.UINT8, ("past", 0)))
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
                    Node("Past", (x.name, _LENGTH), (x.past,), domain=INTERNAL, name=x.present)
                )
            after.append(
                Node("Cache", (x.present, x.name), (f"{x.name}'",), domain=INTERNAL, name=x.present)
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


def _cache_tensor(past: ValueInfo, present: ValueInfo, graph: Graph) -> CacheTensor:
    if past.dtype is None or len(past.shape or ()) != 4:
        raise UnsupportedError(f"{past.name!r} is {past}, not [batch, heads, length, width].")
    heads = _static_axis(past, 1) or _static_axis(present, 1)
    width = _static_axis(past, 3) or _static_axis(present, 3) or _head_width(past.name, graph)
    if heads is None or width is None:
        raise UnsupportedError(
            f"the heads of {past.name!r} ({past}) have no fixed number or width."
        )
    return CacheTensor(past.name, present.name, past.dtype, heads=heads, width=width)


def _static_axis(value: ValueInfo, axis: int) -> int | None:
    size = value.shape[axis] if value.shape and len(value.shape) == 4 else None
    return size if isinstance(size, int) else None


def _head_width(past: str, graph: Graph) -> int | None:
    """Returns the width that the product after the attention implies. genai declares none."""
    for node in graph.nodes:
        if node.op_type == "GroupQueryAttention" and past in node.inputs:
            for reader in (x for x in graph.nodes if x.inputs[:1] == node.outputs[:1]):
                weights = graph.constants.get(reader.inputs[-1])
                depth = reader.attributes.get("K", weights is not None and weights.shape[0])
                if reader.op_type in ("MatMul", "MatMulNBits") and depth:
                    return int(depth // node.attributes["num_heads"])
    return None


def _context(graph: Graph) -> int | None:
    """Returns the positions that the model has tables for, if it has any."""
    places = ((x, _TABLES.get((x.domain, x.op_type), len(x.inputs))) for x in graph.nodes)
    names = [name for x, place in places for name in x.inputs[place : place + 1]]
    names += [
        x.inputs[0] for x in graph.nodes if x.op_type == "Gather" and "position_ids" in x.inputs[1:]
    ]
    tables = (graph.constants[name] for name in names if name in graph.constants)
    return min((table.shape[0] for table in tables if len(table.shape) == 2), default=None)
