"""Einstein summation, as a chain of batched matrix products.

The operands are contracted two at a time, from left to right. Each pair is transposed and reshaped
to [batch, rows, inner] and [batch, inner, columns], so that the MatMul kernels do the work.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pyweb.ir.dims import prod
from pyweb.ir.ops import gather, iota, matmul, reduce
from pyweb.ir.tensor import OperandError, Tensor

_ELLIPSIS_LABELS = "".join(map(chr, range(0x100, 0x140)))  # for its axes, from the last backwards


class _Term(NamedTuple):
    tensor: Tensor
    labels: str  # a character for each axis


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """Returns what NumPy's `einsum` does."""
    terms, output = _parse(equation, operands)
    result, *others = terms
    while others:
        other = others.pop(0)
        result = _contract(result, other, needed=output + "".join(x.labels for x in others))
    return _transpose(_sum_out(result, needed=output), output)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], str]:
    """Returns the labelled operands and the output's labels, with each ellipsis spelled out."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = []
    for x, written in zip(operands, left.split(","), strict=True):
        unnamed = max(x.rank - len(written) + len("..."), 0)
        labels = written.replace("...", _ELLIPSIS_LABELS[:unnamed][::-1])
        if len(labels) != x.rank:
            raise OperandError(f"{written!r} does not suit {x}")
        terms.append(_Term(x, labels))
    used = "".join(term.labels for term in terms)
    if not arrow:
        right = "..." + "".join(sorted(x for x in used if used.count(x) == 1 and x.isascii()))
    return terms, right.replace("...", "".join(x for x in _ELLIPSIS_LABELS[::-1] if x in used))


def _transpose(term: _Term, labels: str) -> Tensor:
    return term.tensor.permute(*map(term.labels.index, labels))


def _sum_out(term: _Term, needed: Collection[str]) -> _Term:
    """Takes the diagonal of each repeated label, and sums over the labels that are not needed."""
    x, labels = term
    for label in dict.fromkeys(labels):
        if (count := labels.count(label)) > 1:
            axes = sorted(range(x.rank), key=lambda axis: labels[axis] != label)
            x = gather(x.permute(*axes), *[iota(x.shape[axes[0]])] * count)
            labels = label + labels.replace(label, "")
    kept = "".join(label for label in labels if label in needed)
    x = reduce("add", x, [axis for axis, label in enumerate(labels) if label not in kept])
    return _Term(x.reshape(*(x.shape[labels.index(label)] for label in kept)), kept)


def _contract(first: _Term, second: _Term, needed: Collection[str]) -> _Term:
    """Multiplies two terms, and sums over the labels that are not needed."""
    first = _sum_out(first, {*needed, *second.labels})
    second = _sum_out(second, {*needed, *first.labels})
    shared = [label for label in first.labels if label in second.labels]
    batch = "".join(label for label in shared if label in needed)
    inner = "".join(label for label in shared if label not in needed)
    rows = "".join(label for label in first.labels if label not in shared)
    columns = "".join(label for label in second.labels if label not in shared)

    a = _transpose(first, batch + rows + inner)
    b = _transpose(second, batch + columns + inner)
    n, a_inner, b_inner = len(batch), len(batch + rows), len(batch + columns)
    heights, widths = a.shape[n:a_inner], b.shape[n:b_inner]
    a, b = a.expand(*b.shape[b_inner:]), b.expand(*a.shape[a_inner:])  # inner axes may broadcast
    depth = prod(a.shape[a_inner:])
    y = matmul(
        a.reshape(*a.shape[:n], prod(heights), depth),
        b.reshape(*b.shape[:n], prod(widths), depth).move(-1, -2),
    )
    return _Term(y.reshape(*y.shape[:n], *heights, *widths), batch + rows + columns)
