"""Pushes a slice down a graph, so that only the wanted range of each tensor is computed."""

from collections.abc import Callable, Hashable

from pyweb.ir import dims
from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, prod, same
from pyweb.ir.ops import concat
from pyweb.ir.tensor import Tensor, make, replaced, set_origin


class Slicer:
    """Slices tensors, if possible without computing in full any for which `is_avoided` holds."""

    def __init__(self, is_avoided: Callable[[Tensor], bool]) -> None:
        self._is_avoided = is_avoided
        self._made: dict[Hashable, Tensor] = {}

    def __call__(self, x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
        """Returns `x.narrow(axis, start, count)`."""
        if not self._is_avoided(x) or same(count, x.shape[axis]):
            return x.narrow(axis, start, count)
        return self.pushed_down(x, axis, start, count)

    def pushed_down(self, x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
        """Returns the same slice, computed from slices of the tensor's inputs where possible."""
        key = x, axis, dims.key(start), dims.key(count)
        if key not in self._made:
            with set_origin(x.origin):
                part = self._from_inputs(x, axis, start, count)
                if part is None:
                    part = x.narrow(axis, start, count)
            self._made[key] = part
        return self._made[key]

    def _from_inputs(self, x: Tensor, axis: int, start: Size, count: Size) -> Tensor | None:
        op, shape, back = x.op, replaced(x.shape, axis, count), axis - x.rank

        def cut(*axes: int | None) -> Tensor:
            """Slices each input along the axis given for it, unless it is broadcast there."""
            inputs = [
                y
                if at is None or at < -y.rank or same(y.shape[at], 1)
                else self(y, at % y.rank, start, count)
                for y, at in zip(x.inputs, axes, strict=False)
            ]
            return make(op, inputs, shape, x.dtype)

        match op:
            case p.Elementwise() | p.Expand() | p.Store():
                return cut(*[back] * len(x.inputs))
            case p.Permute():
                return cut(op.order[axis])
            case p.Reshape():
                return self._reshaped(x, axis, start, count)
            case p.Slice() if op.steps[axis] == 1:
                source = self(x.inputs[0], axis, op.starts[axis] + start, count)
                view = p.Slice(replaced(op.starts, axis, 0), op.steps)
                return make(view, [source], shape, x.dtype)
            case p.Concat():
                if op.axis == axis:
                    return self._concatenated(x, start, count)
                return cut(*[axis] * len(x.inputs))
            case p.Gather():
                data, *indices = x.inputs
                if axis < indices[0].rank:
                    return cut(None, *[axis] * len(indices))
                return cut(back % data.rank, *[None] * len(indices))
            case p.Reduce() | p.Normalize() | p.Softmax() if axis not in op.axes:
                return cut(axis)
            case p.MatMul():
                return cut(None if back == -1 else back, None if back == -2 else back)
        return None

    def _reshaped(self, x: Tensor, axis: int, start: Size, count: Size) -> Tensor | None:
        """Slices a reshape, if the range is also a range of one axis of its input."""
        (source,) = x.inputs
        for source_axis, size in enumerate(source.shape):
            if same(prod(source.shape[:source_axis]), prod(x.shape[:axis])) and not same(size, 1):
                first, length = (dims.exact_div(n * size, x.shape[axis]) for n in (start, count))
                if first is not None and length is not None:
                    part = self(source, source_axis, first, length)
                    return part.reshape(*replaced(x.shape, axis, count))
        return None

    def _concatenated(self, x: Tensor, start: Size, count: Size) -> Tensor:
        assert isinstance(x.op, p.Concat)
        axis, parts = x.op.axis, []
        for part in x.inputs:
            first, end = max(start, 0), min(start + count, part.shape[axis])
            if first < end:
                parts.append(self(part, axis, first, end - first))
            start -= part.shape[axis]
        return concat(parts, axis)
