"""`Cache` is all that a family's function knows of the tokens before the new ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyweb.numpy as xp
from pyweb import nn
from pyweb.frontend.graph import ValueInfo, named_part
from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size
from pyweb.ir.tensor import OperandError, Tensor, as_tensor
from pyweb.numpy import Array
from pyweb.numpy._tracing import tensor_of, to_arrays


@dataclass(eq=False, kw_only=True)
class Past:
    """What one trace starts from: `length` positions, which `tensors` hold as keys and values.

    With `has_room`, they are a generator's cache, into which new rows are written. Otherwise they
    are appended. `starts` is each row's own length, where those differ.
    """

    length: Size = 0
    tensors: Sequence[Tensor] = ()
    has_room: bool = False
    starts: Tensor | None = None
    positions: Tensor | None = None
    mask: Tensor | None = None  # bool [batch, keys]
    is_long: bool | None = None  # what `Cache.is_longer_than` answers, if the host decides that
    cross: Sequence[Tensor] = ()
    extras: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class Record:
    """Records what a family's function did with its cache. The first trace reveals the layout."""

    presents: list[Tensor] = field(default_factory=list)
    cross: list[Tensor] = field(default_factory=list)
    extras: dict[str, ValueInfo] = field(default_factory=dict)
    context: int | None = None
    long_from: int | None = None


class Cache:
    """Keeps each layer's keys and values. Layers are told apart by the order of their calls.

    `positions` is int32 [batch or 1, new]: where the new tokens are in their sequences.
    """

    def __init__(self, past: Past, record: Record, tokens: Tensor) -> None:
        self._past, self._record, self._batch = past, record, tokens.shape[0]
        positions = past.positions
        if positions is None:
            positions = self._starts().unsqueeze(1) + f.iota(tokens.shape[1], live=True)
        self.positions: Array = to_arrays(positions)

    def _starts(self) -> Tensor:
        starts = self._past.starts
        return as_tensor(self._past.length, dtypes.INT32).reshape(1) if starts is None else starts

    def attend(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        window: int | None = None,
        scale: float | None = None,
        softcap: float | None = None,
    ) -> Array:
        """Stores new keys and values, and returns causal attention over all so far.

        Arrays are [batch, heads, new, width], and the options are those of `pyweb.nn.attention`.
        """
        past, total = self._past, self._past.length + q.shape[2]
        # Keys that have left every query's window are not even read.
        first = dims.maximum(past.length + 1 - window, 0) if window and past.starts is None else 0
        with named_part("attention", f"layer {len(self._record.presents) // 2}"):
            keys, values = (
                self._stored(tensor_of(x)).narrow(2, first, total - first) for x in (k, v)
            )
            mask = None
            if past.mask is not None:
                mask = past.mask.narrow(1, first, total - first).unsqueeze(1).unsqueeze(1)
            operands = to_arrays([keys, values, mask, past.starts])
            return nn.attention(
                q, *operands, causal=True, window=window, scale=scale, softcap=softcap
            )

    def _stored(self, rows: Tensor) -> Tensor:
        past, presents = self._past, self._record.presents
        if rows.rank != 4:
            raise OperandError(f"keys or values {rows} are not [batch, heads, new, width]")
        if past.has_room:
            old = past.tensors[len(presents)]
            rows = f.updated(old, rows, self._starts(), length=old.shape[2])
        elif past.tensors:
            rows = f.concat([past.tensors[len(presents)], rows], 2)
        presents.append(rows)
        return rows

    def cross(self, compute: Callable[[], Sequence[Array]]) -> list[Array]:
        """Returns keys and values that depend on no token. Only the first step `compute`s them."""
        kept, count = self._past.cross, len(self._record.cross)
        pair = kept[count : count + 2] if kept else list(map(tensor_of, compute()))
        self._record.cross += pair
        return list(to_arrays(list(pair)))

    def extra(self, name: str, shape: Sequence[int]) -> Array:
        """Returns a further input of the model, which is float32 [batch, *shape]."""
        self._record.extras[name] = ValueInfo(name, dtypes.FLOAT32, ("batch_size", *shape))
        if name not in self._past.extras:  # in the first trace, which only looks at shapes
            return xp.zeros((self._batch, *shape), dtype=xp.float32)
        given: Array = to_arrays(self._past.extras[name])
        return given

    def allow(self, positions: int) -> None:
        """Declares how many positions the model takes. Generation ends at the largest declared."""
        self._record.context = max(positions, self._record.context or 0)

    def is_longer_than(self, length: int) -> Array:
        """Returns whether the whole sequence is longer than `length`.

        When that changes, a generator reads the sequence again.
        """
        if self._record.long_from not in (None, length):
            raise OperandError("all layers must change their positions at one length")
        self._record.long_from = length
        if self._past.is_long is None:
            return xp.max(self.positions) >= length
        return xp.asarray(self._past.is_long)
