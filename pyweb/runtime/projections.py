"""Saves dispatches around products with weights. Each rule rewrites tensors in place."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Sequence

from pyweb.kernels.products import FEW_ROWS
from pyweb.tensor import dims
from pyweb.tensor import functions as f
from pyweb.tensor import primitives as p
from pyweb.tensor.dims import prod, same
from pyweb.tensor.lazy import Tensor, become, walk


def simplify(outputs: Sequence[Tensor], skip: Container[Tensor], most_bytes: int) -> None:
    readers: dict[Tensor, list[Tensor | None]] = defaultdict(list, {x: [None] for x in outputs})
    products: dict[Tensor, list[Tensor]] = defaultdict(list)
    for x in walk(outputs, lambda x: x.is_constant, skip):
        for source in x.inputs:
            readers[source].append(x)
        if isinstance(x.op, p.MatMul) and not x.is_constant and x.dtype.is_float:
            a, weights = x.inputs
            products[a] += [x] if weights.is_constant and weights.rank == 2 else []
    for siblings in products.values():
        if len(siblings) == 3 and (merged := _merged(siblings, readers, most_bytes)):
            siblings = [merged]
        for product in siblings:
            _take_in_norm(product, skip)


def _merged(
    products: list[Tensor], readers: dict[Tensor, list[Tensor | None]], most_bytes: int
) -> Tensor | None:
    """Queries, keys and values become one product, with one bias."""
    a, first = products[0].inputs
    matrices = [x.inputs[1] for x in products]
    size = sum(dims.value(x.size) for x in matrices) * first.dtype.bits // 8
    kinds = {
        (x.op.bits, x.op.block, *(y.dtype for y in x.inputs))
        if isinstance(x.op, p.Dequantize)
        else None
        for x in matrices
    }
    if len(kinds) > 1 or 2 * size > most_bytes or any(x.shape[1] % 4 for x in matrices):
        return None
    weights = f.concat(matrices, 1)
    if isinstance(first.op, p.Dequantize):
        parts = [f.concat(x, 1) for x in zip(*(x.inputs for x in matrices), strict=True)]
        weights = Tensor(first.op, parts, weights.shape, weights.dtype)
    biased = [_biased(x, readers[x]) for x in products]
    op = p.MatMul(merged=tuple(x.origin for x in (*products, *(y for y, _ in biased))))
    result = whole = Tensor(op, [a, weights], (*a.shape[:-1], weights.shape[1]), a.dtype)
    whole.origin = products[0].origin
    if any(y is not x for x, (y, _) in zip(products, biased, strict=True)):
        result = whole + f.concat([bias for _, bias in biased], 0)
    start: dims.Size = 0
    for y, bias in biased:
        become(y, result.narrow(a.rank - 1, start, bias.size))
        start += bias.size
    return whole


def _biased(product: Tensor, readers: list[Tensor | None]) -> tuple[Tensor, Tensor]:
    """The product with its bias, and that bias."""
    columns, (y, *others) = product.shape[-1], readers
    if y and not others and isinstance(y.op, p.Elementwise) and y.op.function == "add":
        for bias in y.inputs:
            if bias.is_constant and bias.rank == 1 and same(bias.size, columns):
                return y, bias
    return product, f.full((columns,), 0, product.dtype)


def _uncast(x: Tensor, skip: Container[Tensor]) -> Tensor:
    while x not in skip and isinstance(x.op, p.Elementwise) and x.op.function == "cast":
        if not x.inputs[0].dtype.is_float or min(x.dtype.bits, x.inputs[0].dtype.bits) < 16:
            break
        x = x.inputs[0]
    return x


def _take_in_norm(product: Tensor, skip: Container[Tensor]) -> None:
    """With few rows, the kernel can apply an RMS norm to them as it reads them."""
    scaled = _uncast(product.inputs[0], skip)
    if scaled in skip or not (isinstance(scaled.op, p.Elementwise) and scaled.op.function == "mul"):
        return
    for unit, gain in (scaled.inputs, scaled.inputs[::-1]):
        unit = _uncast(unit, skip)
        if (
            unit not in skip
            and isinstance(unit.op, p.Normalize)
            and not unit.op.centre
            and unit.op.axes == (unit.rank - 1,)
            and gain.is_constant
            and gain.rank == 1
            and same(gain.size, unit.shape[-1])
            and dims.divides(4, gain.size)
            and prod(unit.shape[:-1]) <= FEW_ROWS
        ):
            assert isinstance(product.op, p.MatMul)
            merged = (*product.op.merged, unit.origin, scaled.origin)
            product.op = dataclasses.replace(product.op, epsilon=unit.op.epsilon, merged=merged)
            product.inputs = _uncast(unit.inputs[0], skip), product.inputs[1], gain
