"""`Tensor` is a lazy, immutable application of a primitive to other tensors.

Tensors are built through `make`, which folds on the host what is already known: small constants,
and arithmetic on shapes. A large constant stays an unevaluated graph over the model's bytes, so a
transposed or folded weight exists in host memory only while it is uploaded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from pyweb.errors import OutOfMemoryError
from pyweb.ir import dims, dtypes, scalars
from pyweb.ir import primitives as p
from pyweb.ir.dims import Dim, Shape, Size, prod, same, same_shape
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.float_sizes import whole_numbers
from pyweb.ir.origins import current_origin
from pyweb.ir.origins import set_origin as set_origin
from pyweb.ir.stretching import stretched_shapes

TensorLike: TypeAlias = "Tensor | Dim | float"

SMALL = 64  # the most elements of a tensor that is folded at once, such as a shape
MAX_RANK = 32
MAX_FOLDED = 2**33  # bytes of a constant that the host computes, or computes with

_EXTREMES = {"min": np.frompyfunc(dims.minimum, 2, 1), "max": np.frompyfunc(dims.maximum, 2, 1)}


class OperandError(ValueError):
    """Shapes or types that do not go together. The tracer adds the node."""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Tensor:
    """A node of a function's graph. `origin` is an index into the function's origins."""

    op: p.Primitive
    inputs: Sequence[Tensor]
    shape: Shape
    dtype: DType
    origin: int | None = field(default_factory=current_origin)
    is_constant: bool = field(init=False)

    def __post_init__(self) -> None:
        is_constant = (
            self.op.is_foldable
            and all(x.is_constant for x in self.inputs)
            and dims.is_static((*self.shape, *self.op.sizes))
        )
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "is_constant", is_constant)

    def __repr__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    def __bool__(self) -> bool:
        raise OperandError("a tensor has no value yet, so Python cannot branch on it. Use Where")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return prod(self.shape)

    @property
    def input_number(self) -> int:
        """The number of a tensor that is an input."""
        assert isinstance(self.op, p.Input)
        return self.op.number

    @property
    def is_empty(self) -> bool:
        return any(same(size, 0) for size in self.shape)

    def axis(self, axis: int, extra: int = 0) -> int:
        """Returns an axis counted from the front, in a shape with `extra` more axes."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise OperandError(f"axis {axis} does not exist in {self}")
        return axis % rank

    def reshape(self, *shape: Size) -> Tensor:
        if same_shape(shape, self.shape):
            return self
        if prod(shape) != self.size:
            raise OperandError(f"{self} cannot be reshaped to {list(shape)}")
        source = self.inputs[0] if isinstance(self.op, p.Reshape) else self
        if same_shape(shape, source.shape):
            return source
        return make(p.Reshape(), [source], shape, self.dtype)

    def permute(self, *order: int) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise OperandError(f"{list(order)} is no order of the axes of {self}")
        if list(order) == sorted(order):
            return self
        return make(p.Permute(order), [self], tuple(self.shape[i] for i in order), self.dtype)

    def move(self, source: int, target: int) -> Tensor:
        """Moves one axis, keeping the order of the others."""
        order = list(range(self.rank))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.permute(*order)

    def expand(self, *shape: Size) -> Tensor:
        shape = broadcast(self.shape, shape)
        if same_shape(shape, self.shape):
            return self
        return make(p.Expand(), [self], shape, self.dtype)

    def narrow(self, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
        """Returns `count` elements of one axis. The caller keeps them within it."""
        if same(start, 0) and same(count, self.shape[axis]):
            return self
        starts = tuple(start if i == axis else 0 for i in range(self.rank))
        steps = tuple(step if i == axis else 1 for i in range(self.rank))
        return make(p.Slice(starts, steps), [self], replaced(self.shape, axis, count), self.dtype)

    def cast(self, dtype: DType) -> Tensor:
        if dtype is self.dtype:
            return self
        return make(p.Elementwise("cast"), [self], self.shape, dtype)

    def bitcast(self, dtype: DType) -> Tensor:
        if (dtype.packed or dtype.bits) != (self.dtype.packed or self.dtype.bits):
            raise OperandError(f"{self.dtype} and {dtype} differ in width")
        return make(p.Elementwise("bitcast"), [self], self.shape, dtype)

    def unsqueeze(self, axis: int) -> Tensor:
        axis = self.axis(axis, 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def entry(self, axis: int, index: Size) -> Tensor:
        """Returns the slice at one index of an axis, without that axis."""
        axis = self.axis(axis)
        return self.narrow(axis, index, 1).reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def flip(self, axis: int) -> Tensor:
        axis = self.axis(axis)
        starts = replaced((0,) * self.rank, axis, self.shape[axis] - 1)
        steps = tuple(-1 if i == axis else 1 for i in range(self.rank))
        return make(p.Slice(starts, steps), [self], self.shape, self.dtype)

    def __add__(self, other: TensorLike) -> Tensor:
        return apply("add", self, other)

    def __sub__(self, other: TensorLike) -> Tensor:
        return apply("sub", self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return apply("sub", other, self)

    def __mul__(self, other: TensorLike) -> Tensor:
        return apply("mul", self, other)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return apply("div", self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return apply("div", other, self)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __lt__(self, other: TensorLike) -> Tensor:
        return apply("lt", self, other)

    def __le__(self, other: TensorLike) -> Tensor:
        return apply("le", self, other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return apply("lt", other, self)

    def __ge__(self, other: TensorLike) -> Tensor:
        return apply("le", other, self)

    def __and__(self, other: TensorLike) -> Tensor:
        return apply("and", self, other)

    def __or__(self, other: TensorLike) -> Tensor:
        return apply("or", self, other)

    def __mod__(self, other: TensorLike) -> Tensor:
        return apply("mod", self, other)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    __radd__ = __add__
    __rmul__ = __mul__


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    """Returns the shape with another size along one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def constant(array: Array | p.LazyArray, name: str | None = None) -> Tensor:
    op = p.Deferred(array, name) if isinstance(array, p.LazyArray) else p.Constant(array, name)
    return Tensor(op, (), array.shape, dtypes.of(array.dtype))


def sizes(values: Sequence[Size] | Array, dtype: DType = dtypes.INT64) -> Tensor:
    """Returns a tensor whose elements are sizes. It is a constant if all of them are static."""
    array = np.array(values, dtype=object)
    if dims.is_static(array.flat):
        return constant(array.astype(np.int64).astype(dtype.numpy))
    return Tensor(p.Sizes(array), (), array.shape, dtype)


def as_tensor(value: TensorLike, dtype: DType) -> Tensor:
    """Returns a number or a size as a scalar of `dtype`. A tensor is returned as it is."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Dim):
        integer = dtypes.INT64 if dtype.bits == 64 else dtypes.INT32
        return sizes([value], integer).reshape().cast(dtype)
    with np.errstate(over="ignore"):
        return constant(dtype.encode(value) if dtype.is_foreign else np.array(value, dtype.numpy))


def make(op: p.Primitive, inputs: Sequence[Tensor], shape: Shape, dtype: DType) -> Tensor:
    """Applies a primitive. A small result is computed at once if its inputs are known."""
    if any(size < 0 for size in shape):
        raise OperandError(f"the result would have the shape {list(shape)}")
    shape = tuple(0 if size == 0 else size for size in shape)
    tensor = Tensor(op, inputs, shape, dtype)
    _check_size(tensor)
    if tensor.is_empty:
        if dims.is_static(shape):
            return constant(np.zeros(tuple(map(int, shape)), dtype.numpy))
        return Tensor(p.Expand(), [constant(np.zeros((), dtype.numpy))], shape, dtype)
    if dims.is_static((*shape, *op.sizes)) and math.prod(map(int, shape)) <= SMALL:
        if not tensor.is_constant and (whole := _floats_as_sizes(tensor)) is not None:
            return whole
        if not tensor.is_constant and not any(isinstance(x.op, p.Sizes) for x in inputs):
            return tensor
        if isinstance(op, p.Custom):
            return tensor
        if all(isinstance(x.op, p.Constant) for x in inputs):
            return constant(compute(tensor, [compute(x, []) for x in inputs]))
        if all(isinstance(x.op, p.Constant | p.Sizes) for x in inputs):
            return _on_sizes(tensor)
    return tensor


def _check_size(tensor: Tensor) -> None:
    """Refuses an axis that kernels cannot count in 32 bits, and a constant too large to fold.

    A broadcast takes no memory, so no allocation would fail in time to catch either.
    """
    op, lengths = tensor.op, tensor.shape
    if isinstance(op, p.Reduce | p.Normalize | p.Softmax):
        lengths += (prod(tensor.inputs[0].shape[axis] for axis in op.axes),)
    for length in lengths:
        if dims.value(length) <= dims.MAX_SIZE:
            dims.check(dims.MAX_SIZE - length, "nonnegative")
        elif length > dims.MAX_SIZE:  # true, but the comparison guards the refusal
            raise OutOfMemoryError(
                f"an axis or a row has {dims.value(length):,} elements,"
                f" but the limit is {dims.MAX_SIZE:,}"
            )
    if tensor.is_constant and not isinstance(op, p.Expand | p.Permute | p.Slice):
        for x in (tensor, *tensor.inputs):
            if (size := dims.value(x.size) * x.dtype.numpy.itemsize) > MAX_FOLDED:
                raise OutOfMemoryError(
                    f"a constant of {x} would take {size:,} bytes, but the limit is {MAX_FOLDED:,}"
                )


def _on_sizes(tensor: Tensor) -> Tensor:
    """Computes a tensor from arrays of sizes, if its primitive can do that symbolically."""
    op, inputs, dtype = tensor.op, tensor.inputs, tensor.dtype
    if dtype not in (dtypes.INT64, dtypes.INT32, dtypes.BOOL):
        return tensor
    if any(x.dtype.is_foreign for x in inputs):
        return tensor
    held = [x.op.array.astype(object) for x in inputs if isinstance(x.op, p.Constant | p.Sizes)]
    function = op.function if isinstance(op, p.Elementwise) else None
    shape = tuple(map(int, tensor.shape))
    if isinstance(op, p.Gather):
        result = op.evaluate(shape, held[0], *(compute(x, []) for x in inputs[1:]))
    elif function in _EXTREMES:
        result = _EXTREMES[function](*held)
    elif isinstance(op, p.Reduce) and op.function in _EXTREMES:
        result = held[0]
        for axis in op.axes:
            result = _EXTREMES[op.function].reduce(result, axis, keepdims=True)
    elif isinstance(op, p.View | p.Concat | p.Reduce) or function in (*scalars.SYMBOLIC, "cast"):
        result = op.evaluate(shape, *held)
    else:
        return tensor
    if dtype is dtypes.BOOL:
        return constant(np.asarray(result).astype(bool))
    return sizes(np.frompyfunc(lambda size: _wrapped(size, dtype), 1, 1)(result), dtype)


def _floats_as_sizes(tensor: Tensor) -> Tensor | None:
    """Returns a cast to integers as sizes, if the floats were computed from sizes."""
    is_cast = isinstance(tensor.op, p.Elementwise) and tensor.op.function == "cast"
    if is_cast and tensor.dtype in (dtypes.INT32, dtypes.INT64) and tensor.inputs[0].dtype.is_float:
        numbers = whole_numbers(tensor.inputs[0], truncate=True)
        return (
            None
            if numbers is None
            else _on_sizes(Tensor(tensor.op, [sizes(numbers)], tensor.shape, tensor.dtype))
        )
    return None


def _wrapped(size: Size, dtype: DType) -> Size:
    """Wraps a size around as an integer of `dtype` would. Sizes themselves never overflow."""
    half = 1 << (dtype.bits - 1)
    return size if -half <= size < half else (size + half) % (2 * half) - half


def compute(tensor: Tensor, inputs: Sequence[Array]) -> Array:
    """Computes one primitive in NumPy. Symbolic sizes are fixed at their traced values."""
    op, shape = tensor.op, tuple(map(int, tensor.shape))
    if isinstance(op, p.Elementwise) and op.function == "bitcast":
        return np.asarray(inputs[0]).view(tensor.dtype.numpy)
    if isinstance(op, p.Constant | p.View | p.Concat | p.Gather | p.Store | p.Update):
        return np.asarray(op.evaluate(shape, *inputs), tensor.dtype.numpy)
    with np.errstate(all="ignore"):
        values = [x.dtype.decode(array) for x, array in zip(tensor.inputs, inputs, strict=True)]
        return tensor.dtype.encode(op.evaluate(shape, *values))


def broadcast(*shapes: Shape) -> Shape:
    """Returns the shape that NumPy's broadcasting gives."""
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            held = result[axis]
            if same(size, 1) or same(held, size):
                continue
            # Equality is tested first, so that equal dynamic axes need no separate plan when they
            # are 1.
            if same(held, 1):
                result[axis] = size
            elif held == size:
                result[axis] = size if isinstance(size, int) else held
            elif held == 1:
                result[axis] = size
            elif size != 1:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise OperandError(f"the shapes {listed} do not broadcast")
    return tuple(result)


def stretched(operands: Sequence[Tensor], *, spared: int = 0) -> list[Tensor]:
    """Returns operands that are about to broadcast, but for their last `spared` axes.

    See `ir.stretching`.
    """
    heads = [x.shape[: x.rank - spared] for x in operands]
    return [
        x if same_shape(old, new) else make(p.Stretch(), [x], new + x.shape[len(new) :], x.dtype)
        for x, old, new in zip(operands, heads, stretched_shapes(heads), strict=True)
    ]


def common_dtype(*tensors: Tensor) -> DType:
    if any(tensor.dtype is not tensors[0].dtype for tensor in tensors):
        raise OperandError(f"{' and '.join(map(str, tensors))} differ in type")
    return tensors[0].dtype


def apply(function: str, *operands: TensorLike) -> Tensor:
    """Applies a scalar function to operands of one type. "where" takes a condition first."""
    first = 1 if function == "where" else 0
    dtype = common_dtype(*(x for x in operands[first:] if isinstance(x, Tensor)))
    if not scalars.accepts(function, dtype):
        raise OperandError(f"{function} is not defined for {dtype}")
    inputs = [as_tensor(x, dtype) for x in operands]
    if first and inputs[0].dtype is not dtypes.BOOL:
        raise OperandError(f"the condition is {inputs[0]}, not bool")
    inputs = stretched(inputs)
    shape = broadcast(*(x.shape for x in inputs))
    result = dtypes.BOOL if function in scalars.PREDICATES else dtype
    return make(p.Elementwise(function), inputs, shape, result)
