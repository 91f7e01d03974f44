"""Operators that make a tensor from attributes or sizes."""

import math

import numpy as np

from pyweb.frontend.onnx.ops.context import known_number, known_size, known_sizes
from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import Size
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import along, full, iota, where, widened
from pyweb.ir.tensor import OperandError, Tensor, apply, as_tensor, constant, sizes


@op("Constant")
def constant_(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor:
    for dtype, *forms in (
        (None, value, sparse_value),
        (np.float32, value_float, value_floats),
        (np.int64, value_int, value_ints),
        (object, value_string, value_strings),
    ):
        for form in forms:
            if form is not None:
                return constant(np.asarray(form, dtype))
    raise OperandError("it has no value")


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = constant(np.zeros((), np.float32) if value is None else value)
    return full(tuple(known_sizes(shape)), fill, fill.dtype)


@op("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes(x.shape[start:end])


@op("Size")
def size(x: Tensor) -> Tensor:
    return sizes([x.size]).reshape()


@op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = map(known_number, (start, limit, delta))
    count: Size
    if isinstance(first, float) or isinstance(last, float) or isinstance(step, float):
        first, last, step = (x if isinstance(x, float) else int(x) for x in (first, last, step))
        count = math.ceil((last - first) / step)
    elif step > 0:
        count = dims.ceil_div(last - first, step)
    else:
        count = dims.ceil_div(first - last, -step)
    dtype = widened(start).dtype
    steps = iota(count if count > 0 else 0).cast(dtype)
    return (steps * as_tensor(step, dtype) + as_tensor(first, dtype)).cast(start.dtype)


def _diagonal_offsets(x: Tensor) -> Tensor:
    """Returns column minus row for each element of a matrix: the diagonal that it lies on."""
    live = not x.is_constant
    return iota(x.shape[-1], live=live) - iota(x.shape[-2], live=live).unsqueeze(1)


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return apply("eq", _diagonal_offsets(x), k).cast(
        x.dtype if dtype is None else dtypes.from_code(dtype)
    )


@op("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    above = _diagonal_offsets(x)
    above, edge = (above, 0) if k is None else (above.cast(k.dtype), k.reshape())
    return where(above >= edge if upper else above <= edge, x, 0)


@op("OneHot", since=9)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = known_size(depth.cast(dtypes.INT64)), indices.axis(axis, 1)
    index = indices.cast(dtypes.INT64).unsqueeze(axis)
    positions = along(iota(count, live=True).cast(dtypes.INT64), axis, index.rank)
    hit = apply("eq", where(index < 0, index + count, index), positions)
    return where(hit, values.entry(0, 1), values.entry(0, 0))
