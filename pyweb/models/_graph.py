"""`ModelGraph`: a checkpoint and its family's function, as a graph and as a decoder."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyweb._logging import WARNING, Log
from pyweb.errors import ModelError, UnsupportedError
from pyweb.frontend.checkpoint import Checkpoint, StoredTensor
from pyweb.frontend.decoder import (
    LENGTHS,
    LONG,
    PAST,
    TOKENS,
    CacheTensor,
    Decoder,
    Finish,
    Layout,
    next_name,
    past_length,
)
from pyweb.frontend.graph import Call, FunctionGraph, Graph, Mode, Signature, Traceable, ValueInfo
from pyweb.frontend.safetensors.adapter import Adapter
from pyweb.ir import dims, dtypes
from pyweb.ir import primitives as p
from pyweb.ir.function import Callee
from pyweb.ir.tensor import OperandError, Tensor, constant
from pyweb.models._cache import Cache, Past, Record
from pyweb.models._families import family_of
from pyweb.models._module import Module, Parameters
from pyweb.numpy._tracing import on_tensors

_BATCH, _NEW, _PAST, _TOTAL = (
    "batch_size",
    *(f"{x}sequence_length" for x in ("", "past_", "total_")),
)
_TOKENS = ValueInfo("input_ids", dtypes.INT64, (_BATCH, _NEW))
_MASK = ValueInfo("attention_mask", dtypes.INT64, (_BATCH, _TOTAL))
_POSITIONS = ValueInfo("position_ids", dtypes.INT64, (_BATCH, _NEW))
# Tensors that transformers saves or once saved, and that no result depends on.
_UNUSED = ("rotary_emb.inv_freq", "vision_tower.", "multi_modal_projector.")

Given = Mapping[str, Tensor]


class ModelGraph(Graph):
    """A checkpoint as a graph.

    A plain run takes and returns what an ONNX decoder does, and may leave out the past.

    `projections` has the outputs and inputs of each linear layer, by its name in transformers.
    """

    def __init__(
        self, checkpoint: Checkpoint, *, bits: int | None, log: Log, adapter: Adapter | None = None
    ) -> None:
        self.checkpoint, self.bits = checkpoint, bits
        self.source, self.name = checkpoint.source, checkpoint.source.name
        self.weights: dict[str, Any] = {x.name: x.data for x in checkpoint.tensors.values()}
        self._forward, self.config = family_of(checkpoint.config, self.name)
        self._adapter: Adapter = {}
        # One trace checks the weights against the config, and shows what the cache holds.
        parameters, tokens = self.parameters(), Tensor(p.Input(0, True), (), (1, 1), dtypes.INT32)
        try:
            logits, record = self.forward(tokens, parameters=parameters)
        except (OperandError, ValueError, IndexError) as error:
            problem = str(error).rstrip(".")
            raise ModelError(f"{self.name} has weights unlike its config: {problem}.") from error
        self._check_unused(parameters.used, log)
        self._used = {checkpoint.tensors[name] for name in parameters.used}
        self.projections = parameters.projections
        self.layout = _layout(record)
        self.signature = _signature(self.layout, int(logits.shape[-1]), checkpoint)
        self._adapter = adapter or {}
        for name, (down, up) in self._adapter.items():
            if self.projections.get(name) != (len(up), down.shape[1]):
                raise ModelError(
                    f"the adapter is for another model: {name!r} does not fit {self.name}."
                )
            self.weights |= {f"{name}.lora_A": down, f"{name}.lora_B": up}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each weight that is used, by its name in transformers."""
        named = {x: name for name, x in reversed(list(self.checkpoint.tensors.items()))}
        parameters = self.parameters()
        names = (name for x, name in reversed(named.items()) if x in self._used)
        return {name: tuple(map(int, parameters.floats(name).shape)) for name in names}

    @property
    def node_count(self) -> int:
        return len(self.projections) + len(self.layout.cache) // 2

    @property
    def weight_bytes(self) -> int:
        def size(x: StoredTensor) -> int:
            is_rounded = self.bits and not x.block_type and len(x.data.shape) > 1
            return math.prod(x.data.shape) * (self.bits or 0) // 8 if is_rounded else x.nbytes

        return sum(map(size, self._used))

    def parameters(self) -> Parameters:
        """Returns the weights for a new trace."""
        adapters = {
            name: (constant(down, f"{name}.lora_A"), constant(up, f"{name}.lora_B"))
            for name, (down, up) in self._adapter.items()
        }
        return Parameters(
            checkpoint=self.checkpoint, config=self.config, bits=self.bits, adapters=adapters
        )

    def forward(
        self, tokens: Tensor, past: Past | None = None, *, parameters: Parameters | None = None
    ) -> tuple[Tensor, Record]:
        """Returns the logits [batch, new, words] of tokens [batch, new], and the new cache."""
        record, model = Record(), Module(parameters or self.parameters())

        def traced(array: Any) -> Any:
            return self._forward(model, array, Cache(past or Past(), record, tokens))

        return on_tensors(traced)(tokens), record

    def _check_unused(self, used: set[str], log: Log) -> None:
        unused = [x.name for name, x in self.checkpoint.tensors.items() if name not in used]
        unused = [name for name in unused if not any(part in name for part in _UNUSED)]
        if unused and self.checkpoint.is_gguf:  # in GGUF, a tensor's presence can change the model
            raise UnsupportedError(f"{self.name} has a tensor {unused[0]!r}, which pyweb lacks.")
        if unused:
            message = "The config of %s has no use for %d tensors, such as %r."
            log(WARNING, message, self.name, len(unused), unused[0])

    def entry(self, call: Call, mode: Mode) -> Callee:
        known = (*self.signature.inputs, *self.signature.overridable)
        fed = tuple(x for x in known if x.name in call.fed)
        signature = Signature(inputs=fed, outputs=self.signature.outputs)
        return self.graph_of("the model", signature, self.run).entry(call, mode)

    def within(self, name: str, signature: Signature, function: Traceable) -> Graph:
        whole = self.graph_of(name, self.signature, self.run)
        return whole.within(name, signature, function)

    def decoder(self) -> Decoder:
        return _Decoder(self)

    def graph_of(
        self, name: str, signature: Signature, function: Callable[[Given], Sequence[Tensor]]
    ) -> FunctionGraph:
        """Returns a graph on the same weights, whose function gets its inputs by name."""
        names = [x.name for x in signature.inputs]
        return FunctionGraph(
            name=name,
            signature=signature,
            function=lambda *inputs: function(dict(zip(names, inputs, strict=False))),
            weights=self.weights,
            source=self.source,
        )

    def run(self, given: Given, parameters: Parameters | None = None) -> list[Tensor]:
        """Returns the outputs of a plain run."""
        tokens, names = given[_TOKENS.name], [x.name for x in self.layout.cache]
        tensors = [given[name] for name in names if name in given]
        if 0 < len(tensors) < len(names):
            missing = next(name for name in names if name not in given)
            raise OperandError(f"input {missing!r} is missing. Feed the whole past, or none of it.")
        length = tensors[0].shape[2] if tensors else 0
        if any(x.shape[2] != length for x in tensors):
            raise OperandError("the tensors of the past differ in length.")
        mask, positions = given.get(_MASK.name), given.get(_POSITIONS.name)
        batch, new = tokens.shape
        for value, x, shape in ((_MASK, mask, length + new), (_POSITIONS, positions, new)):
            if x is not None and x.shape != (batch, shape):
                wanted = [dims.value(batch), dims.value(shape)]
                raise OperandError(f"input {value.name!r} must have the shape {wanted}.")
        past = Past(
            length=length,
            tensors=tensors,
            mask=None if mask is None else mask.cast(dtypes.BOOL),
            positions=None if positions is None else positions.cast(dtypes.INT32),
            extras=given,
        )
        logits, record = self.forward(tokens, past, parameters=parameters)
        return [logits, *record.presents]


class _Decoder(Decoder):
    def __init__(self, graph: ModelGraph) -> None:
        self._graph, self.layout = graph, graph.layout
        self.past_input = graph.layout.cache[0].name

    def run_shapes(self, *, batch: Any, new: Any, past: Any) -> dict[str, tuple[Any, ...]]:
        pasts = {x.name: (batch, x.heads, past, x.width) for x in self.layout.cache}
        return {_TOKENS.name: (batch, new), **pasts}

    def step_graph(self, name: str, signature: Signature, finish: Finish) -> Graph:
        layout, outputs = self.layout, {x.name for x in signature.outputs}
        gives_cross = any(next_name(x.name) in outputs for x in layout.cross)

        def step(given: Given) -> list[Tensor]:
            past = Past(
                length=past_length(given[PAST]),
                tensors=[given[x.name] for x in layout.cache],
                has_room=True,
                starts=given.get(LENGTHS),
                is_long=LONG in given and given[LONG].shape[0] > 0,
                cross=[] if gives_cross else [given[x.name] for x in layout.cross],
                extras=given,
            )
            parameters = dataclasses.replace(self._graph.parameters(), last_only=True)
            logits, record = self._graph.forward(given[TOKENS], past, parameters=parameters)
            return [*finish(logits, given), *record.presents, *(record.cross * gives_cross)]

        return self._graph.graph_of(name, signature, step)


def _cache_tensors(tensors: Sequence[Tensor], part: str = "") -> tuple[CacheTensor, ...]:
    return tuple(
        CacheTensor(
            f"past_key_values.{index // 2}.{part}{'value' if index % 2 else 'key'}",
            x.dtype,
            heads=int(x.shape[1]),
            width=int(x.shape[3]),
        )
        for index, x in enumerate(tensors)
    )


def _layout(record: Record) -> Layout:
    if not record.presents:
        raise UnsupportedError("a family's function must call cache.attend.")
    layout = Layout(
        cache=_cache_tensors(record.presents),
        cross=_cache_tensors(record.cross, "encoder."),
        context=record.context,
        long_from=record.long_from,
        extras=record.extras,
    )
    return dataclasses.replace(layout, padding="right") if layout.stands_alone else layout


def _signature(layout: Layout, words: int, checkpoint: Checkpoint) -> Signature:
    def cached(x: CacheTensor, name: str, length: str) -> ValueInfo:
        return ValueInfo(name, x.dtype, (_BATCH, x.heads, length, x.width))

    pasts = [cached(x, x.name, _PAST) for x in layout.cache]
    presents = [
        cached(x, x.name.replace("past_key_values", "present"), _TOTAL) for x in layout.cache
    ]
    settings = (checkpoint.metadata or checkpoint.config).items()
    return Signature(
        inputs=(_TOKENS, *layout.extras.values(), *pasts),
        outputs=(ValueInfo("logits", dtypes.FLOAT32, (_BATCH, _NEW, words)), *presents),
        overridable=(_MASK, _POSITIONS),
        optional=frozenset(x.name for x in pasts),
        metadata={
            "graph_name": checkpoint.config["model_type"],
            "custom_metadata_map": {
                k: str(x) for k, x in settings if not isinstance(x, list | dict)
            },
        },
    )
