"""Gradients of the primitives that only move elements."""

from collections.abc import Sequence

from pyweb.autodiff.reverse import rule, summed_to
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod, same
from pyweb.ir.tensor import Tensor, replaced
from pyweb.library.scatter import scatter

Gradients = Sequence[Tensor | None]

_FEW_ROWS = 512  # of a table, for which a product with a one-hot matrix costs less than a sort


@rule(p.Store)
def store(y: Tensor, op: p.Store, gradient: Tensor) -> Gradients:
    return [gradient]


@rule(p.Reshape)
def reshape(y: Tensor, op: p.Reshape, gradient: Tensor) -> Gradients:
    return [gradient.reshape(*y.inputs[0].shape)]


@rule(p.Permute)
def permute(y: Tensor, op: p.Permute, gradient: Tensor) -> Gradients:
    return [gradient.permute(*map(op.order.index, range(y.rank)))]


@rule(p.Expand)
def expand(y: Tensor, op: p.Expand, gradient: Tensor) -> Gradients:
    return [summed_to(gradient, y.inputs[0].shape)]


@rule(p.Slice)
def slice_(y: Tensor, op: p.Slice, gradient: Tensor) -> Gradients:
    for axis, (size, start, step) in enumerate(
        zip(y.inputs[0].shape, op.starts, op.steps, strict=True)
    ):
        count = y.shape[axis]
        if step < 0:
            gradient, start, step = gradient.flip(axis), start + (count - 1) * step, -step
        if step > 1 and not same(count, 1):
            spread = f.pad(gradient.unsqueeze(axis + 1), axis + 1, 0, step - 1, value=0)
            spread = spread.reshape(*replaced(gradient.shape, axis, count * step))
            gradient = spread.narrow(axis, 0, (count - 1) * step + 1)
        gradient = f.pad(gradient, axis, start, size - start - gradient.shape[axis], value=0)
    return [gradient]


@rule(p.Concat)
def concat(y: Tensor, op: p.Concat, gradient: Tensor) -> Gradients:
    start: Size = 0
    parts = []
    for x in y.inputs:
        parts.append(gradient.narrow(op.axis, start, x.shape[op.axis]))
        start += x.shape[op.axis]
    return parts


@rule(p.Gather)
def gather(y: Tensor, op: p.Gather, gradient: Tensor) -> Gradients:
    data, *indices = y.inputs
    if data.is_constant:
        return []
    row = f.full((), 0, dtypes.INT32)
    for index, size in zip(indices, data.shape, strict=False):
        index = (
            f.clip(index, 0, size - 1) if op.clamped else f.where(index < 0, index + size, index)
        )
        row = row * size + index.cast(dtypes.INT32)
    rows, width = prod(data.shape[: len(indices)]), prod(data.shape[len(indices) :])
    targets, updates = row.reshape(row.size), gradient.reshape(row.size, width)
    if isinstance(rows, int) and rows <= _FEW_ROWS:
        one_hot = f.eq(f.iota(rows, live=True).unsqueeze(1), targets).cast(y.dtype)
        return [f.matmul(one_hot, updates).reshape(*data.shape)]
    zeros = f.full((rows, width), 0, y.dtype)
    return [scatter(zeros, targets, updates, reduction="add").reshape(*data.shape)]


@rule(p.Update)
def update(y: Tensor, op: p.Update, gradient: Tensor) -> Gradients:
    cache, rows, starts = y.inputs
    first, count = f.along(starts, 0, 4), rows.shape[2]
    source = f.along(f.iota(cache.shape[2], live=True), 2, 4) - first
    targets = (f.along(f.iota(count, live=True), 2, 4) + first).expand(*rows.shape)
    return [
        f.where((source >= 0) & (source < count), 0, gradient),
        f.take_along(gradient, targets, 2, clamped=True),
    ]
