"""The contract of a language model: what it carries between steps, and its one compiled step.

A step reads `new` tokens in each row of a batch, after `past` positions, and chooses each row's
next token. Masks, positions, penalties and the draw are all inside it. It takes:

    TOKENS    int32 [batch, new]. A step for one token has it on the GPU as state, and leaves the
              chosen token there for the next step.
    PAST      uint8 [past + 1, 0]: a size without data. It is that of the longest row. An axis of 0
              is never symbolic, so without the 1 a prompt's start would need plans of its own.
    LENGTHS   int32 [batch], in a batch: the positions that each row has read.
    LONG      uint8 [0 or 1, 0], if the layout has `long_from`: whether the sequence is longer.
    SETTINGS  float32 [batch, 5], to draw: temperature, top_k, top_p, penalty, and a uniform number.
    MARKS     uint8 [batch, any], to draw: the tokens that are seen or banned. See `adjusted`.
    the cache, the states, the cross tensors and the extras of its `Layout`, by their names.

It returns the tokens as int32 [batch], then any logits as float32 [batch, words], and then any
cross tensors. The cache and the states are updated in place.
"""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pyweb.frontend.graph import Call, Graph, Mode, Signature, ValueInfo, private_name
from pyweb.ir import dtypes
from pyweb.ir.dims import Size, same
from pyweb.ir.dtypes import DType
from pyweb.ir.function import Callee
from pyweb.ir.ops import where, widened
from pyweb.ir.tensor import Tensor
from pyweb.library import sampling
from pyweb.library.slicing import Slicer

TOKENS, PAST, LENGTHS, LONG, SETTINGS, MARKS = map(
    private_name, ("tokens", "past", "lengths", "long", "settings", "marks")
)
EMBEDS = "inputs_embeds"  # an extra that stands for the tokens
MARKS_AT_ONCE = 4096  # their number is a multiple of this, so that it seldom changes
MOST_MARKS = 2**22  # more than any vocabulary
_CHOSEN, _LOGITS = private_name("chosen"), private_name("logits")


class CacheTensor(NamedTuple):
    """Keys or values, [batch, heads, capacity, width]. Only the first `past` positions count."""

    name: str
    dtype: DType
    heads: int
    width: int

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.bits // 8


class FixedState(NamedTuple):
    """A tensor that starts as zeros, keeps its size, and is replaced whole by each step.

    It is the state of a recurrent layer, a convolution's last inputs, or a window's cache.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bits // 8


@dataclass(frozen=True, kw_only=True)
class Layout:
    """All that a host must know of a decoder to call its steps."""

    cache: tuple[CacheTensor, ...]
    states: tuple[FixedState, ...] = ()
    context: int | None = None  # the most positions, if the model tells
    # A longer sequence has other rotary tables at all positions, so it must be read again.
    long_from: int | None = None
    # Where the shorter rows of a batch leave their cache unused. With None there are no batches.
    padding: Literal["left", "right"] | None = None

    # These are for a decoder that needs more than tokens.
    extras: Mapping[str, ValueInfo] = field(default_factory=dict)  # further inputs of each step
    cross: tuple[CacheTensor, ...] = ()  # the first step computes these, and later ones read them
    can_start: bool = True  # whether it can take the first step
    can_continue: bool = True  # whether it can take the later ones

    @property
    def stands_alone(self) -> bool:
        """Whether it needs nothing but tokens."""
        return self.can_continue and not self.extras and not self.cross


@dataclass(frozen=True, kw_only=True)
class StepKind:
    """What a step is compiled for.

    With `candidates` of None it takes the likeliest token. Otherwise it applies penalties and bans,
    and draws among at most that many of the likeliest, or for 0 among all.
    """

    one_token: bool
    candidates: int | None = None
    gives_logits: bool = False
    gives_cross: bool = False
    is_batch: bool = False


# Maps the logits and a step's inputs to its first three outputs.
Finish = Callable[[Tensor, Mapping[str, Any]], list[Tensor]]


def next_name(name: str) -> str:
    """Returns the name of the output that is a tensor's content after the step."""
    return f"{name}'"


def past_length(past: Tensor) -> Size:
    """Returns the number of positions that a step's input PAST stands for. It may be 0."""
    return past.shape[0] - 1


class Decoder(ABC):
    """A language model, as its producer adapts it to the contract."""

    layout: Layout
    past_input: str | None = None  # the input of a plain run whose third axis is the past

    @abstractmethod
    def step_graph(self, name: str, signature: Signature, finish: Finish) -> Graph:
        """Returns the graph of a step, which shares the model's weights.

        Its outputs are those of `finish`, and then the new cache, states and any cross tensors.
        """

    @abstractmethod
    def run_shapes(self, *, batch: Any, new: Any, past: Any) -> dict[str, tuple[Any, ...]]:
        """Returns the shape of each input of a plain run of the model, for an export to cover."""

    def with_float16_cache(self) -> "Decoder":
        """Returns the same model with its float32 keys and values rounded, to half their size.

        A row that is no whole number of quads could not be written in place, and keeps its type.
        """
        other = copy.copy(self)
        cache = tuple(
            x._replace(dtype=dtypes.FLOAT16)
            if x.dtype is dtypes.FLOAT32 and x.width % 4 == 0
            else x
            for x in self.layout.cache
        )
        other.layout = dataclasses.replace(self.layout, cache=cache)
        return other

    def entry(self, kind: StepKind, mode: Mode) -> Callee:
        """Returns the callee of a step."""
        layout, inputs = self.layout, step_inputs(self.layout, kind)
        carried = [x.name for x in layout.cache] + [x.name for x in layout.states]
        cross = tuple(next_name(x.name) for x in layout.cross) if kind.gives_cross else ()
        # The output's name makes steps that choose differently get different callee names.
        chosen = f"{_CHOSEN} among {kind.candidates}"
        outputs = chosen, next_name(TOKENS), _LOGITS, *map(next_name, carried), *cross
        signature = Signature(inputs=inputs, outputs=tuple(map(ValueInfo, outputs)))

        def finish(logits: Tensor, given: Mapping[str, Any]) -> list[Tensor]:
            logits = _last_position(logits)
            token = _chosen(logits, given, kind.candidates)
            # As an elementwise update of the state, this is written in place with no copy.
            kept = where(token < 0, given[TOKENS], token) if kind.one_token else token
            return [token.reshape(token.shape[0]), kept, logits]

        state = [*carried, TOKENS] if kind.one_token else carried
        call = Call(
            fed=tuple(x.name for x in inputs),
            on_host=(chosen, _LOGITS) if kind.gives_logits else (chosen,),
            on_device=cross,
            state=tuple((name, next_name(name)) for name in state),
        )
        return self.step_graph("the next token", signature, finish).entry(call, mode)


def step_inputs(layout: Layout, kind: StepKind) -> tuple[ValueInfo, ...]:
    batch = "batch" if kind.is_batch else 1
    inputs = [
        ValueInfo(TOKENS, dtypes.INT32, (batch, 1 if kind.one_token else "new")),
        ValueInfo(PAST, dtypes.UINT8, ("past + 1", 0)),
    ]
    if kind.is_batch:
        inputs.append(ValueInfo(LENGTHS, dtypes.INT32, (batch,)))
    if layout.long_from:
        inputs.append(ValueInfo(LONG, dtypes.UINT8, (None, 0)))
    if kind.candidates is not None:
        inputs.append(ValueInfo(SETTINGS, dtypes.FLOAT32, (batch, 5)))
        inputs.append(ValueInfo(MARKS, dtypes.UINT8, (batch, None)))
    inputs += [
        ValueInfo(x.name, x.dtype, (batch, x.heads, "capacity", x.width)) for x in layout.cache
    ]
    inputs += [ValueInfo(x.name, x.dtype, x.shape) for x in layout.states]
    if layout.can_continue:
        inputs += [ValueInfo(x.name, x.dtype, (1, x.heads, None, x.width)) for x in layout.cross]
    return (*inputs, *layout.extras.values())


def _last_position(logits: Tensor) -> Tensor:
    """Returns the logits of the last position, without computing those of the others."""
    words = logits.shape[-1]
    if logits.rank == 3:
        slicer = Slicer(lambda x: not x.is_constant and x.rank > 0 and same(x.shape[-1], words))
        logits = slicer(logits, 1, logits.shape[1] - 1, 1)
    return widened(logits).reshape(logits.shape[0] if logits.rank > 1 else 1, words)


def _chosen(logits: Tensor, given: Mapping[str, Any], candidates: int | None) -> Tensor:
    if candidates is None:
        return sampling.likeliest(logits)
    temperature, k, p, penalty, uniform = (given[SETTINGS].narrow(1, i, 1) for i in range(5))
    # The host may not have read the last token yet, and so cannot have marked it.
    last = given[TOKENS].narrow(1, given[TOKENS].shape[1] - 1, 1)
    logits = sampling.adjusted(
        logits.cast(dtypes.FLOAT32), given[MARKS], penalty=penalty, last=last
    )
    if candidates == 0:
        return sampling.draw_among_all(logits, temperature=temperature, uniform=uniform)
    if candidates == 1:
        return sampling.likeliest(logits)
    return sampling.draw_among_likeliest(
        logits, candidates, temperature=temperature, k=k, p=p, uniform=uniform
    )
