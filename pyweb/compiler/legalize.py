"""Rewrites the primitives that no kernel takes as they are into ones that kernels do take.

Most limits come from one fact: some drivers end an invocation's loops after 65,535 trips in all,
and watchdogs end a long dispatch. No kernel is given work that comes near that.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Container, Sequence

from pyweb.errors import UnsupportedError
from pyweb.ir import dtypes
from pyweb.ir import functions as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import ceil_div, prod
from pyweb.ir.tensor import Tensor, apply, become, make, walk

_LONGEST_FOLD = 65536
_CHUNK = 4096
_LONGEST_ROW = 2**22
_DEEPEST_PRODUCT = 2**17
_MOST_KEYS = 49152
_WIDEST_HEAD = 256
_MOST_TRIPS = 60000


def legalize(outputs: Sequence[Tensor], skip: Container[Tensor], in_place: bool) -> None:
    """In place: a tensor that is rewritten becomes a view of its replacement.

    `in_place` says that the run ends with these outputs, so that an input may be consumed.
    """
    inputs = (y for x in walk(outputs, lambda x: x.is_constant, skip) for y in x.inputs)
    readers = Counter([*outputs, *inputs] if in_place else ())

    def rewrite(tensor: Tensor) -> bool:
        if isinstance(tensor.op, p.Update) and not _can_overwrite(tensor.inputs[0], readers):
            become(tensor, _copied(*tensor.inputs))
        elif not tensor.is_constant and (replacement := _replacement(tensor)) is not None:
            become(tensor, replacement)
        return tensor.is_constant

    walk(outputs, rewrite, skip)


def _can_overwrite(cache: Tensor, readers: Counter[Tensor]) -> bool:
    if not (isinstance(cache.op, p.Input) and cache.op.consumable and readers[cache] == 1):
        return False
    return cache.dtype.bits == 32 or (cache.dtype.bits < 32 and cache.shape[3] % 4 == 0)


def _copied(cache: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    source = f.along(f.iota(cache.shape[2], live=True), 2, 4) - f.along(starts, 0, 4)
    new = f.take_along(rows, source.expand(*cache.shape), 2, clamped=True)
    return f.where((source >= 0) & (source < rows.shape[2]), new, cache)


def _dequantized_rows(matrix: Tensor, index: Tensor, clamped: bool) -> Tensor:
    """Columns of a quantized matrix, from the same buffers that a product with it reads."""
    assert isinstance(matrix.op, p.Dequantize)
    bits, block = matrix.op.bits, matrix.op.block
    words, scales, *zeros = (
        f.gather(
            make(p.Store(True, True), [x], x.shape, x.dtype).move(1, 0), index, clamped=clamped
        )
        for x in matrix.inputs
    )
    shifts = (f.iota(32 // bits) * bits).cast(words.dtype)
    codes: Tensor = apply("shr", words.unsqueeze(-1), shifts) & (2**bits - 1)
    codes = codes.reshape(*scales.shape, block).cast(dtypes.FLOAT32)
    codes = codes - (zeros[0].cast(codes.dtype).unsqueeze(-1) if zeros else 2 ** (bits - 1))
    return (codes * f.widened(scales).unsqueeze(-1)).cast(matrix.dtype)


def _replacement(tensor: Tensor) -> Tensor | None:
    op = tensor.op
    if isinstance(op, p.Gather) and len(tensor.inputs) == 2:
        data, index = tensor.inputs
        if isinstance(data.op, p.Permute) and isinstance(data.inputs[0].op, p.Dequantize):
            return _dequantized_rows(data.inputs[0], index, op.clamped)
    if isinstance(op, p.Reduce | p.Normalize | p.Softmax):
        (x,) = tensor.inputs
        length = prod(x.shape[axis] for axis in op.axes)
        if isinstance(op, p.Reduce):
            return _in_two_stages(x, op) if length > _LONGEST_FOLD else None
        return _spelled_out(f.widened(x), op).cast(x.dtype) if length > _LONGEST_ROW else None
    if isinstance(op, p.Argsort):
        (keys,) = tensor.inputs
        order, width = f.iota(keys.shape[1]).expand(*keys.shape), 1
        while keys.shape[1] > width:
            # A dynamic length gets three passes for each guard. One too many only copies.
            for _ in range(1 if isinstance(keys.shape[1], int) else 3):
                order = Tensor(
                    p.Merge(width, op.descending), [keys, order], keys.shape, order.dtype
                )
                width *= 2
        return order
    if isinstance(op, p.MatMul) and op.epsilon is None:
        a, b = tensor.inputs
        if tensor.dtype.bits <= 32 and a.shape[-1] <= _DEEPEST_PRODUCT:
            return None
        a, b = a.reshape(*a.shape, 1), b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
        return f.reduce("add", f.widened(a) * f.widened(b), [-2]).cast(tensor.dtype)
    if isinstance(op, p.Attention):
        q, k, v, bias = tensor.inputs
        if k.shape[-2] <= _MOST_KEYS and max(k.shape[-1], v.shape[-1]) <= _WIDEST_HEAD:
            return None
        scores = f.matmul(f.widened(q), f.widened(k).move(-1, -2)) * op.scale
        scores = (op.cap * apply("tanh", scores / op.cap) if op.cap else scores) + f.widened(bias)
        weights = f.softmax(scores, [-1])
        if op.zero_masked:
            weights = f.where(f.eq(f.reduce("max", scores, [-1]), -math.inf), 0, weights)
        weights = f.where(apply("isnan", weights), 0, weights) if op.zero_nan else weights
        return f.matmul(weights, f.widened(v)).cast(tensor.dtype)
    if isinstance(op, p.Conv | p.Pool):
        channels = tensor.inputs[1].shape[1] if isinstance(op, p.Conv) else 0
        trips = math.prod(op.window.kernel) * (channels // 4 + (6 if isinstance(op, p.Conv) else 1))
        if len(op.window.kernel) > 3 or trips > _MOST_TRIPS:
            raise UnsupportedError(
                f"a window of {list(op.window.kernel)} over {tensor.inputs[0]} is too large."
            )
    return None


def _in_two_stages(x: Tensor, op: p.Reduce) -> Tensor:
    kept = [axis for axis in range(x.rank) if axis not in op.axes]
    count, length = (prod(x.shape[axis] for axis in axes) for axes in (kept, op.axes))
    chunks = ceil_div(length, _CHUNK)
    rows = f.widened(x).permute(*kept, *op.axes).reshape(count, length)
    rows = f.pad(rows, 1, 0, chunks * _CHUNK - length, f.identity_of(op.function, rows.dtype))
    partial = f.reduce(op.function, rows.reshape(count, chunks, _CHUNK), [2])
    return f.reduce(op.function, partial, [1]).cast(x.dtype)


def _spelled_out(x: Tensor, op: p.Normalize | p.Softmax) -> Tensor:
    if isinstance(op, p.Normalize):
        if op.centre:
            return _spelled_out(x - f.mean(x, op.axes), dataclasses.replace(op, centre=False))
        return x / apply("sqrt", f.mean(x * x, op.axes) + op.epsilon)
    x = x - f.reduce("max", x, op.axes)
    total = f.reduce("add", apply("exp", x), op.axes)
    return x - apply("log", total) if op.log else apply("exp", x) / total
