"""Rewrites a primitive whose reduced axis alone is larger than one binding.

The reduction runs over chunks of that axis, and the partial results are combined. The rewritten
graph is split again, so one step toward smaller operands is enough.
"""

import functools
import itertools
import math

from pyweb.compiler import legalize, windows
from pyweb.compiler.splitting.grids import spans
from pyweb.compiler.splitting.tiles import Tiles
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor
from pyweb.library.scan import spelled_out
from pyweb.library.sort import argsort, count_at_most

_SHORTEST_CHUNK = 8  # of a reduced axis; shorter chunks would hardly shrink the data
_FEWEST_ROWS = 16  # a chunk of a product must leave room for this many
_CRAMPED = 1 / 4  # if the smallest tile takes more of a binding, there is too little reuse


def legalized(x: Tensor, tiles: Tiles) -> Tensor | None:
    """Legalizes a primitive early if `legalize` could create oversized tensors from it later."""
    op, inputs = x.op, x.inputs
    match op:
        case p.ExpertMatMul() if tiles.is_large(inputs[1]) and inputs[1].shape[1] > x.shape[1]:
            return _by_half_of_the_experts(*inputs, columns=int(x.shape[1]))
        case p.Attention() if not legalize.fits_the_attention_kernel(*inputs[1:3]):
            return legalize.with_stored_scores(op, *inputs)
        case p.Conv() | p.Pool() if not windows.fits_a_kernel(x, op):
            return windows.with_smaller_windows(x, op)
        case p.MatMul() if (depth := int(inputs[0].shape[-1])) > legalize.LONGEST_FOLD:
            if tiles.load(x, int(x.size) * depth) > 1:
                step = min(legalize.LONGEST_FOLD, _longest(x, tiles) // _FEWEST_ROWS)
                return _multiplied(*inputs, step=step)
    return None


def in_chunks(x: Tensor, tiles: Tiles, *, least_load: float) -> Tensor | None:
    """Returns a primitive with its reduced axis in chunks, or None if tiling its result will do.

    `least_load` is the share of a binding that its smallest tile needs.
    """
    op, inputs = x.op, x.inputs
    match op:
        case p.Reduce() | p.Normalize() | p.Softmax():
            return _of_rows(x, op, tiles, must_cut=least_load > 1)
        case p.MatMul() if least_load > _CRAMPED:
            return _multiplied(*inputs, step=_longest(x, tiles) // _FEWEST_ROWS)
        case p.Conv() if least_load > _CRAMPED and op.groups > 1:
            return _convolved_by_groups(inputs[0], inputs[1], op)
        case p.Conv() | p.Pool() if least_load > _CRAMPED:
            return windows.with_smaller_windows(x, op)
        case p.Attention() if least_load > 1:
            return legalize.with_stored_scores(op, *inputs)
        case p.Update() if least_load > 1:
            return legalize.copied_update(*inputs)
        case p.Argsort() if least_load > 1:
            step = _longest(x, tiles) * max(inputs[0].dtype.bits, 32) // 64
            return _sorted(inputs[0], descending=op.descending, step=step)
        case p.Scan() if least_load > 1:
            return spelled_out(op, *inputs)
        case p.Search() if least_load > 1:
            chunks = _chunks(inputs[0], 1, _longest(x, tiles))
            return _total([count_at_most(keys, inputs[1]) for keys in chunks])
    return None


def _longest(x: Tensor, tiles: Tiles) -> int:
    """Returns how many elements fit in a binding, for the widest of a tensor and its inputs."""
    return int(1 / max(tiles.load(y, 1) for y in (x, *x.inputs)))


def _chunks(x: Tensor, axis: int, step: int) -> list[Tensor]:
    return [x.narrow(axis, span.start, len(span)) for span in spans(int(x.shape[axis]), step)]


def _total(terms: list[Tensor]) -> Tensor:
    return functools.reduce(Tensor.__add__, terms)


def _of_rows(
    x: Tensor, op: p.Reduce | p.Normalize | p.Softmax, tiles: Tiles, *, must_cut: bool
) -> Tensor | None:
    """Reduces over the input's existing tiles, or over new chunks if a row is too long."""
    (source,) = x.inputs
    grid = tiles.grid(source)
    cut = [a for a in op.axes if _SHORTEST_CHUNK <= grid.steps[a] < grid.shape[a]]
    if not cut and not must_cut:
        return None
    if not isinstance(op, p.Reduce):
        return legalize.from_reductions(f.widened(source), op)
    axis = max(cut or op.axes, key=grid.shape.__getitem__)
    step = grid.steps[axis]
    if not cut:
        others = math.prod(grid.shape[a] for a in op.axes if a != axis)
        step = min(max(_longest(x, tiles) // others, 1), grid.shape[axis] - 1)
    partial = [f.reduce(op.function, f.widened(y), op.axes) for y in _chunks(source, axis, step)]
    return f.reduce(op.function, f.concat(partial, axis), [axis])


def _multiplied(a: Tensor, b: Tensor, *, step: int) -> Tensor:
    """Returns a matrix product as a sum over chunks of its inner axis."""
    pairs = zip(_chunks(a, a.rank - 1, step), _chunks(b, b.rank - 2, step), strict=True)
    return _total([f.matmul(f.widened(left), f.widened(right)) for left, right in pairs])


def _by_half_of_the_experts(x: Tensor, matrices: Tensor, chosen: Tensor, *, columns: int) -> Tensor:
    half = -(-int(matrices.shape[1]) // columns // 2)
    low, high = (
        f.expert_matmul(x, part, chosen - first, experts=int(part.shape[1]) // columns)
        for first, part in zip((0, half), _chunks(matrices, 1, half * columns), strict=True)
    )
    return f.where(chosen.unsqueeze(1) < half, low, high)


def _convolved_by_groups(x: Tensor, w: Tensor, op: p.Conv) -> Tensor:
    images, filters = _chunks(x, 1, int(w.shape[1])), _chunks(w, 0, int(w.shape[0]) // op.groups)
    return f.concat([f.conv(*pair, op.window, 1) for pair in zip(images, filters, strict=True)], 1)


def _sorted(keys: Tensor, *, descending: bool, step: int) -> Tensor:
    """Sorts chunks of each row, and merges them all at once.

    An element's rank is its index in its chunk, plus the elements of the others that precede it.
    Ranks ascend within a chunk, so each index of the result finds its element by bisection.
    """
    length = keys.shape[1]
    if descending:
        ascending = _sorted(keys.flip(1), descending=False, step=step)
        return length - 1 - ascending.flip(1)
    chunks = _chunks(keys, 1, step)
    orders = [argsort(chunk) for chunk in chunks]
    runs = [f.take_along(*pair, 1, clamped=True) for pair in zip(chunks, orders, strict=True)]
    indices = [f.iota(run.shape[1], live=True).expand(*run.shape) for run in runs]
    ranks = list(indices)
    for early, late in itertools.combinations(range(len(runs)), 2):
        preceding = count_at_most(runs[early], runs[late])  # the earlier chunk wins a tie
        ranks[late] += preceding
        ranks[early] += count_at_most(preceding, indices[early])
    wanted = f.iota(length, live=True).expand(*keys.shape)
    result = wanted
    for number, (order, rank) in enumerate(zip(orders, ranks, strict=True)):
        index = count_at_most(rank, wanted) - 1
        is_here = f.eq(f.take_along(rank, index, 1, clamped=True), wanted)
        element = f.take_along(order, index, 1, clamped=True) + number * step
        result = f.where(is_here, element, result)
    return result
