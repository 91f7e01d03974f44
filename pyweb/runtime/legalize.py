"""Rewrites the primitives that no kernel takes as they are into ones that kernels do take.

Most limits come from one fact: some drivers end an invocation's loops after 65,535 trips in all,
and watchdogs end a long dispatch. No kernel is given work that comes near that.
"""

import dataclasses
import math
from collections.abc import Container, Sequence

from pyweb.errors import UnsupportedError
from pyweb.tensor import functions as f
from pyweb.tensor import primitives as p
from pyweb.tensor.dims import ceil_div, prod
from pyweb.tensor.lazy import Tensor, apply, walk

_LONGEST_FOLD = 65536
_CHUNK = 4096
_LONGEST_ROW = 2**22
_DEEPEST_PRODUCT = 2**17
_MOST_KEYS = 65536
_WIDEST_HEAD = 256
_MOST_TRIPS = 60000


def legalize(outputs: Sequence[Tensor], skip: Container[Tensor]) -> None:
    """In place: a tensor that is rewritten becomes a view of its replacement."""

    def rewrite(tensor: Tensor) -> bool:
        if not tensor.is_constant and (replacement := _replacement(tensor)) is not None:
            credit([replacement], tensor.origin)
            tensor.op, tensor.inputs = p.Reshape(), (replacement,)
        return tensor.is_constant

    walk(outputs, rewrite, skip)


def credit(tensors: Sequence[Tensor], node: int | None) -> None:
    """Mark the tensors that no node has built so far as one node's work."""
    for tensor in walk(tensors, stop=lambda tensor: tensor.origin is not None):
        if tensor.origin is None:
            tensor.origin = node


def _replacement(tensor: Tensor) -> Tensor | None:
    op = tensor.op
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
    if isinstance(op, p.MatMul):
        a, b = tensor.inputs
        if tensor.dtype.bits <= 32 and a.shape[-1] <= _DEEPEST_PRODUCT:
            return None
        a, b = a.reshape(*a.shape, 1), b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
        return f.reduce("add", f.widened(a) * f.widened(b), [-2]).cast(tensor.dtype)
    if isinstance(op, p.Attention):
        q, k, v, bias = tensor.inputs
        if k.shape[-2] <= _MOST_KEYS and max(k.shape[-1], v.shape[-1]) <= _WIDEST_HEAD:
            return None
        scores = f.matmul(f.widened(q), f.widened(k).move(-1, -2)) * op.scale + f.widened(bias)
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
