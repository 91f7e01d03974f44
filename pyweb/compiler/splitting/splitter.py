"""Rebuilds a graph so that no buffer is larger than one binding.

A large tensor never exists in one buffer. Each primitive that makes or reads one is computed tile
by tile, from the boxes of its inputs that the tile needs, so nothing is computed twice. It follows
the grid of its inputs where it can. One whose reduced axis alone is too large is first rewritten,
and the new primitives are then split.
"""

import math
from collections.abc import Collection, Sequence

from pyweb.compiler.splitting import folds, gathers, grids, recurrences, reshapes
from pyweb.compiler.splitting.footprints import (
    Axes,
    Follows,
    axes_of,
    footprint,
    overhead,
    units_of,
    widest_reads,
)
from pyweb.compiler.splitting.grids import Box, Grid, all_of, changed, shape_of
from pyweb.compiler.splitting.tiles import Tiles, is_quantized, nbytes
from pyweb.errors import OutOfMemoryError
from pyweb.ir import primitives as p
from pyweb.ir.primitives import Extents
from pyweb.ir.tensor import Tensor, set_origin
from pyweb.ir.traversal import standing_for, walk, with_inputs

_MOST_OUTPUT = 2**31 - 2**20  # bytes; they are read back through one buffer
_MOST_TILES = 4096  # of one tensor
_DEEPEST_VIEW = 24  # reading a view recurses through those under it


def split(
    outputs: Sequence[Tensor], limit: int, *, on_host: Collection[Tensor]
) -> tuple[list[Tensor], set[Tensor]]:
    """Returns the outputs computed in tiles, and the cuts and joins that the host must do.

    What is `on_host` already stays whole.
    """
    if (total := sum(map(nbytes, outputs))) > _MOST_OUTPUT:
        raise OutOfMemoryError(
            f"the outputs take {total:,} bytes, but a run returns at most {_MOST_OUTPUT:,}."
            " Use a smaller batch or input."
        )
    tiles = Tiles(limit)
    _Splitter(tiles, on_host).visit(outputs)
    return [x if x.is_constant else tiles.whole(x) for x in outputs], tiles.on_host


class _Splitter:
    """Visits the original graph from its inputs up, and records each tensor's tiles in `tiles`."""

    def __init__(self, tiles: Tiles, on_host: Collection[Tensor]) -> None:
        self._tiles = tiles
        self._on_host = on_host
        self._visited: set[Tensor] = set()
        self._depths: dict[Tensor, int] = {}  # how deeply each unmaterialized view is nested

    def visit(self, roots: Sequence[Tensor]) -> None:
        for x in walk(roots, stop=self._is_small_weight, skip=self._visited):
            if x not in self._visited:
                self._visited.add(x)
                with set_origin(x.origin):
                    self._place(x)

    def _is_small_weight(self, x: Tensor) -> bool:
        is_made_of_parts = isinstance(x.op, p.View | p.Dequantize)
        return x.is_constant and not is_made_of_parts and not self._tiles.is_large(x)

    def _place(self, x: Tensor) -> None:
        tiles, op = self._tiles, x.op
        if isinstance(op, p.Input):
            (tiles.hold_on_host if op.on_host else tiles.hold_whole)(x, x)
        elif x.is_empty or self._is_small_weight(x):
            tiles.hold_whole(x, x)
        elif x in self._on_host:
            tiles.hold_on_host(x, with_inputs(x, [tiles.whole(y) for y in x.inputs]))
        elif not x.is_constant and (replacement := folds.legalized(x, tiles)) is not None:
            self._replace(x, replacement)
        elif not self._is_too_large(x):
            tiles.hold_whole(x, with_inputs(x, [tiles.whole(y) for y in x.inputs]))
        elif x.is_constant or isinstance(op, p.View | p.Concat | p.Iota):
            self._place_view(x)
        elif (replacement := recurrences.in_halves(x)) is not None:
            self._replace(x, replacement)
        elif (axes := axes_of(x)) is None:
            self._place_unsplit(x)
        else:
            self._place_split(x, axes)

    def _place_split(self, x: Tensor, axes: Axes) -> None:
        units = units_of(x, axes)
        smallest = tuple(units.get(axis, size) for axis, size in enumerate(shape_of(x)))
        least_load = max(self._loads(x, smallest, widest_reads(x, axes, smallest)))
        if (replacement := folds.in_chunks(x, self._tiles, least_load=least_load)) is not None:
            self._replace(x, replacement)
        elif isinstance(x.op, p.Gather) and self._tiles.is_large(x.inputs[0]):
            self._place_gather(x, x.op, axes, has_small_tiles=least_load <= 1)
        else:
            self._place_tiles(x, axes)

    def _is_too_large(self, x: Tensor) -> bool:
        """Returns whether a tensor, or what it reads, is too large."""
        return max(self._loads(x, shape_of(x), list(map(shape_of, x.inputs)))) > 1

    def _loads(self, x: Tensor, tile: Extents, reads: Sequence[Extents]) -> list[float]:
        """Returns the share of a binding that each operand of a tile takes, and then the tile.

        The operands are in reverse order, so that weights are cut first.
        """
        operands = [
            self._tiles.load(y, math.prod(read) * overhead(x, index, read))
            for index, (y, read) in enumerate(zip(x.inputs, reads, strict=True))
        ]
        return [*reversed(operands), self._tiles.load(x, math.prod(tile))]

    def _replace(self, x: Tensor, replacement: Tensor) -> None:
        replacement = replacement.cast(x.dtype).reshape(*x.shape)
        self.visit([replacement])
        if self._tiles.is_large(x):
            grid = self._tiles.fitting_grid(replacement)
            self._hold(x, grid, {box: self._tiles.read(replacement, box) for box in grid.tiles()})
        else:
            self._tiles.hold_whole(x, standing_for(x, self._tiles.whole(replacement)))

    def _hold(self, x: Tensor, grid: Grid, parts: dict[Box, Tensor]) -> None:
        if self._tiles.is_large(x):
            self._tiles.hold_tiles(x, grid, parts)
        else:
            whole = grid.assembled(all_of(x), parts.__getitem__)
            self._tiles.hold_whole(x, whole if is_quantized(x) else standing_for(x, whole))

    def _place_view(self, x: Tensor) -> None:
        tiles = self._tiles
        if not tiles.is_large(x):
            tiles.hold_whole(x, tiles.read(x, all_of(x)))
            return
        tiles.leave_to_readers(x, self._grid_of_view(x))
        self._depths[x] = 1 + max((self._depths.get(y, 0) for y in x.inputs), default=0)
        if self._depths[x] > _DEEPEST_VIEW and not x.is_constant:
            grid = self._checked(x, tiles.fitting_grid(x))
            self._hold(x, grid, {box: tiles.read(x, box) for box in grid.tiles()})
            del self._depths[x]

    def _place_unsplit(self, x: Tensor) -> None:
        """Keeps a primitive whole. Its inputs and its result must then each fit a binding."""
        largest = max((x, *x.inputs), key=nbytes)
        if nbytes(largest) > self._tiles.limit:
            what = x.op.name if isinstance(x.op, p.Custom) else type(x.op).__name__
            raise self._refusal(largest, f"the kernel of {what} needs it whole")
        self._tiles.hold_whole(x, with_inputs(x, [self._tiles.whole(y) for y in x.inputs]))

    def _place_tiles(self, x: Tensor, axes: Axes) -> None:
        grid = self._grid(x, axes, start=self._inherited(x, axes.inputs, axes.whole))
        parts = {}
        for box in grid.tiles():
            boxes, compute = footprint(x, axes, box)
            parts[box] = compute(list(map(self._tiles.read, x.inputs, boxes)))
        self._hold(x, grid, parts)

    def _place_gather(self, x: Tensor, op: p.Gather, axes: Axes, *, has_small_tiles: bool) -> None:
        tiles, data, picked = self._tiles, x.inputs[0], len(x.inputs) - 1
        known = gathers.known_indices(x, op)
        is_banded = all(array is not None for array in known)
        # A table is cut into the same rows for a gather as for a product that shares it.
        if not is_banded and not data.is_constant and has_small_tiles:
            self._place_tiles(x, axes)
            return

        def chunks_of(band: Box) -> Grid:
            def loads(grid: Grid) -> list[float]:
                return [tiles.load(data, math.prod(map(min, grid.steps, map(len, band))))]

            whole = Grid(shape_of(data), shape_of(data))
            if loads(whole)[0] <= 1:
                return whole
            start = Grid(whole.shape, (*tiles.grid(data).steps[:picked], *whole.shape[picked:]))
            return grids.fitted(start, loads, units=dict.fromkeys(range(picked), 1))

        follows = list(axes.inputs)
        if is_banded and picked == x.inputs[1].rank == 1:
            follows[0] = (0, *follows[0][1:])
        # The data is cut separately, so its indexed axes count as size 1 here.
        grid = self._grid(x, axes, start=self._inherited(x, follows, ()), unread=picked)
        parts = {}
        for box in grid.tiles():
            boxes = footprint(x, axes, box).boxes
            parts[box] = gathers.gathered(
                x, op, boxes, known=known, chunks_of=chunks_of, read=tiles.read
            )
        self._hold(x, grid, parts)

    def _grid(self, x: Tensor, axes: Axes, *, start: Grid, unread: int = 0) -> Grid:
        """Returns a grid in which each tile, and each box that it reads, fits a binding.

        The first `unread` axes of the first input are taken to have one element.
        """

        def loads(grid: Grid) -> list[float]:
            first, *others = widest_reads(x, axes, grid.steps)
            return self._loads(x, grid.steps, [(1,) * unread + first[unread:], *others])

        # Weights are cut by their own size alone, so that all plans share the pieces.
        weights = [
            follows
            for y, follows in zip(x.inputs, axes.inputs, strict=True)
            if y.is_constant and isinstance(x.op, p.MatMul | p.Conv | p.Gather)
        ]
        spared = [axis for follows in weights for axis in follows if axis is not None]
        units = units_of(x, axes)
        batch = range(x.rank - 2) if isinstance(x.op, p.MatMul | p.Attention) else [0]
        steps = tuple(step + -step % units.get(axis, 1) for axis, step in enumerate(start.steps))
        grid = grids.fitted(
            Grid(start.shape, steps), loads, units=units, batch=batch, spared=spared
        )
        return self._checked(x, grid)

    def _checked(self, x: Tensor, grid: Grid) -> Grid:
        if math.prod(grid.counts) > _MOST_TILES:
            largest = max((x, *x.inputs), key=nbytes)
            raise self._refusal(largest, f"it would take more than {_MOST_TILES:,} pieces")
        return grid

    def _refusal(self, x: Tensor, reason: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"a tensor of {x} takes {nbytes(x):,} bytes, but the device binds at most"
            f" {self._tiles.limit:,}, and {reason}. Use a smaller input."
        )

    def _inherited(self, x: Tensor, inputs: Sequence[Follows], whole: Sequence[int]) -> Grid:
        """Returns the grid of the largest input that is cut, carried over to the result."""
        shape = shape_of(x)
        for y, follows in sorted(zip(x.inputs, inputs, strict=True), key=lambda y: -nbytes(y[0])):
            grid, steps = self._tiles.grid(y), shape
            for axis, size, step in zip(follows, grid.shape, grid.steps, strict=True):
                if axis is not None and axis not in whole and step < size:
                    steps = changed(steps, axis, -(-step * shape[axis] // size))
            if steps != shape:
                return Grid(shape, steps)
        return Grid(shape, shape)

    def _grid_of_view(self, x: Tensor) -> Grid:
        op, shape = x.op, shape_of(x)
        if x.is_constant or isinstance(op, p.Iota):
            return Grid(shape, shape)
        if isinstance(op, p.Reshape):
            return reshapes.reshaped_grid(self._tiles.grid(x.inputs[0]), shape)
        if axes := axes_of(x):
            return self._inherited(x, axes.inputs, ())
        source = self._tiles.grid(max(x.inputs, key=nbytes))
        steps = zip(shape, source.steps, source.counts, strict=True)
        return Grid(shape, tuple(min(step, n) if count > 1 else n for n, step, count in steps))
