"""Unifies the symbols that guards have proved equal, so that the compiler sees one size.

A function on arrays starts with a symbol for every axis. Broadcasts and products then tie symbols
to each other, and Python's use of a size ties one to a number.
"""

from collections.abc import Iterable, Sequence

from pyweb.ir.dims import Dim, Guard, Size, prod, same_shape
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import is_constant, walk


def with_equal_sizes_merged(roots: Sequence[Tensor], guards: Iterable[Guard]) -> list[Tensor]:
    """Returns the roots with each set of equal symbols replaced by one symbol, or by a number."""
    values: dict[int, Size] = {}  # by the index of a symbol's atom

    def substituted(size: Size) -> Size:
        if not isinstance(size, Dim) or values.keys().isdisjoint(i for m in size.terms for i in m):
            return size
        total: Size = 0
        for monomial, coefficient in size.terms.items():
            factors = (values.get(i, size.scope.dim({(i,): 1})) for i in monomial)
            total += coefficient * prod(map(substituted, factors))
        return total

    for guard in guards:
        if (
            guard.required
            and guard.relation == "zero"
            and (pair := _solved(substituted(guard.size)))
        ):
            values[pair[0]] = pair[1]

    if not values:
        return list(roots)
    done: dict[Tensor, Tensor] = {}
    for x in walk(roots, stop=is_constant):
        shape, inputs = tuple(map(substituted, x.shape)), tuple(done.get(y, y) for y in x.inputs)
        if inputs != x.inputs or not same_shape(shape, x.shape):
            done[x] = Tensor(x.op, inputs, shape, x.dtype, origin=x.origin)
    return [done.get(root, root) for root in roots]


def _solved(zero: Size) -> tuple[int, Size] | None:
    """Solves `symbol - other = 0` for the later symbol, where `other` is a symbol or a number."""
    if not isinstance(zero, Dim) or len(zero.terms) != 2:
        return None
    (other, scale), (symbol, sign) = sorted(zero.terms.items())
    atoms = [zero.scope.atoms[i] for i in (*other, *symbol)]
    if max(len(other), len(symbol)) > 1 or any(atom.kind != "symbol" for atom in atoms):
        return None
    if not other:
        return (symbol[0], -scale * sign) if abs(sign) == 1 else None
    return (symbol[0], zero.scope.dim({other: 1})) if scale == -sign else None
