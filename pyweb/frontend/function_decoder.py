"""Makes a language model of a Python function on tensors, for producers that need no ONNX.

def forward(step):
    x = gather(embeddings, step.tokens)
    ...
    keys = step.append("keys 0", rotated(new_keys, step.positions))
    ...
    return logits  # [batch, new, words]

graph = decoder_graph("my model", forward, Layout(cache=..., padding="right"), weights)
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pyweb.frontend.decoder import LENGTHS, LONG, PAST, TOKENS, Decoder, Finish, Layout
from pyweb.frontend.graph import FunctionGraph, Graph, Signature, ValueInfo, Weights
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.ops import full, iota, updated
from pyweb.ir.tensor import Tensor, as_tensor
from pyweb.sources.source import Source


@dataclass(kw_only=True)
class Step:
    """What a model's function gets. It replaces the entries of `states` with their new content."""

    tokens: Tensor  # int32 [batch, new]
    past: Size  # the positions that the longest row has read
    lengths: Tensor  # int32 [batch] or [1]: those that each row has read
    is_long: bool  # whether the whole sequence is longer than the layout's `long_from`
    states: dict[str, Tensor]
    cache: dict[str, Tensor] = field(default_factory=dict)  # a plain run has none

    @property
    def positions(self) -> Tensor:
        """The position of each token, as int32 [batch or 1, new]."""
        return self.lengths.unsqueeze(1) + iota(self.tokens.shape[1])

    @property
    def mask(self) -> Tensor:
        """Which keys each token may attend to, as bool [batch or 1, 1, new, past + new]."""
        keys = iota(self.past + self.tokens.shape[1], live=True)
        return (keys <= self.positions.unsqueeze(2)).unsqueeze(1)

    def append(self, name: str, rows: Tensor) -> Tensor:
        """Adds rows [batch, heads, new, width] to a cache tensor, and returns all rows so far."""
        if not self.cache:
            return rows
        old = self.cache[name]
        self.cache[name] = updated(old, rows.cast(old.dtype), self.lengths, old.shape[2])
        return self.cache[name].narrow(2, 0, self.past + rows.shape[2]).cast(rows.dtype)


Forward = Callable[[Step], Tensor]


@dataclass(eq=False, kw_only=True)
class _FunctionDecoder(Decoder):
    forward: Forward
    layout: Layout
    weights: Weights

    def step_graph(self, name: str, signature: Signature, finish: Finish) -> Graph:
        def function(*inputs: Tensor) -> list[Tensor]:
            given = dict(zip((x.name for x in signature.inputs), inputs, strict=True))
            past = given[PAST].shape[0]
            step = Step(
                tokens=given[TOKENS],
                past=past,
                lengths=given.get(LENGTHS, as_tensor(past, dtypes.INT32).reshape(1)),
                is_long=LONG in given and given[LONG].shape[0] > 0,
                states={x.name: given[x.name] for x in self.layout.states},
                cache={x.name: given[x.name] for x in self.layout.cache},
            )
            chosen = finish(self.forward(step), given)
            return [*chosen, *step.cache.values(), *step.states.values()]

        return FunctionGraph(
            name=name, signature=signature, function=function, weights=self.weights
        )

    def run_shapes(self, *, batch: Any, new: Any, past: Any) -> dict[str, tuple[Any, ...]]:
        return {"input_ids": (batch, new)}


@dataclass(frozen=True, eq=False, kw_only=True)
class _DecoderGraph(FunctionGraph):
    language_model: Decoder

    def decoder(self) -> Decoder:
        return self.language_model


def decoder_graph(
    name: str, forward: Forward, layout: Layout, weights: Weights, source: Source | None = None
) -> Graph:
    """Returns a graph that generates, and whose plain run maps `input_ids` to all their `logits`.

    A row of a batch is padded on the right, and a model with states has no batches.
    """
    assert layout.stands_alone and layout.padding in (None, None if layout.states else "right")

    def run(ids: Tensor) -> list[Tensor]:
        step = Step(
            tokens=ids.cast(dtypes.INT32),
            past=0,
            lengths=full((1,), 0, dtypes.INT32),
            is_long=layout.long_from is not None and ids.shape[1] > layout.long_from,
            states={x.name: full(x.shape, 0, x.dtype) for x in layout.states},
        )
        return [forward(step).cast(dtypes.FLOAT32)]

    axes = 1 if layout.states else "batch", "sequence"
    return _DecoderGraph(
        name=name,
        signature=Signature(
            inputs=(ValueInfo("input_ids", dtypes.INT64, axes),),
            outputs=(ValueInfo("logits", dtypes.FLOAT32, (*axes, None)),),
        ),
        function=run,
        weights=weights,
        source=source,
        language_model=_FunctionDecoder(forward=forward, layout=layout, weights=weights),
    )
