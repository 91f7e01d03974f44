"""Recognises integer tensors that are affine in their own indices, as grids of coordinates are."""

from typing import NamedTuple

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, same, same_shape, value
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import SMALL, Tensor
from pyweb.ir.traversal import walk


class Affine(NamedTuple):
    """The element at an index is `offset`, plus each coordinate times the step of its axis.

    An axis that is always 1 has the step 0. Where that sum overflows, the tensor wraps around.
    """

    offset: Size
    steps: Shape

    @property
    def moving_axes(self) -> list[int]:
        return [axis for axis, step in enumerate(self.steps) if not same(step, 0)]


def affine_form(x: Tensor) -> Affine | None:
    """Returns the form of an integer tensor, if it has one in every run and that is evident."""
    forms: dict[Tensor, Affine] = {}
    for y in walk([x], stop=lambda y: not _may_keep_forms(y)):
        if y.dtype in (dtypes.INT32, dtypes.INT64) and (form := _form(y, forms)):
            steps = (0 if same(n, 1) else step for n, step in zip(y.shape, form.steps, strict=True))
            forms[y] = Affine(form.offset, tuple(steps))
    return forms.get(x)


def _may_keep_forms(x: Tensor) -> bool:
    if isinstance(x.op, p.Elementwise):
        return x.op.function in ("add", "mul", "cast") and x.dtype.is_integer
    return isinstance(x.op, p.Reshape | p.Permute | p.Expand | p.Slice | p.Concat)


def _form(x: Tensor, forms: dict[Tensor, Affine]) -> Affine | None:
    op = x.op
    if isinstance(op, p.Iota):
        return Affine(0, (1,))
    if isinstance(op, p.Constant | p.Sizes):
        return _of_array(op.array)
    if isinstance(op, p.Slice):
        return _sliced(x, op, forms)
    if not _may_keep_forms(x) or not all(y in forms for y in x.inputs):
        return None
    source, form = x.inputs[0], forms[x.inputs[0]]
    match op:
        case p.Permute():
            return Affine(form.offset, tuple(form.steps[axis] for axis in op.order))
        case p.Reshape():
            return _reshaped(form, source.shape, x.shape)
        case p.Expand():
            return _expanded(form, source.shape, x.shape)
        case p.Elementwise(function="cast"):  # widening a sum that has wrapped would change it
            is_exact = isinstance(source.op, p.Iota) or source.dtype.bits > x.dtype.bits
            return form if is_exact else None
        case p.Elementwise():
            a, b = (_expanded(forms[y], y.shape, x.shape) for y in x.inputs)
            return _sum(a, b) if op.function == "add" else _product(a, b)
    return None


def _of_array(array: Array) -> Affine | None:
    if not 0 < array.size <= SMALL:
        return None
    elements = array.astype(object)
    offset, units = elements.flat[0], np.eye(array.ndim, dtype=np.int64)
    steps = tuple(elements[tuple(unit % array.shape)] - offset for unit in units)
    for index in np.ndindex(array.shape):
        distance = sum(i * step for i, step in zip(index, steps, strict=True))
        if not same(elements.item(index), offset + distance):
            return None
    return Affine(offset, steps)


def _sliced(x: Tensor, op: p.Slice, forms: dict[Tensor, Affine]) -> Affine | None:
    """Returns the form of a slice. That of a concatenation has one if it lies within one part."""
    (source,), starts = x.inputs, list(op.starts)
    if isinstance(source.op, p.Concat):
        axis = source.op.axis
        for part in source.inputs if same(x.shape[axis], 1) else ():
            start, length = starts[axis], part.shape[axis]
            if not (isinstance(start, int) and isinstance(length, int)):
                return None
            if start < length:
                source = part
                break
            starts[axis] -= length
    if not (form := forms.get(source)):
        return None
    offset = sum((a * b for a, b in zip(starts, form.steps, strict=True)), form.offset)
    return Affine(offset, tuple(a * b for a, b in zip(op.steps, form.steps, strict=True)))


def _reshaped(form: Affine, old: Shape, new: Shape) -> Affine | None:
    """Returns the form after a reshape that only adds and drops axes of 1."""
    before, after = ([axis for axis, n in enumerate(x) if not same(n, 1)] for x in (old, new))
    if not same_shape(tuple(old[axis] for axis in before), tuple(new[axis] for axis in after)):
        return None
    steps = {target: form.steps[axis] for axis, target in zip(before, after, strict=True)}
    return Affine(form.offset, tuple(steps.get(axis, 0) for axis in range(len(new))))


def _expanded(form: Affine, old: Shape, new: Shape) -> Affine:
    """Returns the form after a broadcast. Guards have decided it, so traced values may be read."""
    extra = len(new) - len(old)
    axes = zip(form.steps, old, new[extra:], strict=True)
    steps = (step if value(before) == value(after) else 0 for step, before, after in axes)
    return Affine(form.offset, (*[0] * extra, *steps))


def _sum(a: Affine, b: Affine) -> Affine:
    return Affine(a.offset + b.offset, tuple(x + y for x, y in zip(a.steps, b.steps, strict=True)))


def _product(a: Affine, b: Affine) -> Affine | None:
    if a.moving_axes and b.moving_axes:
        return None
    steps = (x * b.offset + y * a.offset for x, y in zip(a.steps, b.steps, strict=True))
    return Affine(a.offset * b.offset, tuple(steps))
