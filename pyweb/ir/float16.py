"""Finds the float16 tensor that a float32 one merely widens.

A float16 model computes in float32, but its weights and its cache stay float16 in memory. This
module moves the widening cast past the primitives that only move elements, so that they can.
"""

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.tensor import SMALL, Tensor, constant
from pyweb.ir.traversal import walk

# For each tensor seen so far, the float16 tensor of exactly its values, or None.
Narrowed = dict[Tensor, Tensor | None]


def as_float16(x: Tensor, seen: Narrowed | None = None) -> Tensor | None:
    """Returns a float16 tensor of exactly the values of a float32 one, if there evidently is one.

    A caller that asks about many tensors of one graph passes the same `seen` each time.
    """
    seen = {} if seen is None else seen
    for y in walk([x], stop=lambda y: not _moves_floats(y), skip=seen):
        seen[y] = _moved(y, seen) if _moves_floats(y) else _source(y)
    return seen[x]


def as_stored(weight: Tensor) -> Tensor:
    """Returns a constant in float16 if it is made of float16 arrays, and otherwise as it is."""
    narrow = as_float16(weight)
    if narrow is not None and any(x.dtype is dtypes.FLOAT16 for x in walk([weight])):
        return narrow
    return weight


def _moves_floats(x: Tensor) -> bool:
    moves = isinstance(x.op, p.View | p.Concat | p.Gather | p.Update | p.Store)
    return moves and x.dtype is dtypes.FLOAT32


def _moved(x: Tensor, seen: Narrowed) -> Tensor | None:
    inputs = []
    for y in x.inputs:
        if (narrow := seen[y] if y.dtype is dtypes.FLOAT32 else y) is None:
            return None
        inputs.append(narrow)
    return Tensor(x.op, inputs, x.shape, dtypes.FLOAT16, origin=x.origin)


def _source(x: Tensor) -> Tensor | None:
    """Returns what a cast widens, or a small constant if float16 holds it exactly."""
    if x.dtype is not dtypes.FLOAT32:
        return None
    if isinstance(x.op, p.Elementwise) and x.op.function == "cast":
        return x.inputs[0] if x.inputs[0].dtype is dtypes.FLOAT16 else None
    if isinstance(x.op, p.Constant) and x.op.array.size <= SMALL:
        with np.errstate(over="ignore"):
            rounded = x.op.array.astype(np.float16)
        return constant(rounded) if np.array_equal(rounded, x.op.array, equal_nan=True) else None
    return None
