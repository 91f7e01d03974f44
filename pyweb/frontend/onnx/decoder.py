"""Adapts an ONNX language model to the contract in `frontend/decoder.py`.

Nodes before the model's own make its masks and positions, and show it the cache's rows in use as
its past. Nodes after them write its presents back, and choose the token.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np

from pyweb.errors import UnsupportedError
from pyweb.frontend.decoder import (
    EMBEDS,
    LENGTHS,
    LONG,
    MARKS,
    PAST,
    SETTINGS,
    TOKENS,
    CacheTensor,
    Decoder,
    Finish,
    FixedState,
    Layout,
    next_name,
    past_length,
)
from pyweb.frontend.graph import Graph, Signature, ValueInfo
from pyweb.frontend.onnx.carried import (
    accepts_spare_room,
    carried_by,
    context_of,
    is_past,
    long_rope_switch,
)
from pyweb.frontend.onnx.graph import INTERNAL, Node
from pyweb.frontend.onnx.graph import Graph as Nodes
from pyweb.frontend.onnx.passes.dead_code import prune
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.dtypes import Array
from pyweb.ir.evaluate import evaluate
from pyweb.ir.ops import full, iota
from pyweb.ir.tensor import Tensor, apply, as_tensor, constant


def _shapes(positions: ValueInfo | None, batch: Any, new: Any, past: Any) -> dict[str, Any]:
    """Returns the shape of each input that is derived from the tokens."""
    axes = positions.shape if positions and positions.shape else ()
    # Qwen has positions in time, height and width.
    leading = [axes[0] if isinstance(axes[0], int) else 3] if len(axes) == 3 else []
    return {
        "input_ids": (batch, new),
        "attention_mask": (batch, past + new),
        "position_ids": (*leading, batch, new),
        "cache_position": (new,),
        "use_cache_branch": (1,),
        "num_logits_to_keep": (),
    }


def token_inputs(
    declared: Mapping[str, ValueInfo],
    tokens: Tensor,
    past: Size,
    *,
    lengths: Tensor | None = None,
    pads_left: bool = False,
) -> dict[str, Tensor]:
    """Returns the `declared` inputs for some tokens. `lengths` are those of a batch's rows."""
    (batch, new), start = tokens.shape, as_tensor(past, dtypes.INT32)
    own = start if lengths is None else lengths.unsqueeze(1)
    mask = as_tensor(True, dtypes.BOOL)
    if lengths is not None:
        keys = iota(past + new, live=True)
        mask = keys >= start - own if pads_left else keys < own + new
    values: dict[str, Callable[[], Tensor]] = {
        "input_ids": lambda: apply("max", tokens, 0),  # one that is only embedded is negative
        "attention_mask": lambda: mask,
        "position_ids": lambda: own + iota(new),
        "cache_position": lambda: start + iota(new),
        "use_cache_branch": lambda: as_tensor(past > 0, dtypes.BOOL),
        "num_logits_to_keep": lambda: full((), 1, dtypes.INT64),
    }
    shapes = _shapes(declared.get("position_ids"), batch, new, past)
    return {
        name: values[name]().cast(x.dtype or dtypes.INT64).expand(*shapes[name])
        for name, x in declared.items()
    }


def token_feeds(declared: Mapping[str, ValueInfo], tokens: Array, past: int) -> dict[str, Array]:
    """Returns `token_inputs` as arrays, for a plan that does not make them itself."""
    tensors = token_inputs(declared, constant(tokens.astype(np.int32)), past)
    return dict(zip(tensors, map(np.array, evaluate(list(tensors.values()))), strict=True))


class OnnxDecoder(Decoder):
    """Recognises a decoder by the names of its inputs and outputs.

    `model_of` returns the model with other nodes. `inputs` are those that are derived from the
    tokens.
    """

    def __init__(self, nodes: Nodes, model_of: Callable[[Nodes], Graph] | None = None) -> None:
        self._nodes, self._model_of = nodes, model_of
        self._declared = inputs = {x.name: x for x in nodes.inputs if x.name not in nodes.constants}
        outputs = {x.name: x for x in nodes.outputs}
        is_language = "logits" in outputs and ("input_ids" in inputs or EMBEDS in inputs)
        self.carried = carried_by(inputs, outputs, nodes) if is_language else []
        if not self.carried:
            raise UnsupportedError(
                "generate needs a decoder with input_ids, past_key_values.* and logits,"
                " as onnxruntime-genai and Optimum export it."
            )
        others = {name: x for name, x in inputs.items() if not is_past(name)}
        self.inputs = {name: x for name, x in others.items() if name in _shapes(None, 1, 1, 0)}
        self._switch = long_rope_switch(nodes)
        cache = [x for x in self.carried if isinstance(x.tensor, CacheTensor) and not x.is_cross]
        cross = [x for x in self.carried if x.is_cross]
        self.past_input = cache[0].past if cache else None
        self.layout = Layout(
            cache=tuple(x.tensor for x in cache if isinstance(x.tensor, CacheTensor)),
            states=tuple(x.tensor for x in self.carried if isinstance(x.tensor, FixedState)),
            context=context_of(nodes),
            long_from=self._switch and self._switch[1],
            extras={name: x for name, x in others.items() if name not in self.inputs},
            cross=tuple(x.tensor for x in cross if isinstance(x.tensor, CacheTensor)),
            can_start=all(x.present for x in cross),
            can_continue=len(others) < len(inputs),
        )
        self.layout = dataclasses.replace(self.layout, padding=self._padding())

    def _padding(self) -> Literal["left", "right"] | None:
        nodes, layout, mask = self._nodes, self.layout, self.inputs.get("attention_mask")
        declared = [x for x in self._declared.values() if x.name != "use_cache_branch"]
        if not (mask and layout.stands_alone) or layout.states:
            return None
        if any(x.shape and isinstance(x.shape[0], int) for x in declared):
            return None
        if any(x.row_bytes % 4 for x in layout.cache):
            return None
        if all(accepts_spare_room(nodes, x.past) for x in self.carried):
            lengths = [x.inputs[5] for x in nodes.nodes if x.op_type == "GroupQueryAttention"]
            is_counted = lengths and any(
                x.op_type == "ReduceSum" for x in prune(nodes, lengths).nodes
            )
            return "right" if is_counted else None
        is_masked = any(mask.name in x.inputs and x.op_type != "Shape" for x in nodes.nodes)
        is_grouped = any(x.op_type == "GroupQueryAttention" for x in nodes.all_nodes())
        return "left" if is_masked and not is_grouped and "position_ids" in self.inputs else None

    def run_shapes(self, *, batch: Any, new: Any, past: Any) -> dict[str, tuple[Any, ...]]:
        shapes = _shapes(self.inputs.get("position_ids"), batch, new, past)
        for x in self.carried:
            if isinstance(x.tensor, CacheTensor):
                shapes[x.past] = batch, x.tensor.heads, past, x.tensor.width
            else:
                axes = zip(self._declared[x.past].shape or (), x.tensor.shape, strict=True)
                shapes[x.past] = tuple(
                    size if isinstance(axis, int) or index > 1 else batch
                    for index, (axis, size) in enumerate(axes)
                )
        return {name: shapes[name] for name in self._declared}

    def step_graph(self, name: str, signature: Signature, finish: Finish) -> Graph:
        assert self._model_of
        fed = {x.name for x in signature.inputs}
        before, own, after = [self._token_inputs_node(fed)], list(self._nodes.nodes), []
        if self._switch:  # the whole sequence decides, and not the part that has been read
            comparison, _ = self._switch
            own[own.index(comparison)] = _applying(
                lambda long: [as_tensor(long.shape[0] > 0, dtypes.BOOL)],
                (LONG,),
                comparison.outputs,
                name=comparison.name,
            )
        for x in self.carried:
            carried, label = x.tensor.name, x.present
            if x.is_cross:
                after.append(Node("Identity", (x.present,), (next_name(carried),), name=label))
                continue
            is_cache = isinstance(x.tensor, CacheTensor)
            if is_cache and not accepts_spare_room(self._nodes, x.past):
                before.append(Node("Past", (carried, PAST), (x.past,), domain=INTERNAL, name=label))
            else:
                before.append(Node("Identity", (carried,), (x.past,), name=label))
            kind, written = "Cache" if is_cache else "State", (next_name(carried),)
            after.append(Node(kind, (x.present, carried), written, domain=INTERNAL, name=label))
        read = tuple(x for x in (TOKENS, SETTINGS, MARKS) if x in fed)
        choice = _applying(
            lambda logits, *given: finish(logits, dict(zip(read, given, strict=True))),
            ("logits", *read),
            tuple(x.name for x in signature.outputs[:3]),
            name=name,
        )
        nodes = (*before, *own, choice, *after)
        return self._model_of(
            dataclasses.replace(self._nodes, inputs=signature.inputs, nodes=nodes)
        )

    def _token_inputs_node(self, fed: Collection[str]) -> Node:
        def inputs(tokens: Tensor, past: Tensor, lengths: Tensor | None = None) -> list[Tensor]:
            pads_left = self.layout.padding == "left"
            made = token_inputs(
                self.inputs, tokens, past_length(past), lengths=lengths, pads_left=pads_left
            )
            return list(made.values())

        read = tuple(x for x in (TOKENS, PAST, LENGTHS) if x in fed)
        return _applying(inputs, read, tuple(self.inputs), name="the tokens")


def _applying(
    function: Callable[..., list[Tensor]],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    *,
    name: str,
) -> Node:
    return Node("Apply", inputs, outputs, {"function": function}, domain=INTERNAL, name=name)
