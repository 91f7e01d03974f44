"""Finds the float16 tensor behind a float32 tensor that is only a cast of it.

A float16 model computes in float32, but its weights and its cache stay float16 in memory. To allow
that, this module moves the widening cast past the primitives that only move elements.
"""

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import SMALL, Tensor, constant
from pyweb.ir.traversal import walk

# For each tensor seen so far, the float16 tensor of exactly its values, or None.
Narrowed = dict[Tensor, Tensor | None]


def as_float16(x: Tensor, seen: Narrowed | None = None) -> Tensor | None:
    """Returns a float16 tensor with exactly the values of `x`, or None if none is found.

    A caller that asks about many tensors of one graph passes the same `seen` each time.
    """
    return _narrowed(x, dtypes.FLOAT16, {} if seen is None else seen)


def _narrowed(x: Tensor, dtype: DType, seen: Narrowed) -> Tensor | None:
    for y in walk([x], stop=lambda y: not _moves_floats(y), skip=seen):
        seen[y] = _moved(y, dtype, seen) if _moves_floats(y) else _source(y, dtype)
    return seen[x]


def as_stored(weight: Tensor) -> Tensor:
    """Returns a constant in float16 or bfloat16 if it is made of such arrays, or else as it is."""
    held = {x.dtype for x in walk([weight])}
    for dtype in held & {dtypes.FLOAT16, dtypes.BFLOAT16}:
        if (narrow := _narrowed(weight, dtype, {})) is not None:
            return narrow
    return weight


def _moves_floats(x: Tensor) -> bool:
    moves = isinstance(x.op, p.View | p.Concat | p.Gather | p.Update | p.Store)
    return moves and x.dtype is dtypes.FLOAT32


def _moved(x: Tensor, dtype: DType, seen: Narrowed) -> Tensor | None:
    inputs = []
    for y in x.inputs:
        if (narrow := seen[y] if y.dtype is dtypes.FLOAT32 else y) is None:
            return None
        inputs.append(narrow)
    return Tensor(x.op, inputs, x.shape, dtype, origin=x.origin)


def _source(x: Tensor, dtype: DType) -> Tensor | None:
    """Returns the input of a cast from `dtype`, or a small constant that is exact in `dtype`."""
    if x.dtype is not dtypes.FLOAT32:
        return None
    if isinstance(x.op, p.Elementwise) and x.op.function == "cast":
        return x.inputs[0] if x.inputs[0].dtype is dtype else None
    if isinstance(x.op, p.Constant) and x.op.array.size <= SMALL:
        with np.errstate(over="ignore"):
            rounded = dtype.encode(x.op.array)
        is_exact = np.array_equal(dtype.decode(rounded), x.op.array, equal_nan=True)
        return constant(rounded) if is_exact else None
    return None
