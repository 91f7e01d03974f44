"""`Builder` collects the steps of a stage, and stores expressions in buffers when needed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from pyweb.ir import dtypes
from pyweb.ir.dims import Shape, Size, prod
from pyweb.ir.dtypes import DType
from pyweb.ir.primitives import Primitive
from pyweb.ir.tensor import Tensor
from pyweb.kernels.core.expr import Declined, Expr, Operand, Storage
from pyweb.kernels.core.layout import Layout, varies
from pyweb.kernels.core.step import MAX_INPUTS, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.weights import Weights
from pyweb.kernels.pointwise import Pointwise
from pyweb.kernels.transpose import transposing_step

_MOST_PARTS = 96  # the most expression nodes in one dispatch


@dataclasses.dataclass(frozen=True, eq=False)
class Fused(Primitive):
    """A primitive that the compiler made from several. `absorbed` has the others' origins."""

    absorbed: tuple[int | None, ...]


def origins_of(tensor: Tensor) -> frozenset[int]:
    absorbed = tensor.op.absorbed if isinstance(tensor.op, Fused) else ()
    return frozenset(origin for origin in (tensor.origin, *absorbed) if origin is not None)


def result_of(tensor: Tensor, storage: Storage, order: Sequence[int] | None = None) -> Operand:
    """Returns a kernel's output as the operand for `tensor`, with its axes nested in `order`."""
    return Operand.of(storage, tensor.shape, Layout.dense(tensor.shape, order)).cast(tensor.dtype)


def step_for(
    kernel: Kernel,
    tensor: Tensor,
    *,
    shape: Shape,
    operands: Mapping[str, Operand],
    order: Sequence[int] | None = None,
    dtype: DType | None = None,
) -> Step:
    """Returns a step that computes a tensor, or part of its work.

    Kernels yield whole words, of the tensor's kind unless a `dtype` is given. Narrowing them is
    elementwise work like any other.
    """
    dtype = dtype or tensor.dtype
    if dtype.bits < 32:
        dtype = {"float": dtypes.FLOAT32, "int": dtypes.INT32}.get(dtype.kind, dtypes.UINT32)
    return Step(
        kernel=kernel,
        shape=shape,
        order=tuple(range(len(shape)) if order is None else order),
        operands=operands,
        epilogue=Expr("result", dtype),
        output=Storage(dtype, prod(shape), is_result=True),
        origins=origins_of(tensor).union(*(x.origins for x in operands.values())),
    )


class Builder:
    """Collects steps.

    A lowering gets its inputs from `operand`, arranges them, and calls `launch`.
    """

    def __init__(self, target: Target, operand: Callable[[Tensor], Operand]) -> None:
        self.target = target
        self.operand = operand
        self.weights = Weights()
        self.steps: list[Step] = []
        self.channels_last: dict[Tensor, Operand] = {}  # images that have been transposed

    def buffer_of(self, tensor: Tensor) -> Operand:
        """Returns a tensor as a view of one buffer.

        A float32 tensor that only widens a float16 one stays float16 in that buffer, since a kernel
        widens what it reads anyway. The operand's type tells how it is stored.
        """
        return self.direct(self.operand(tensor).unwidened)

    def stored(self, x: Operand) -> Operand:
        """Stores `x`, and returns it in its own type.

        At most a widening cast is left to compute.
        """
        return self.direct(x.unwidened).cast(x.expr.dtype)

    def inlined(self, tensor: Tensor, *, passes: int) -> Operand:
        """Returns a tensor as an expression, which a kernel evaluates `passes` times in its loops.

        It is stored first if that is cheaper, or if it has a loop of its own.
        """
        x = self.operand(tensor)
        is_costly = x.follows_a_kernel or any(part.picks for part in x.expr.parts)
        return self.direct(x) if x.expr.has_loop or (passes > 1 and is_costly) else x

    def direct(self, x: Operand) -> Operand:
        """Returns `x` as a view of one buffer. What is broadcast along an axis is stored once."""
        if x.is_direct:
            return x
        core = x
        for axis in range(len(x.shape)):
            if not any(varies(part.layout.axes[axis]) for part in x.expr.parts if part.layout):
                core = core.narrow(axis, 0, 1)
        return self.dense(core, core.natural_order).expand(x.shape)

    def dense(
        self,
        x: Operand,
        order: Sequence[int] | None = None,
        *,
        copy_weights: bool = False,
        pointwise: bool = False,
    ) -> Operand:
        """Returns `x` stored contiguously, its axes nested in `order`.

        With `copy_weights`, a weight is copied, not shared. With `pointwise`, no kernel for
        transposing is used.
        """
        order = range(len(x.shape)) if order is None else order
        flat, layout = x.group(order), Layout.dense(x.shape, order)
        storage = flat.expr.storage
        is_stored = flat.is_direct and flat.expr.layout and flat.expr.layout.is_dense
        if storage and is_stored and not (copy_weights and storage.is_weight):
            return dataclasses.replace(Operand.of(storage, x.shape, layout), origins=x.origins)
        storage = Storage(x.expr.dtype, flat.shape[0])
        step = (None if pointwise else transposing_step(flat, storage)) or Step(
            kernel=Pointwise(),
            shape=flat.shape,
            order=(0,),
            epilogue=flat.expr,
            output=storage,
            origins=x.origins,
        )
        self.steps.append(step)
        return Operand.of(storage, x.shape, layout)

    def viewed(self, x: Operand, view: Callable[[Operand], Operand]) -> Operand:
        """Returns `view(x)`, from a dense copy if the layouts of `x` cannot express it."""
        try:
            return view(x)
        except Declined:
            return view(self.dense(x))

    def narrowed(
        self, x: Operand, axis: int, start: Size, *, count: Size, step: int = 1
    ) -> Operand:
        return self.viewed(x, lambda x: x.narrow(axis, start, count, step=step))

    def fitted(self, operands: Sequence[Operand]) -> list[Operand]:
        """Stores the largest of the operands until one dispatch can compute them together."""
        operands = list(operands)
        while True:
            parts = {part for x in operands for part in x.expr.parts}
            buffers = {part.storage for part in parts if part.storage}
            fused = [i for i, x in enumerate(operands) if not x.is_direct]
            if not fused or (len(buffers) <= MAX_INPUTS and len(parts) <= _MOST_PARTS):
                return operands
            largest = max(fused, key=lambda i: len(operands[i].expr.parts))
            operands[largest] = self.direct(operands[largest])

    def launch(
        self,
        kernel: Kernel,
        tensor: Tensor,
        *,
        shape: Shape,
        operands: Mapping[str, Operand],
        order: Sequence[int] | None = None,
        dtype: DType | None = None,
    ) -> Storage:
        """Adds a step that computes a tensor, or part of its work, and returns its output."""
        return self.add(
            step_for(kernel, tensor, shape=shape, operands=operands, order=order, dtype=dtype)
        )

    def add(self, step: Step) -> Storage:
        self.steps.append(step)
        return step.output
