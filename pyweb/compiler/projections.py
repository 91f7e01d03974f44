"""Saves dispatches around products with constant weights.

- Products of one input become one product, with one bias: queries, keys and values, for instance.
- For a few rows, a product also applies the RMS norm before it.
- Then Swish(gate) × up is one kernel too. For more rows the gate is the epilogue of the second
  product, which merging would lose, so those two are never merged.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyweb.ir import dims
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, prod, same
from pyweb.ir.float16 import as_stored
from pyweb.ir.tensor import Tensor, set_origin
from pyweb.ir.traversal import is_constant, replace, standing_for, walk
from pyweb.kernels.matmul import FEW_ROWS, Projection

# A wider product fills a GPU by itself, and its weights may be an embedding table's too.
_WIDEST_MERGED = 16384

Readers = Mapping[Tensor, list[Tensor | None]]  # None stands for the function's caller


class _Norm(NamedTuple):
    """An RMS norm of `x`, multiplied by `gain`."""

    x: Tensor
    gain: Tensor
    epsilon: float
    origins: tuple[int | None, ...]


class _Gated(NamedTuple):
    """Swish(`gate`) × `up`, for two products of one input."""

    gate: Tensor
    up: Tensor
    origins: tuple[int | None, ...]


def fuse_projections(roots: Sequence[Tensor], max_binding: int) -> list[Tensor]:
    order = walk(roots, stop=is_constant)
    readers: Readers = defaultdict(list, {x: [None] for x in roots})
    for x in order:
        for source in x.inputs:
            readers[source].append(x)
    gated = {x: found for x in order if not x.is_constant and (found := _as_gated(x))}
    apart = {product for x in gated.values() for product in (x.gate, x.up)}
    siblings: dict[Hashable, list[Tensor]] = defaultdict(list)
    for x in filter(_is_projection, order):
        rows, weights = x.inputs
        columns = int(weights.shape[1])
        can_merge = x not in apart and columns % 4 == 0 and columns <= _WIDEST_MERGED
        siblings[(rows, _kind(weights)) if can_merge else x].append(x)

    replacements: dict[Tensor, Tensor] = {}
    for products in siblings.values():
        for group in _within_one_binding(products, max_binding):
            if len(group) > 1:
                replacements |= _merged(group, readers)
            elif norm := _as_norm(group[0].inputs[0]):
                replacements[group[0]] = _projection(group[0], group[0].inputs[1], norm=norm)
    for x, (gate, up, origins) in gated.items():
        weights = gate.inputs[1]
        has_zeros = isinstance(weights.op, p.Dequantize) and len(weights.inputs) > 2
        # With zero points the two matrices would take too many bindings.
        if not has_zeros and (norm := _as_norm(gate.inputs[0])):
            op = Projection((*origins, *norm.origins), norm.epsilon)
            inputs = [norm.x, weights, norm.gain, up.inputs[1]]
            replacements[x] = Tensor(op, inputs, x.shape, x.dtype, origin=x.origin)
    return replace(roots, replacements)


def _is_projection(x: Tensor) -> bool:
    if x.is_constant or not isinstance(x.op, p.MatMul) or not x.dtype.is_float:
        return False
    return x.inputs[1].is_constant and x.inputs[1].rank == 2


def _kind(weights: Tensor) -> Hashable:
    """Returns how a matrix is stored: its type, or how it is quantized."""
    if isinstance(weights.op, p.Dequantize):
        return *vars(weights.op).values(), *(as_stored(x).dtype for x in weights.inputs)
    return as_stored(weights).dtype


def _within_one_binding(products: list[Tensor], limit: int) -> Iterator[list[Tensor]]:
    """Yields groups of products whose weights, and whose results, fit a binding together."""
    rows, first = products[0].inputs
    bytes_a_column = int(first.shape[0]) * first.dtype.bits // 8
    group, columns = products[:1], int(first.shape[1])
    for product in products[1:]:
        width = int(product.shape[-1])
        columns += width
        result_bytes = prod(rows.shape[:-1]) * columns * 4
        if 2 * columns * bytes_a_column > limit or not at_most_for_speed(result_bytes, limit):
            yield group
            group, columns = [], width
        group.append(product)
    yield group


def _projection(
    product: Tensor, weights: Tensor, *, norm: _Norm | None, absorbed: Sequence[int | None] = ()
) -> Tensor:
    """Returns a `Projection` of a product's rows by `weights`, which applies `norm` if given."""
    shape = (*product.shape[:-1], weights.shape[1])
    if norm is None:
        op, inputs = Projection(tuple(absorbed)), [product.inputs[0], weights]
    else:
        op, inputs = (
            Projection((*absorbed, *norm.origins), norm.epsilon),
            [norm.x, weights, norm.gain],
        )
    return Tensor(op, inputs, shape, product.dtype, origin=product.origin)


def _merged(products: list[Tensor], readers: Readers) -> dict[Tensor, Tensor]:
    """Merges products into one wide product, and maps each to its slice of the columns.

    Where a bias is added to a product, the sum is mapped instead.
    """
    first, matrices = products[0], [x.inputs[1] for x in products]
    weights = f.concat(matrices, 1)
    if isinstance(matrices[0].op, p.Dequantize):
        parts = [f.concat(x, 1) for x in zip(*(x.inputs for x in matrices), strict=True)]
        weights = Tensor(matrices[0].op, parts, weights.shape, weights.dtype)
    biases = dict(_with_bias(x, readers[x]) for x in products)
    absorbed = [x.origin for x in (*products, *biases)]
    whole = _projection(first, weights, norm=_as_norm(first.inputs[0]), absorbed=absorbed)
    replacements = {}
    start: Size = 0
    with set_origin(first.origin):
        if list(biases) != products:
            # Storing makes the sum the product's epilogue. Otherwise each reader would add its own
            # part.
            whole = f.stored(whole + f.concat(list(biases.values()), 0))
        for x, bias in biases.items():
            replacements[x] = standing_for(x, whole.narrow(whole.rank - 1, start, bias.size))
            start += bias.size
    return replacements


def _with_bias(product: Tensor, readers: list[Tensor | None]) -> tuple[Tensor, Tensor]:
    """Returns a product's sum with its bias, and that bias; or else the product, and zeros."""
    columns, (reader, *others) = product.shape[-1], readers
    if reader is not None and not others and _applies("add", reader):
        for bias in reader.inputs:
            if bias.is_constant and bias.rank == 1 and same(bias.size, columns):
                return reader, bias
    return product, f.full((columns,), 0, product.dtype)


def _applies(function: str, x: Tensor) -> bool:
    return isinstance(x.op, p.Elementwise) and x.op.function == function


def _factors(x: Tensor) -> list[Sequence[Tensor]]:
    """Returns the two factors of an elementwise product, in both orders."""
    return [x.inputs, x.inputs[::-1]] if _applies("mul", x) else []


def _before_casts(x: Tensor) -> Tensor:
    """Returns what a value was before it was cast between floats of 16 bits or more."""
    while _applies("cast", x) and x.inputs[0].dtype.is_float:
        if min(x.dtype.bits, x.inputs[0].dtype.bits) < 16:
            break
        x = x.inputs[0]
    return x


def _as_norm(rows: Tensor) -> _Norm | None:
    """Recognises an RMS norm of so few rows that the kernel can apply it as it reads them."""
    scaled = _before_casts(rows)
    for factor, gain in _factors(scaled):
        unit = _before_casts(factor)
        if (
            isinstance(unit.op, p.Normalize)
            and not unit.op.centre
            and unit.op.axes == (unit.rank - 1,)
            and gain.is_constant
            and gain.rank == 1
            and same(gain.size, unit.shape[-1])
            and dims.divides(4, gain.size)
            and at_most_for_speed(prod(unit.shape[:-1]), FEW_ROWS)
        ):
            origins = unit.origin, scaled.origin
            return _Norm(unit.inputs[0], gain, float(unit.op.epsilon), origins)
    return None


def _as_gated(x: Tensor) -> _Gated | None:
    for swish, up in _factors(x):
        for gate, sigmoid in _factors(swish):
            is_swish = _applies("sigmoid", sigmoid) and sigmoid.inputs[0] is gate
            if is_swish and _is_projection(gate) and _is_projection(up):
                (rows, first), (other_rows, second) = gate.inputs, up.inputs
                if rows is other_rows and (_kind(first), first.shape) == (
                    _kind(second),
                    second.shape,
                ):
                    return _Gated(gate, up, tuple(y.origin for y in (gate, up, sigmoid, swish)))
    return None
