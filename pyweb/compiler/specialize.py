"""Fixes every symbolic size at its traced value, under a guard. NumPy's stages need that."""

from collections.abc import Sequence

from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, compute, constant, make, set_origin
from pyweb.ir.traversal import is_constant, walk


def specialize(roots: Sequence[Tensor]) -> list[Tensor]:
    """Returns the roots with static shapes. What depended on sizes alone becomes a constant."""
    done: dict[Tensor, Tensor] = {}
    for x in walk(roots, stop=is_constant):
        with set_origin(x.origin):
            done[x] = x if x.is_constant else _static(x, [done[y] for y in x.inputs])
    return [done[root] for root in roots]


def _static(x: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    if isinstance(x.op, p.Sizes):
        return constant(compute(x, []))
    shape = tuple(map(int, x.shape))
    if isinstance(x.op, p.Input):
        return Tensor(x.op, (), shape, x.dtype)
    return make(x.op.with_static_sizes(), inputs, shape, x.dtype)
