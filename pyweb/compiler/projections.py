"""Saves dispatches around products with weights. Each rule rewrites tensors in place."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Sequence

from pyweb.ir import dims
from pyweb.ir import functions as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import prod, same
from pyweb.ir.tensor import Tensor, become, walk
from pyweb.kernels.products import FEW_ROWS


def simplify(outputs: Sequence[Tensor], skip: Container[Tensor], most_bytes: int) -> None:
    readers: dict[Tensor, list[Tensor | None]] = defaultdict(list, {x: [None] for x in outputs})
    products: dict[Tensor, list[Tensor]] = defaultdict(list)
    order = walk(outputs, lambda x: x.is_constant, skip)
    for x in order:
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
    for x in order:
        _gate(x, skip)


def _kind(matrix: Tensor) -> object:
    if isinstance(matrix.op, p.Dequantize):
        return matrix.op.bits, matrix.op.block, *(x.dtype for x in matrix.inputs)
    return None


def _merged(
    products: list[Tensor], readers: dict[Tensor, list[Tensor | None]], most_bytes: int
) -> Tensor | None:
    """Queries, keys and values become one product, with one bias."""
    a, first = products[0].inputs
    matrices = [x.inputs[1] for x in products]
    size = sum(dims.value(x.size) for x in matrices) * first.dtype.bits // 8
    kinds = set(map(_kind, matrices))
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
    while _is("cast", x, skip):
        if not x.inputs[0].dtype.is_float or min(x.dtype.bits, x.inputs[0].dtype.bits) < 16:
            break
        x = x.inputs[0]
    return x


def _is(function: str, x: Tensor, skip: Container[Tensor]) -> bool:
    return x not in skip and isinstance(x.op, p.Elementwise) and x.op.function == function


def _factors(x: Tensor, skip: Container[Tensor]) -> list[tuple[Tensor, ...]]:
    """In both orders, if it is a product of two."""
    return [x.inputs, x.inputs[::-1]] if _is("mul", x, skip) else []


def _take_in_norm(product: Tensor, skip: Container[Tensor]) -> None:
    """With few rows, the kernel can apply an RMS norm to them as it reads them."""
    scaled = _uncast(product.inputs[0], skip)
    for unit, gain in _factors(scaled, skip):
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


def _gate(x: Tensor, skip: Container[Tensor]) -> None:
    """Swish(gate) × up is one kernel, where both products have taken in the same norm."""
    for swish, up in _factors(x, skip):
        for gate, sigmoid in _factors(swish, skip):
            if not (_is("sigmoid", sigmoid, skip) and sigmoid.inputs[0] is gate):
                continue
            if not all(isinstance(y.op, p.MatMul) and len(y.inputs) == 3 for y in (gate, up)):
                continue
            (a, first, gain), (b, second, other) = gate.inputs, up.inputs
            assert isinstance(gate.op, p.MatMul)
            assert isinstance(up.op, p.MatMul)
            alike = (_kind(first), first.shape, gate.op.epsilon) == (
                _kind(second),
                second.shape,
                up.op.epsilon,
            )
            has_zeros = isinstance(first.op, p.Dequantize) and len(first.inputs) > 2
            if a is b and gain is other and alike and not has_zeros:  # zeros are too many bindings
                merged = (*gate.op.merged, *(y.origin for y in (gate, up, sigmoid, swish)))
                x.op = dataclasses.replace(gate.op, merged=merged)
                x.inputs = a, first, gain, second
                return
