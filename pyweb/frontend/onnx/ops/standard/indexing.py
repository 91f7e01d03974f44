"""Operators that pick elements by index."""

from pyweb.frontend.onnx.ops.registry import op
from pyweb.ir import primitives as p
from pyweb.ir.ops import along, gather, iota, take, take_along
from pyweb.ir.tensor import OperandError, Tensor, replaced


@op("Gather")
def gather_(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = data.axis(axis)
    size = data.shape[axis]
    if isinstance(indices.op, p.Constant) and indices.size == 1 and indices.dtype.is_integer:
        index = int(indices.op.array.item())
        if -size <= index < size:  # one known entry is a view
            entry = data.narrow(axis, index + size if index < 0 else index, 1)
            return entry.reshape(*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    return take(data, indices, axis)


@op("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = data.axis(axis)
    limits = replaced(data.shape, axis, indices.shape[axis])
    if indices.rank != data.rank or any(a > b for a, b in zip(indices.shape, limits, strict=True)):
        raise OperandError(f"the indices {indices} do not suit {data}")
    return take_along(data, indices, axis)


@op("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    *picked, depth = indices.shape
    batches = [along(iota(picked[i]), i, len(picked)) for i in range(batch_dims)]
    columns = [indices.narrow(len(picked), i, 1).reshape(*picked) for i in range(depth)]
    return gather(data, *batches, *columns)
