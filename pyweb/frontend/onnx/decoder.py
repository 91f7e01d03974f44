"""Finds a language model's inputs, and wraps it for generating.

In the wrapped graph each tensor of the key-value cache is state, with room to spare. The model sees
the rows in use as its past, and its present is written back. A tensor of a fixed size is state too,
and is replaced whole. Only the last position's logits are computed.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.graph import Call, Mode
from pyweb.frontend.onnx.carried import (
    CacheTensor,
    FixedState,
    accepts_spare_room,
    carried_by,
    context_of,
    is_cross,
    is_past,
)
from pyweb.frontend.onnx.graph import INTERNAL, Graph, Node, ValueInfo, private_name
from pyweb.frontend.onnx.passes.dead_code import prune
from pyweb.ir import dtypes
from pyweb.ir.function import Callee

LENGTH, _LOGITS, SEEN, PENALTY = map(private_name, ("length", "logits", "seen", "penalty"))
_TOKEN = private_name("token")
EMBEDS = "inputs_embeds"
_STEP_INPUTS = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "cache_position",
    "use_cache_branch",
    "num_logits_to_keep",
)


@dataclass(frozen=True)
class Candidates:
    """The `count` greatest logits of each row, and their tokens.

    If `is_penalized`, the step first applies its input `PENALTY` to the tokens marked in `SEEN`.
    """

    count: int
    is_penalized: bool


# What a step gives: the likeliest token, the logits, both, or candidates.
Results = Literal["token", "logits", "both"] | Candidates


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder:
    """A model that reads tokens and a cache. `context` is the most tokens, if the model tells."""

    model: Any
    inputs: Mapping[str, ValueInfo]  # those that follow from the tokens
    extras: Mapping[str, ValueInfo] = field(default_factory=dict)  # the rest, but for the pasts
    cache: tuple[CacheTensor, ...]
    states: tuple[FixedState, ...]
    cross: tuple[CacheTensor, ...] = ()  # the first step computes these, and later ones read them
    takes_pasts: bool = True
    context: int | None
    most_new: int | None = None  # tokens in a step, if an export limits them

    @staticmethod
    def find(graph: Graph, model: Any = None) -> "Decoder":
        """Recognises a decoder by the names of its inputs and outputs."""
        inputs = {x.name: x for x in graph.inputs if x.name not in graph.constants}
        outputs = {x.name: x for x in graph.outputs}
        is_language = "logits" in outputs and ("input_ids" in inputs or EMBEDS in inputs)
        if not (carried := is_language and carried_by(inputs, outputs, graph)):
            raise UnsupportedError(
                "generate needs a decoder with input_ids, past_key_values.* and logits,"
                " as onnxruntime-genai and Optimum export it."
            )
        others = {name: x for name, x in inputs.items() if not is_past(name)}
        tensors = [x for x in carried if isinstance(x, CacheTensor)]
        return Decoder(
            model=model,
            inputs={name: x for name, x in others.items() if name in _STEP_INPUTS},
            extras={name: x for name, x in others.items() if name not in _STEP_INPUTS},
            cache=tuple(x for x in tensors if not is_cross(x)),
            states=tuple(x for x in carried if isinstance(x, FixedState)),
            cross=tuple(filter(is_cross, tensors)),
            takes_pasts=len(others) < len(inputs),
            context=context_of(graph),
        )

    @property
    def stands_alone(self) -> bool:
        """Whether it needs nothing but tokens."""
        return self.takes_pasts and not self.extras and not self.cross

    @cached_property
    def padding(self) -> Literal["left", "right"] | None:
        """The side on which the shorter rows of a batch are padded, if they can be."""
        if self.model is None:
            return None
        graph, mask = self.model.graph, self.inputs.get("attention_mask")
        declared = [x for x in self.model.signature.inputs if x.name != "use_cache_branch"]
        if not (mask and self.stands_alone) or self.states or self.most_new:
            return None
        if any(x.shape and isinstance(x.shape[0], int) for x in declared):
            return None
        if any(x.row_bytes % 4 for x in self.cache):
            return None
        if all(accepts_spare_room(graph, x.past) for x in self.cache):
            lengths = [x.inputs[5] for x in graph.nodes if x.op_type == "GroupQueryAttention"]
            is_counted = lengths and any(
                x.op_type == "ReduceSum" for x in prune(graph, lengths).nodes
            )
            return "right" if is_counted else None
        is_masked = any(mask.name in x.inputs and x.op_type != "Shape" for x in graph.nodes)
        is_grouped = any(x.op_type == "GroupQueryAttention" for x in graph.all_nodes())
        return "left" if is_masked and not is_grouped and "position_ids" in self.inputs else None

    def entry(
        self,
        mode: Mode,
        *,
        one_token: bool,
        results: Results,
        is_batch: bool = False,
        gives_cross: bool = False,
    ) -> Callee:
        """Returns the callee for one step. With `gives_cross`, those tensors follow its results."""
        graph = self._wrapped("batch" if is_batch else 1, 1 if one_token else "new")
        names = [x.name for x in self.cache] + [x.name for x in self.states]
        if isinstance(results, Candidates):
            graph = _with_candidates(graph, results)
            on_host = list(graph.nodes[-1].outputs)
        else:
            on_host = {"token": [_TOKEN], "logits": [_LOGITS], "both": [_TOKEN, _LOGITS]}[results]
        call = Call(
            fed=tuple(x.name for x in graph.inputs),
            on_host=tuple(on_host),
            on_device=tuple(x.present for x in self.cross if gives_cross),
            state=tuple((name, f"{name}'") for name in names),
        )
        entry: Callee = dataclasses.replace(self.model, graph=graph).entry(call, mode)
        return entry

    def feeds(self, tokens: Sequence[Sequence[int]], lengths: Sequence[int]) -> dict[str, Any]:
        """Returns the `inputs` of a step, for rows of tokens that follow `lengths` others."""
        count, past = len(tokens[0]), max(lengths)
        own, places = np.array(lengths, np.int64)[:, None], np.arange(past + count, dtype=np.int64)
        positions = own + places[:count]
        is_left = len(lengths) > 1 and self.padding == "left"
        arrays = {
            "input_ids": tokens,
            "attention_mask": places >= past - own if is_left else places < own + count,
            "position_ids": np.tile(positions, (*self.position_axes, 1, 1)),
            "cache_position": places[past:],
            "use_cache_branch": [past > 0],
            "num_logits_to_keep": 1,
        }
        feeds = {k: np.asarray(arrays[k], x.dtype.numpy) for k, x in self.inputs.items() if x.dtype}
        return feeds | {LENGTH: np.empty((past, 0), np.uint8)}  # a size, without data

    @property
    def position_axes(self) -> tuple[int, ...]:
        """The axes of `position_ids` before the batch. Qwen has time, height and width there."""
        declared = self.inputs.get("position_ids")
        if declared is None or declared.shape is None or len(declared.shape) != 3:
            return ()
        return (declared.shape[0] if isinstance(declared.shape[0], int) else 3,)

    def _wrapped(self, batch: int | str, count: int | str) -> Graph:
        graph = self.model.graph
        shapes = {
            "input_ids": (batch, count),
            "attention_mask": (batch, "total"),
            "position_ids": (*self.position_axes, batch, count),
            "cache_position": (count,),
            "use_cache_branch": (1,),
            "num_logits_to_keep": (),
        }
        inputs = [dataclasses.replace(x, shape=shapes[name]) for name, x in self.inputs.items()]
        inputs += [*self.extras.values(), ValueInfo(LENGTH, dtypes.UINT8, ("past", 0))]
        if self.takes_pasts:
            inputs += [ValueInfo(x.past, x.dtype, (1, x.heads, None, x.width)) for x in self.cross]
        before = []
        after = [
            Node("LastLogits", ("logits",), (_LOGITS,), domain=INTERNAL, name="logits"),
            Node("ArgMax", (_LOGITS,), (_TOKEN,), {"axis": 1}, name="the next token"),
        ]
        for x in self.cache:
            inputs.append(ValueInfo(x.name, x.dtype, (batch, x.heads, "capacity", x.width)))
            if accepts_spare_room(graph, x.past):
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


def _with_candidates(graph: Graph, wanted: Candidates) -> Graph:
    inputs = []
    if wanted.is_penalized:
        inputs.append(ValueInfo(SEEN, dtypes.BOOL, (None, None)))
        inputs.append(ValueInfo(PENALTY, dtypes.FLOAT32, (1,)))
    node = Node(
        "Candidates",
        (_LOGITS, *(x.name for x in inputs)),
        outputs=tuple(private_name(f"{wanted.count} {what}") for what in ("logits", "tokens")),
        attributes={"count": wanted.count},
        domain=INTERNAL,
        name="top_k",
    )
    return dataclasses.replace(graph, inputs=(*graph.inputs, *inputs), nodes=(*graph.nodes, node))
