"""Einsum and the determinant."""

from collections.abc import Collection

from pyweb.frontend.ops.registry import op, wide
from pyweb.frontend.ops.standard.reductions import position_of
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.functions import eq, full, gather, iota, matmul, reduce, take_along, where
from pyweb.ir.tensor import OperandError, Tensor

Labelled = tuple[Tensor, str]

_BROADCAST = "".join(map(chr, range(0x100, 0x140)))  # labels for the axes of an ellipsis


def _ordered(term: Labelled, labels: str) -> Tensor:
    x, own = term
    return x.permute(*map(own.index, labels))


def _summed(term: Labelled, needed: Collection[str]) -> Labelled:
    """With diagonals taken, and every label that nothing needs summed away."""
    x, labels = term
    for label in dict.fromkeys(labels):
        if (count := labels.count(label)) > 1:
            axes = sorted(range(x.rank), key=lambda axis: labels[axis] != label)
            x = gather(x.permute(*axes), *[iota(x.shape[axes[0]])] * count)
            labels = label + labels.replace(label, "")
    kept = "".join(label for label in labels if label in needed)
    x = reduce("add", x, [axis for axis, label in enumerate(labels) if label not in kept])
    return x.reshape(*(x.shape[labels.index(label)] for label in kept)), kept


def _contracted(first: Labelled, second: Labelled, needed: Collection[str]) -> Labelled:
    first, second = _summed(first, {*needed, *second[1]}), _summed(second, {*needed, *first[1]})
    shared = [label for label in first[1] if label in second[1]]
    batch, inner = ("".join(x for x in shared if (x in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(x for x in labels if x not in shared) for _, labels in (first, second))
    a, b, n = (
        _ordered(first, batch + rows + inner),
        _ordered(second, batch + columns + inner),
        len(batch),
    )
    heights, widths = a.shape[n : n + len(rows)], b.shape[n : n + len(columns)]
    a, b = a.expand(*b.shape[n + len(columns) :]), b.expand(*a.shape[n + len(rows) :])
    depth = prod(a.shape[n + len(rows) :])
    y = matmul(
        a.reshape(*a.shape[:n], prod(heights), depth),
        b.reshape(*b.shape[:n], prod(widths), depth).move(-1, -2),
    )
    return y.reshape(*y.shape[:n], *heights, *widths), batch + rows + columns


@op("Einsum")
@wide
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = []
    for x, labels in zip(inputs, left.split(","), strict=True):
        spelled = labels.replace("...", _BROADCAST[: max(x.rank - len(labels) + 3, 0)][::-1])
        if len(spelled) != x.rank:
            raise OperandError(f"{labels!r} does not suit {x}")
        terms.append((x, spelled))
    used = "".join(labels for _, labels in terms)
    right = (
        right
        if arrow
        else "..." + "".join(sorted(x for x in used if used.count(x) == 1 and x.isascii()))
    )
    output = right.replace("...", "".join(x for x in _BROADCAST[::-1] if x in used))
    result, *others = terms
    while others:
        other = others.pop(0)
        result = _contracted(result, other, output + "".join(labels for _, labels in others))
    return _ordered(_summed(result, output), output)


@op("Det")
@wide
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, a column at a time for all matrices."""
    *batch, size, width = x.shape
    if size != width:
        raise OperandError(f"{x} is not square")
    rest, result = x.reshape(prod(batch), size, size), full((prod(batch), 1, 1), 1, x.dtype)
    for n in range(int(size), 0, -1):
        best = position_of("max", abs(rest.narrow(2, 0, 1)), axis=1).cast(dtypes.INT32)
        rows = iota(n).unsqueeze(1)
        swapped = where(eq(rows, 0), best, where(eq(rows, best), 0, rows))
        rest = take_along(rest, swapped.expand(*rest.shape), 1, clamped=True)
        top, below = rest.narrow(1, 0, 1), rest.narrow(1, 1, n - 1)
        pivot = top.narrow(2, 0, 1)
        result = result * where(eq(best, 0), pivot, -pivot)
        factors = below.narrow(2, 0, 1) / where(eq(pivot, 0), 1, pivot)
        rest = below.narrow(2, 1, n - 1) - factors * top.narrow(2, 1, n - 1)
    return result.reshape(*batch)
