"""Computes in pieces what is larger than one binding.

A large tensor never exists on the GPU. Each piece of whatever reads it is computed from pieces of
the inputs and weights. The host cuts large inputs, and joins large outputs.
"""

from collections.abc import Sequence

from pyweb.errors import OutOfMemoryError
from pyweb.ir import dims, dtypes
from pyweb.ir import functions as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, set_origin
from pyweb.ir.traversal import is_constant, standing_for, walk, with_inputs
from pyweb.library.slicing import Slicer

_SPARE = 1.05  # for padding
_ROWS = 32  # pieces are whole panels where they can be
_MOST_PIECES = 256
_MOST_OUTPUT = 2**31 - 2**20  # bytes; they are read back through one buffer


def _bytes(x: Tensor) -> int:
    """Returns the size of the largest buffer that a tensor of a static shape would take."""
    if isinstance(x.op, p.Dequantize):
        return max(map(_bytes, x.inputs))
    if isinstance(x.op, p.Permute | p.Expand):
        return _bytes(x.inputs[0])
    # Kernels compute narrow types as whole words.
    bits = x.dtype.bits if x.is_constant or isinstance(x.op, p.Input) else max(x.dtype.bits, 32)
    return dims.value(x.size) * bits // 8


def split(outputs: Sequence[Tensor], limit: int) -> tuple[list[Tensor], set[Tensor]]:
    """Returns the outputs computed in pieces, and the tensors that the host must cut or join."""
    if (total := sum(map(_bytes, outputs))) > _MOST_OUTPUT:
        raise OutOfMemoryError(
            f"the outputs take {total:,} bytes, but a run returns at most {_MOST_OUTPUT:,}."
            " Use a smaller batch or input."
        )
    splitter = _Splitter(limit)
    done: dict[Tensor, Tensor] = {}
    for old in walk(outputs, stop=is_constant):
        done[old] = x = old if old.is_constant else with_inputs(old, [done[y] for y in old.inputs])
        # A large tensor is left to its readers, which compute the pieces of it that they need.
        is_due = old in outputs if splitter.is_large(x) else any(map(splitter.is_large, x.inputs))
        if is_due and not (x.is_constant or isinstance(x.op, p.Input) or splitter.fits(x)):
            with set_origin(x.origin):
                done[old] = standing_for(x, splitter.in_pieces(x))
    outputs = [done[x] for x in outputs]
    found = walk(outputs, stop=is_constant)
    return outputs, {x for x in found if any(map(splitter.is_large, (x, *x.inputs)))}


class _Splitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._slicer = Slicer(self.is_large)

    def is_large(self, x: Tensor) -> bool:
        return _bytes(x) * _SPARE > self._limit

    def in_pieces(self, x: Tensor) -> Tensor:
        """Returns the tensor joined from pieces that fit, or computed from such pieces."""
        first = x.inputs[0] if x.inputs else x
        # Weights are cut along their outputs, the same way for all their readers.
        weighty = isinstance(x.op, p.MatMul) and self.is_large(x.inputs[1])
        for axis in sorted(range(x.rank), reverse=weighty):
            if isinstance(x.op, p.Gather) and self.is_large(first) and not self.is_large(x):
                break
            if pieces := self._pieces(x, axis):
                return f.concat(pieces, axis)
        if isinstance(x.op, p.Gather) and (pieces := self._pieces(first, 0)):
            return _gathered(pieces, x.inputs[1:], clamped=x.op.clamped)
        if isinstance(x.op, p.Reduce):
            for axis in x.op.axes:
                if pieces := self._pieces(first, axis):
                    partial = [f.reduce(x.op.function, f.widened(y), x.op.axes) for y in pieces]
                    whole = f.reduce(x.op.function, f.concat(partial, axis), [axis])
                    return whole.cast(x.dtype)
        largest = max((x, *x.inputs), key=_bytes)
        raise OutOfMemoryError(
            f"a tensor of {largest} takes {_bytes(largest):,} bytes, but the device binds at most"
            f" {self._limit:,}, and what is done with it cannot be split. Use a smaller input."
        )

    def fits(self, x: Tensor) -> bool:
        """Returns whether nothing under a tensor is large, but inputs and weights that are cut."""

        def is_cut(y: Tensor) -> bool:
            if isinstance(y.op, p.Slice):
                return isinstance(y.inputs[0].op, p.Input) and not self.is_large(y)
            return y.is_constant and not isinstance(y.op, p.View)

        return not any(map(self.is_large, walk([x], stop=is_cut)))

    def _pieces(self, x: Tensor, axis: int) -> list[Tensor]:
        """Returns slices of a tensor along one axis that each fit, or none if there are no such."""
        length = int(x.shape[axis])
        count = max(int(max(map(_bytes, (x, *x.inputs))) * _SPARE**2) // self._limit + 1, 2)
        while length > 1:
            step = -(-length // count)
            step -= step % _ROWS if step > 8 * _ROWS else 0
            starts = range(0, length, step)
            pieces = [self._slicer.pushed_down(x, axis, i, min(step, length - i)) for i in starts]
            if all(map(self.fits, pieces)):
                return pieces
            if step == 1 or count >= _MOST_PIECES:
                break
            count *= 2
        return []


def _gathered(tables: Sequence[Tensor], indices: Sequence[Tensor], *, clamped: bool) -> Tensor:
    """Gathers from a table that is cut along its first axis."""
    rows = f.iota(sum(table.shape[0] for table in tables), live=True)
    row, *others = f.gather(rows, indices[0], clamped=clamped), *indices[1:]
    result = None
    for table in tables:
        own = f.clip(row, 0, table.shape[0] - 1).cast(dtypes.INT32)
        entry = f.gather(table, own, *others, clamped=clamped)
        reached = (row >= 0).reshape(*row.shape, *[1] * (entry.rank - row.rank))
        result = entry if result is None else f.where(reached, entry, result)
        row = row - table.shape[0]
    assert result is not None
    return result
