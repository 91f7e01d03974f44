"""Rewrites primitives that no kernel supports into ones that kernels do support.

Most limits come from one fact: some drivers end an invocation's loops after 65,535 trips in all,
and watchdogs end a long dispatch. No kernel is given work that comes near that.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

from pyweb.compiler.windows import fits_a_kernel, with_smaller_windows
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, fits, prod
from pyweb.ir.tensor import Tensor, apply
from pyweb.ir.traversal import rewrite
from pyweb.kernels.quantized_rows import QuantizedRows
from pyweb.library.scatter import checked_index

LONGEST_FOLD = 65536
_CHUNK = 4096
_LONGEST_ROW = 2**22
_DEEPEST_PRODUCT = 2**17
_MOST_KEYS = 49152
_WIDEST_HEAD = 256


def legalize(roots: Sequence[Tensor]) -> list[Tensor]:
    return rewrite(roots, _replacement)


def _replacement(tensor: Tensor) -> Tensor | None:
    op, inputs = tensor.op, tensor.inputs
    match op:
        case p.Update():
            return copied_update(*inputs)
        case p.Gather() if len(inputs) == 2 and f.is_quantized_table(inputs[0]):
            return _dequantized_rows(inputs[0].inputs[0], inputs[1], clamped=op.clamped)
        case p.Store() if f.is_quantized_table(inputs[0]):
            return f.gather(inputs[0], f.iota(tensor.shape[0], live=True), clamped=True)
        case p.Reduce() if not fits(row_length(tensor, op.axes), LONGEST_FOLD):
            return in_two_stages(inputs[0], op, chunk=_CHUNK)
        case p.Normalize() | p.Softmax() if not fits(row_length(tensor, op.axes), _LONGEST_ROW):
            return from_reductions(f.widened(inputs[0]), op).cast(tensor.dtype)
        case p.MatMul() if tensor.dtype.bits > 32 or inputs[0].shape[-1] > _DEEPEST_PRODUCT:
            return _as_a_sum(*inputs).cast(tensor.dtype)
        case p.Attention() if not fits_the_attention_kernel(*inputs[1:3]):
            return with_stored_scores(op, *inputs).cast(tensor.dtype)
        case p.Conv() | p.Pool() if not fits_a_kernel(tensor, op):
            return with_smaller_windows(tensor, op)
    return None


def row_length(tensor: Tensor, axes: Sequence[int]) -> Size:
    return prod(tensor.inputs[0].shape[axis] for axis in axes)


def copied_update(cache: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    """Returns a cache update as a copy, which takes each element from the old cache or the rows."""
    source = f.along(f.iota(cache.shape[2], live=True), 2, 4) - f.along(starts, 0, 4)
    new = f.take_along(rows, source.expand(*cache.shape), 2, clamped=True)
    return f.where((source >= 0) & (source < rows.shape[2]), new, cache)


def _dequantized_rows(matrix: Tensor, index: Tensor, *, clamped: bool) -> Tensor:
    depth, count = matrix.shape
    index = index.reshape(index.size)
    index = f.clip(index, 0, count - 1) if clamped else checked_index(index, count)
    inputs = [matrix, index.cast(dtypes.INT32)]
    return Tensor(QuantizedRows(), inputs, (index.size, depth), matrix.dtype)


def _as_a_sum(a: Tensor, b: Tensor) -> Tensor:
    """Returns a matrix product as a reduction of elementwise products."""
    a, b = a.reshape(*a.shape, 1), b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
    return f.reduce("add", f.widened(a) * f.widened(b), [-2])


def fits_the_attention_kernel(k: Tensor, v: Tensor) -> bool:
    return k.shape[-2] <= _MOST_KEYS and max(k.shape[-1], v.shape[-1]) <= _WIDEST_HEAD


def with_stored_scores(op: p.Attention, *inputs: Tensor) -> Tensor:
    """Returns attention as two products around a softmax."""
    q, k, v, bias = map(f.widened, inputs)
    scores = f.matmul(q, k.move(-1, -2)) * op.scale
    scores = (op.cap * apply("tanh", scores / op.cap) if op.cap else scores) + bias
    weights = f.softmax(scores, [-1])
    if op.zero_masked:
        weights = f.where(f.eq(f.reduce("max", scores, [-1]), -math.inf), 0, weights)
    if op.zero_nan:
        weights = f.where(apply("isnan", weights), 0, weights)
    return f.matmul(weights, v)


def in_two_stages(x: Tensor, op: p.Reduce, *, chunk: int) -> Tensor:
    """Reduces chunks of each row, and then their results."""
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    count, length = (prod(x.shape[axis] for axis in axes) for axes in (kept, op.axes))
    rows = f.widened(x).permute(*kept, *op.axes).reshape(count, length)
    chunks = f.in_blocks(rows, chunk, f.identity_of(op.function, rows.dtype))
    partial = f.reduce(op.function, chunks, [2])
    return f.reduce(op.function, partial, [1]).cast(x.dtype)


def from_reductions(x: Tensor, op: p.Normalize | p.Softmax) -> Tensor:
    """Returns a norm or a softmax as reductions and elementwise work."""
    if isinstance(op, p.Normalize):
        if op.centre:
            # Distances from one element keep the digits of a row that lies far from zero.
            pivot = functools.reduce(lambda row, axis: row.narrow(axis, 0, 1), op.axes, x)
            x = x - pivot
            return from_reductions(x - f.mean(x, op.axes), dataclasses.replace(op, centre=False))
        return x / apply("sqrt", f.mean(x * x, op.axes) + op.epsilon)
    x = x - f.reduce("max", x, op.axes)
    total = f.reduce("add", apply("exp", x), op.axes)
    return x - apply("log", total) if op.log else apply("exp", x) / total
