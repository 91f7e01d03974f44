"""`Tiles` records where each tensor's elements are, once the large ones are cut into tiles.

A small tensor is held whole. A large one that is computed is held as tiles, each computed once.
Views, joins and large constants are not held at all: a box of one is made from boxes of its inputs
when it is read. The host cuts its own large arrays, and joins those that it gets.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from pyweb.compiler.splitting import grids, reshapes
from pyweb.compiler.splitting.footprints import axes_of, footprint
from pyweb.compiler.splitting.grids import (
    Box,
    Grid,
    all_of,
    changed,
    cut,
    cut_within,
    extents_of,
    overlap,
    shape_of,
    shifted,
    volume,
)
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, make, set_origin
from pyweb.ir.traversal import walk

_SPARE = 1.07  # for the padding of panels, and of the chunks of a long reduction


def is_quantized(x: Tensor) -> bool:
    return isinstance((x.inputs[0] if isinstance(x.op, p.Permute) else x).op, p.Dequantize)


def _bits(x: Tensor) -> int:
    """Returns the most bits that one element of a tensor may take in a buffer."""
    if is_quantized(x):
        return x.op.format.code_bits if isinstance(x.op, p.Dequantize) else _bits(x.inputs[0])
    while isinstance(x.op, p.View):
        x = x.inputs[0]
    # Kernels compute narrow types as whole words.
    return x.dtype.bits if x.is_constant or isinstance(x.op, p.Input) else max(x.dtype.bits, 32)


def nbytes(x: Tensor) -> int:
    return int(x.size) * x.dtype.bits // 8


def in_slices(x: Tensor, most: int) -> Iterator[Tensor]:
    """Yields a constant in order, in slices that each fill whole words.

    Computing a slice takes arrays of about `most` bytes. A constant is yielded whole if its slices
    would each need most of what it is computed from.
    """
    shape, whole = shape_of(x), _largest_array(x)
    axis = next((axis for axis, size in enumerate(shape) if size > 1), None)
    if whole <= most or axis is None:
        yield x
        return
    step = max(most * shape[axis] // whole, 1)
    step += -step % (16 // math.gcd(16, nbytes(x) // shape[axis]))
    first, *others = (changed(all_of(x), axis, span) for span in grids.spans(shape[axis], step))
    part = Tiles(2**62).read(x, first)
    if _largest_array(part) * len(others) > 2 * whole:
        yield x
        return
    yield part
    yield from (Tiles(2**62).read(x, box) for box in others)


def _largest_array(x: Tensor) -> int:
    """Returns the bytes of the largest intermediate of a constant. A file is read in whole rows."""

    def slices_a_file(y: Tensor) -> bool:
        return isinstance(y.op, p.Slice) and not y.inputs[0].inputs

    def size(y: Tensor) -> int:
        if slices_a_file(y):
            return nbytes(y.inputs[0]) // int(y.inputs[0].shape[0]) * int(y.shape[0])
        return nbytes(y)

    return max(map(size, walk([x], stop=slices_a_file)))


class Tiles:
    """Maps each tensor of the original graph to its tiles, which are tensors of the new graph."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.on_host: set[Tensor] = set()  # the cuts and joins that NumPy must do
        self._whole: dict[Tensor, Tensor] = {}
        self._hosted: dict[Tensor, Tensor] = {}
        self._tiles: dict[Tensor, Mapping[Box, Tensor]] = {}
        self._grids: dict[Tensor, Grid] = {}
        self._read: dict[tuple[Tensor, Box], Tensor] = {}

    def load(self, x: Tensor, elements: float | None = None) -> float:
        """Returns the share of a binding that a tensor takes, or that `elements` of it take."""
        elements = int(x.size) if elements is None else elements
        return elements * _bits(x) / 8 * _SPARE / self.limit

    def is_large(self, x: Tensor) -> bool:
        return self.load(x) > 1

    def grid(self, x: Tensor) -> Grid:
        """Returns the grid in whose tiles a tensor is cheapest to read. They may be too large."""
        return self._grids.get(x) or Grid(shape_of(x), shape_of(x))

    def fitting_grid(self, x: Tensor) -> Grid:
        def loads(grid: Grid) -> list[float]:
            return [self.load(x, math.prod(grid.steps))]

        return grids.fitted(self.grid(x), loads, units=dict.fromkeys(range(x.rank), 1))

    def hold_whole(self, x: Tensor, whole: Tensor) -> None:
        self._whole[x] = whole

    def hold_on_host(self, x: Tensor, whole: Tensor) -> None:
        (self._hosted if self.is_large(x) else self._whole)[x] = whole

    def hold_tiles(self, x: Tensor, grid: Grid, tiles: Mapping[Box, Tensor]) -> None:
        self._grids[x], self._tiles[x] = grid, tiles

    def leave_to_readers(self, x: Tensor, grid: Grid) -> None:
        self._grids[x] = grid

    def whole(self, x: Tensor) -> Tensor:
        """Returns all of a tensor. If no binding can hold it, the host joins it."""
        if x.is_constant and self.is_large(x):
            return x
        if x in self._whole or x in self._hosted:
            return self._whole[x] if x in self._whole else self._hosted[x]
        join = f.concat if nbytes(x) <= self.limit else self._joined_on_host
        with set_origin(x.origin):
            return self.fitting_grid(x).assembled(all_of(x), lambda box: self.read(x, box), join)

    def _joined_on_host(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        joined = f.concat(parts, axis)
        self.on_host.add(joined)
        return joined

    def read(self, x: Tensor, box: Box) -> Tensor:
        """Returns a box of a tensor.

        If it fits a binding, so does every buffer that computes it.
        """
        if (x, box) not in self._read:
            with set_origin(x.origin):
                self._read[x, box] = self._part(x, box)
        return self._read[x, box]

    def _part(self, x: Tensor, box: Box) -> Tensor:
        if x in self._whole and (box == all_of(x) or not is_quantized(x)):
            return cut(self._whole[x], box)
        if x in self._hosted:
            part = cut(self._hosted[x], box)
            if part is not self._hosted[x]:
                self.on_host.add(part)
            return part
        if x in self._tiles:
            return self._grids[x].assembled(box, self._tiles[x].__getitem__)
        match x.op:
            case p.Iota():
                return f.iota(len(box[0]), live=x.op.live) + box[0].start
            case p.Slice():
                return self._of_slice(x, x.op, box)
            case p.Reshape():
                return self._of_reshape(x, box)
            case p.Concat():
                return self._of_concat(x, x.op.axis, box)
            case p.Dequantize():
                return self._of_quantized(x, x.op, box)
            case p.Blockwise():
                return self._of_blocks(x, x.op, box)
            case p.Permute() | p.Expand() | p.Elementwise() | p.Store():
                axes = axes_of(x)
                assert axes
                boxes, compute = footprint(x, axes, box)
                return compute(list(map(self.read, x.inputs, boxes)))
        assert x.is_constant
        return f.stored(cut(x, box))  # a mere view would put the whole weight on the GPU

    def _of_slice(self, x: Tensor, op: p.Slice, box: Box) -> Tensor:
        walks = zip(map(int, op.starts), op.steps, box, strict=True)
        ends = [(start + span[0] * step, start + span[-1] * step) for start, step, span in walks]
        source = tuple(range(min(pair), max(pair) + 1) for pair in ends)
        if volume(source) > volume(box) and self._overflows(x.inputs[0], source):
            axis = max(range(x.rank), key=lambda axis: len(source[axis]) - len(box[axis]))
            span, half = box[axis], len(box[axis]) // 2
            halves = (changed(box, axis, part) for part in (span[:half], span[half:]))
            # Each half is stored, or the join would keep both sources alive.
            return f.concat([f.stored(self.read(x, part)) for part in halves], axis)
        part = self.read(x.inputs[0], source)
        if set(op.steps) <= {1}:
            return part
        starts = tuple(first - span.start for (first, _), span in zip(ends, source, strict=True))
        return make(p.Slice(starts, op.steps), [part], extents_of(box), x.dtype)

    def _of_reshape(self, x: Tensor, box: Box) -> Tensor:
        old, new = shape_of(x.inputs[0]), shape_of(x)
        cover = reshapes.cover(old, new, box)
        if volume(cover.source) > volume(box) and self._overflows(x.inputs[0], cover.source):
            axis, halves = reshapes.halves(old, new, box)
            return f.concat([f.stored(self.read(x, half)) for half in halves], axis)
        return cover.from_source(self.read(x.inputs[0], cover.source))

    def _overflows(self, x: Tensor, box: Box) -> bool:
        """Returns whether a box would exceed a binding, either packed or in its own type."""
        return max(self.load(x, volume(box)), volume(box) * x.dtype.bits / 8 / self.limit) > 1

    def _of_concat(self, x: Tensor, axis: int, box: Box) -> Tensor:
        parts, wanted = [], box[axis]
        for y in x.inputs:
            if span := overlap(wanted, range(int(y.shape[axis]))):
                parts.append(self.read(y, changed(box, axis, span)))
            wanted = shifted(wanted, -int(y.shape[axis]))
        return f.concat(parts, axis)

    def _of_blocks(self, x: Tensor, op: p.Blockwise, box: Box) -> Tensor:
        """Returns a box, computed from the blocks of the input that it overlaps."""
        taken, given = op.block_sizes
        first, end = box[-1].start // given, -(-box[-1].stop // given)
        source, held = (changed(box, x.rank - 1, range(first * n, end * n)) for n in (taken, given))
        blocks = Tensor(op, [self.read(x.inputs[0], source)], extents_of(held), x.dtype)
        return cut_within(blocks, held, box)

    def _of_quantized(self, x: Tensor, op: p.Dequantize, box: Box) -> Tensor:
        """Returns a box of a quantized matrix from the blocks that it overlaps, still quantized."""
        unit, (rows, columns) = op.format.unit, box
        depth = int(x.shape[0])
        rows = range(rows.start - rows.start % unit, min(rows.stop + -rows.stop % unit, depth))
        parts = []
        for y in x.inputs:
            first, end = (row * int(y.shape[0]) // depth for row in (rows.start, rows.stop))
            parts.append(self.read(y, (range(first, end), columns)))
        blocks = Tensor(op, parts, (len(rows), len(columns)), x.dtype)
        return cut_within(blocks, (rows, columns), box)
