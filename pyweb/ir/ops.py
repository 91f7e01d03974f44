"""A function for each primitive, which checks shapes and types and builds its tensor."""

from collections.abc import Iterable, Sequence

from pyweb.errors import InputError
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, ceil_div, fits, prod, same
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import (
    OperandError,
    Tensor,
    TensorLike,
    apply,
    as_tensor,
    broadcast,
    common_dtype,
    make,
    replaced,
    stretched,
)


def full(shape: Shape, value: TensorLike, dtype: DType) -> Tensor:
    return as_tensor(value, dtype).reshape().expand(*shape)


def iota(size: Size, live: bool = False) -> Tensor:
    """Returns 0, 1, 2 and so on as int32. With `live`, it is never folded into a weight."""
    return make(p.Iota(live), (), (size,), dtypes.INT32)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Returns a vector shaped to lie along one axis of a tensor of this rank."""
    return vector.reshape(vector.size, *[1] * (rank - axis - 1))


def where(condition: Tensor, a: TensorLike, b: TensorLike) -> Tensor:
    return apply("where", condition, a, b)


def clip(x: Tensor, low: TensorLike, high: TensorLike) -> Tensor:
    return apply("min", apply("max", x, low), high)


def widened(x: Tensor) -> Tensor:
    """Returns a narrow float as float32, for intermediates that must not overflow or round."""
    return x.cast(dtypes.FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def stored(x: Tensor, resident: bool = False) -> Tensor:
    """Returns `x` computed once, into memory. See `primitives.Store`."""
    return make(p.Store(resident), [x], x.shape, x.dtype)


def is_quantized_table(x: Tensor) -> bool:
    """Returns whether `x` is the transpose [N, K] of a quantized matrix."""
    return isinstance(x.op, p.Permute) and isinstance(x.inputs[0].op, p.Dequantize)


def _as_packed(x: Tensor) -> Tensor:
    """Returns a quantized table, or its transpose, without the `Store` that would dequantize it."""
    table = x.inputs[0] if isinstance(x.op, p.Permute) and x.rank == 2 else x
    if isinstance(table.op, p.Store) and is_quantized_table(table.inputs[0]):
        table = table.inputs[0]
        return table.inputs[0] if isinstance(x.op, p.Permute) else table
    return table.inputs[0] if table is not x and is_quantized_table(table) else x


def together(*tensors: Tensor) -> list[Tensor]:
    """Returns the tensors with a dependency that computes them all when any one is needed."""
    each = list(map(stored, tensors))
    return [make(p.Store(), [x, *each], x.shape, x.dtype) for x in each]


def eq(a: TensorLike, b: TensorLike) -> Tensor:
    return apply("eq", a, b)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def repeated(x: Tensor, axis: int, times: Size) -> Tensor:
    """Repeats each entry of an axis several times in a row."""
    axis = x.axis(axis)
    spread = x.unsqueeze(axis + 1)
    spread = spread.expand(*replaced(spread.shape, axis + 1, times))
    return spread.reshape(*replaced(x.shape, axis, x.shape[axis] * times))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    dtype = common_dtype(*parts)
    # Exporters stand in for a missing part with an empty vector, whatever the rank.
    parts = [part for part in parts if not part.is_empty] or parts
    first = parts[0]
    axis = first.axis(axis)
    total: Size = 0
    for part in parts:
        if part.rank != first.rank or replaced(part.shape, axis, 0) != replaced(
            first.shape, axis, 0
        ):
            raise OperandError(f"{first} and {part} cannot be joined along axis {axis}")
        total += part.shape[axis]
    if len(parts) == 1:
        return first
    return make(p.Concat(axis), parts, replaced(first.shape, axis, total), dtype)


def pad(
    x: Tensor, axis: int, before: Size, after: Size, value: TensorLike, *, always: bool = False
) -> Tensor:
    """Pads an axis. Unless it does so `always`, a symbolic amount of 0 is a case, with no work."""
    if same(before, 0) and same(after, 0):
        return x

    def padding(count: Size) -> Tensor:
        if (not always and fits(count, 0)) or count < 0:
            return full(replaced(x.shape, axis, count), value, x.dtype)
        return _padding(x, axis, count, value)

    return concat([padding(before), x, padding(after)], axis)


def in_blocks(x: Tensor, block: int, value: TensorLike) -> Tensor:
    """Returns [..., n] as [..., ⌈n / block⌉, block], with `value` after the end."""
    *leading, length = x.shape
    count, axis = ceil_div(length, block), len(leading)
    whole = concat([x, _padding(x, axis, count * block - length, value)], axis)
    return whole.reshape(*leading, count, block)


def _padding(x: Tensor, axis: int, count: Size, value: TensorLike) -> Tensor:
    """Returns what to join to `x`. It may be empty in some runs, since it is never stored."""
    shape = replaced(x.shape, axis, count)
    if x.is_empty or isinstance(count, int):
        return full(shape, value, x.dtype)
    return Tensor(p.Expand(), [full((), value, x.dtype)], shape, x.dtype)


def updated(past: Tensor, rows: Tensor, starts: Tensor, length: Size) -> Tensor:
    """Returns a cache [B, H, T, D], padded with zeros to `length`, with rows written into it.

    `starts` is int32 [B] or [], and says where along the third axis the rows go.
    """
    if rows.rank != 4 or past.rank != 4 or replaced(past.shape, 2, 0) != replaced(rows.shape, 2, 0):
        raise OperandError(f"the rows {rows} do not suit the cache {past}")
    dtype, cache = common_dtype(past, rows), pad(past, 2, 0, length - past.shape[2], value=0)
    if rows.is_empty:
        return cache
    return make(p.Update(), [cache, rows, starts.reshape(starts.size)], cache.shape, dtype)


def gather(data: Tensor, *indices: Tensor, clamped: bool = False) -> Tensor:
    """Returns `data[i, j, ...]`. See `primitives.Gather`."""
    if len(indices) > data.rank:
        raise OperandError(f"{len(indices)} indices cannot address {data}")
    if any(index.dtype not in (dtypes.INT32, dtypes.INT64) for index in indices):
        raise OperandError(f"the indices are {indices[0]}, not int32 or int64")
    picked = broadcast(*(index.shape for index in indices))
    if len(indices) == 1 and not indices[0].is_constant and isinstance(data.op, p.Store):
        data = _as_packed(data)
    inputs = [data, *(index.expand(*picked) for index in indices)]
    shape = picked + data.shape[len(indices) :]
    if data.is_empty and prod(shape) != 0:
        raise InputError(f"nothing can be picked from {data}")
    return make(p.Gather(clamped), inputs, shape, data.dtype)


def take(data: Tensor, index: Tensor, axis: int, clamped: bool = False) -> Tensor:
    """Picks entries of one axis, as `numpy.take` does."""
    picked = gather(data.move(axis, 0), index, clamped=clamped)
    n = index.rank
    return picked.permute(*range(n, n + axis), *range(n), *range(n + axis, picked.rank))


def take_along(data: Tensor, index: Tensor, axis: int, clamped: bool = False) -> Tensor:
    """Picks one element for each of `index`, as `numpy.take_along_axis` does."""
    live = not (data.is_constant and index.is_constant)
    indices = [along(iota(size, live), i, data.rank) for i, size in enumerate(index.shape)]
    indices[axis] = index
    if not clamped:
        return gather(data, *indices)
    return gather(data, *(x.cast(dtypes.INT32) for x in indices), clamped=True)


def _axes(x: Tensor, axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted({x.axis(axis) for axis in axes}))


def _floats(*tensors: Tensor) -> DType:
    if not common_dtype(*tensors).is_float:
        raise OperandError(f"{tensors[0]} is not of a floating-point type")
    return tensors[0].dtype


def identity_of(function: str, dtype: DType) -> float:
    """Returns the value that a reduction starts from."""
    low, high = dtype.extremes
    return {"add": 0, "mul": 1, "max": low, "min": high}[function]


def reduce(function: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Reduces axes by "add", "mul", "min" or "max". They are kept, with size 1."""
    if x.dtype is dtypes.BOOL:
        return reduce(function, x.cast(dtypes.UINT8), axes).cast(dtypes.BOOL)
    axes = tuple(axis for axis in _axes(x, axes) if not same(x.shape[axis], 1))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if x.is_empty:
        return full(shape, identity_of(function, x.dtype), x.dtype)
    return make(p.Reduce(function, axes), [x], shape, x.dtype) if axes else x


def mean(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = _axes(x, axes)
    return (reduce("add", widened(x), axes) / prod(x.shape[i] for i in axes)).cast(x.dtype)


def normalize(x: Tensor, axes: Iterable[int], epsilon: float, centre: bool = True) -> Tensor:
    return make(p.Normalize(_axes(x, axes), epsilon, centre), [x], x.shape, _floats(x))


def softmax(x: Tensor, axes: Iterable[int], log: bool = False) -> Tensor:
    return make(p.Softmax(_axes(x, axes), log), [x], x.shape, _floats(x))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies as `numpy.matmul` does."""
    dtype = common_dtype(a, b)
    if a.rank == 0 or b.rank == 0 or a.shape[-1] != b.shape[max(b.rank - 2, 0)]:
        raise OperandError(f"{a} cannot be multiplied by {b}")
    if b.rank == 1:
        product = matmul(a, b.reshape(*b.shape, 1))
        return product.reshape(*product.shape[:-1])
    if a.rank == 1:
        product = matmul(a.reshape(1, *a.shape), b)
        return product.reshape(*product.shape[:-2], product.shape[-1])
    a, b = stretched([a, b], spared=2)
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if a.is_empty or b.is_empty:
        return full(shape, 0, dtype)
    if isinstance(b.op, p.Permute) and not a.is_constant:
        b = _as_packed(b)
    return make(p.MatMul(), [a, b], shape, dtype)


def expert_matmul(x: Tensor, matrices: Tensor, chosen: Tensor, *, experts: int) -> Tensor:
    """Multiplies rows [..., K] by the matrices `chosen` [...]. See `primitives.ExpertMatMul`."""
    depth, columns = matrices.shape[0], matrices.shape[1] // experts
    if x.shape[-1] != depth or not matrices.is_constant:
        raise OperandError(f"{x} cannot be multiplied by the experts {matrices}")
    leading = broadcast(x.shape[:-1], chosen.shape)
    rows = x.expand(*leading, depth).reshape(prod(leading), depth)
    choices = chosen.cast(dtypes.INT32).expand(*leading).reshape(prod(leading))
    inputs, dtype = [rows, _as_packed(matrices), choices], _floats(x, matrices)
    return make(p.ExpertMatMul(), inputs, (prod(leading), columns), dtype).reshape(
        *leading, columns
    )


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, op: p.Attention) -> Tensor:
    """Applies attention to operands that have at least two axes each, and are not empty."""
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise OperandError(f"queries {q}, keys {k} and values {v} do not match")
    batch = broadcast(*(x.shape[:-2] for x in (q, k, v, bias)))
    return make(op, [q, k, v, bias], (*batch, q.shape[-2], v.shape[-1]), _floats(q, k))


def _positions(x: Tensor, window: p.Window, *, fewest: int) -> Shape:
    positions = window.positions(x.shape[2:])
    if any(count < fewest for count in positions):
        raise OperandError(f"{x} is smaller than a window of {list(window.spans)}")
    return positions


def conv(x: Tensor, w: Tensor, window: p.Window, groups: int) -> Tensor:
    if groups < 1 or x.shape[1] != w.shape[1] * groups or w.shape[0] % groups != 0:
        raise OperandError(f"{x} does not suit weights {w} in {groups} groups")
    shape = (x.shape[0], w.shape[0], *_positions(x, window, fewest=1))
    if x.is_empty:
        return full(shape, 0, x.dtype)
    return make(p.Conv(window, groups), [x, w], shape, common_dtype(x, w))


def pool(function: str, x: Tensor, window: p.Window) -> Tensor:
    shape = (*x.shape[:2], *_positions(x, window, fewest=0))
    if x.is_empty:
        return full(shape, identity_of(function, x.dtype), x.dtype)
    return make(p.Pool(window, function), [x], shape, _floats(x))
