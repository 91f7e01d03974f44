"""The list of steps being built, and the ways to turn an expression into a buffer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from pyweb.ir import dims, dtypes
from pyweb.ir.dims import Shape, Size, divides, prod, same
from pyweb.ir.dtypes import DType
from pyweb.kernels.expr import Declined, Expr, Operand, Storage
from pyweb.kernels.layout import Layout, varies
from pyweb.kernels.step import MAX_INPUTS, Step

_SMALLEST_TILE = 4  # a transpose of a shorter axis is left to the pointwise kernel


def cast(x: Operand, dtype: DType) -> Operand:
    if x.expr.dtype is dtype:
        return x
    return dataclasses.replace(x, expr=Expr("cast", dtype, (x.expr,)))


def _leading(x: Operand) -> Expr | None:
    """The load that matters most: the one that is broadcast least."""
    loads = [part for part in x.expr.parts if part.storage]

    def weight(load: Expr) -> tuple[int, bool]:
        return len(_strides(load)), bool(load.storage and load.storage.is_result)

    return max(loads, key=weight, default=None)


def _strides(load: Expr) -> dict[int, int]:
    """For each axis along which a load moves, about how far. An index is taken to count up."""
    moves = []
    for pick, index in zip(load.picks, load.args, strict=True):
        for layout in (part.layout for part in index.parts if part.layout):
            moves += [(axis, pick.modes) for axis, own in enumerate(layout.axes) if varies(own)]
    moves += enumerate(load.layout.axes if load.layout else ())
    return {
        axis: max(map(abs, dims.bounds(modes[-1].stride))) for axis, modes in moves if varies(modes)
    }


def natural_order(x: Operand) -> list[int]:
    """The nesting of the axes in which the operand is read front to back."""
    order = list(range(len(x.shape)))
    if load := _leading(x):
        strides = _strides(load)
        moving = sorted(strides)
        for place, axis in zip(moving, sorted(moving, key=lambda a: -strides[a]), strict=True):
            order[place] = axis
    return order


class Steps:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def direct(self, x: Operand) -> Operand:
        """As a view of one buffer. What is only broadcast along an axis is stored once."""
        if x.is_direct:
            return x
        core = x
        for axis in range(len(x.shape)):
            if not any(varies(part.layout.axes[axis]) for part in x.expr.parts if part.layout):
                core = core.narrow(axis, 0, 1)
        return self.dense(core, natural_order(core)).expand(x.shape)

    def dense(self, x: Operand, order: Sequence[int] | None = None, own: bool = False) -> Operand:
        """As the start of a buffer, with the axes nested in `order`. Its `own` is no weight."""
        order = range(len(x.shape)) if order is None else order
        flat = x.group(order)
        storage, layout = flat.expr.storage, flat.expr.layout
        if not (flat.is_direct and storage and layout and layout.is_dense) or (
            own and storage.weight
        ):
            storage = Storage(x.expr.dtype, flat.shape[0])
            step = _transpose(flat, storage)
            self.steps.append(
                step or Step("pointwise", flat.shape, (0,), flat.expr, storage, x.nodes)
            )
            return Operand.of(storage, x.shape, Layout.dense(x.shape, order))
        return dataclasses.replace(
            Operand.of(storage, x.shape, Layout.dense(x.shape, order)), nodes=x.nodes
        )

    def viewed(self, x: Operand, view: Callable[[Operand], Operand]) -> Operand:
        try:
            return view(x)
        except Declined:
            return view(self.dense(x))

    def narrowed(self, x: Operand, axis: int, start: Size, count: Size, step: int = 1) -> Operand:
        return self.viewed(x, lambda x: x.narrow(axis, start, count, step))

    def fitted(self, operands: Sequence[Operand], most_parts: int = 96) -> list[Operand]:
        """Store the largest of the operands until one dispatch can compute them together."""
        operands = list(operands)
        while True:
            parts = {part for x in operands for part in x.expr.parts}
            buffers = {part.storage for part in parts if part.storage}
            fused = [i for i, x in enumerate(operands) if not x.is_direct]
            if not fused or (len(buffers) <= MAX_INPUTS and len(parts) <= most_parts):
                return operands
            largest = max(fused, key=lambda i: len(operands[i].expr.parts))
            operands[largest] = self.direct(operands[largest])

    def launch(
        self,
        kernel: str,
        shape: Shape,
        dtype: DType,
        operands: dict[str, Operand],
        node: frozenset[int],
        order: Sequence[int] | None = None,
        **attributes: Any,
    ) -> Storage:
        """Kernels yield whole words. Narrowing them is elementwise work like any other."""
        if dtype.bits < 32:
            dtype = {"float": dtypes.FLOAT32, "int": dtypes.INT32}.get(dtype.kind, dtypes.UINT32)
        output = Storage(dtype, prod(shape), is_result=True)
        nodes = node.union(*(x.nodes for x in operands.values()))
        nesting = tuple(range(len(shape)) if order is None else order)
        result = Expr("result", dtype)
        self.steps.append(Step(kernel, shape, nesting, result, output, nodes, operands, attributes))
        return output


def _transpose(flat: Operand, output: Storage) -> Step | None:
    """A tiled copy, if the axis that is contiguous in the source is not so in the output."""
    load = _leading(flat)
    modes = load.layout.modes if load and load.layout and not load.picks else ()
    place = next((i for i, mode in enumerate(modes[:-1]) if same(mode.stride, 1)), None)
    if place is None or same(modes[-1].stride, 0):
        return None
    sizes = [mode.size for mode in modes]
    shape = (prod(sizes[:place]), sizes[place], prod(sizes[place + 1 :]))
    if any(isinstance(size, int) and size < _SMALLEST_TILE for size in shape[1:]):
        return None
    if output.dtype.bits < 32 and not divides(4, shape[2]):
        return None
    try:
        x = flat.reshape(shape).permute((0, 2, 1))
    except Declined:
        return None
    result = Expr("result", output.dtype)
    return Step("transpose", shape, (0, 1, 2), result, output, flat.nodes, {"x": x})
