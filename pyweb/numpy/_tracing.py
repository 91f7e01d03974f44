"""The trace in progress, and conversions between arrays or numbers and its tensors."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyweb._waiting import block
from pyweb.api.device import Device
from pyweb.ir import dtypes
from pyweb.ir.dims import Dim
from pyweb.ir.dtypes import DType
from pyweb.ir.function import Origin
from pyweb.ir.origins import set_origin
from pyweb.ir.tensor import Tensor, as_tensor, constant
from pyweb.numpy._array import Array, ArrayLike
from pyweb.numpy._dtypes import element_type, promoted_type, with_number
from pyweb.numpy._errors import ArrayOverflowError, ArrayTypeError
from pyweb.numpy._trees import map_leaves

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(eq=False)
class Trace:
    """One run of Python on traced arrays. With `origins`, each operation is added to them."""

    device: Device | None = None
    origins: list[Origin] | None = None
    _captured: dict[int, tuple[object, Tensor]] = field(default_factory=dict)

    def array(self, tensor: Tensor, *, is_number: bool = False) -> Array:
        return Array._of(tensor, self.device, trace=self, is_number=is_number)

    def constant_of(self, x: Array) -> Tensor:
        """Returns an array that is no argument of the traced function, as a constant."""
        if id(x._value) not in self._captured:
            self._captured[id(x._value)] = x._value, constant(block(x._read()))
        return self._captured[id(x._value)][1]

    def describe(self, x: Tensor) -> str:
        """Returns the operation that a tensor is part of, for a message."""
        if not self.origins or x.origin is None:
            return "an operation"
        return " at ".join(self.origins[x.origin].nodes[-1])

    @contextlib.contextmanager
    def naming(self, operation: str) -> Iterator[None]:
        """Makes an operation and its caller's line the origin of the block's tensors."""
        origins = self.origins
        if origins is None:
            yield
            return
        origins.append(Origin(((operation, _callers_line()),)))
        self.origins = None  # the operations that this one is made of are no nodes of their own
        try:
            with set_origin(len(origins) - 1):
                yield
        finally:
            self.origins = origins


_TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _TRACE.get


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = _TRACE.set(trace)
    try:
        yield trace
    finally:
        _TRACE.reset(token)


def _callers_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def escaped() -> ArrayTypeError:
    return ArrayTypeError(
        "a traced array is used outside the function that it was traced in. Return it from there."
    )


def number_kind(x: object) -> type | None:
    """Returns `bool`, `int` or `float` for an operand that has a kind but no type of its own."""
    if isinstance(x, bool):
        return bool
    if isinstance(x, int | Dim | np.integer):
        return int
    return float if isinstance(x, float) or (isinstance(x, Array) and x._is_number) else None


def held(x: dtypes.Array | np.generic) -> dtypes.Array:
    """Returns one of NumPy's arrays in the type that pyweb holds it in. It may share memory."""
    if isinstance(x, np.ma.MaskedArray):
        raise ArrayTypeError("a masked array would lose its mask. Pass x.filled(value).")
    dtype, array = element_type(x.dtype), np.asarray(x)
    return array.view(dtype.numpy) if dtype.is_foreign else array.astype(dtype.numpy, copy=False)


def tensor_of(x: ArrayLike, dtype: DType | None = None) -> Tensor:
    """Returns an operand as a tensor of the current trace, and converts it to `dtype` if given."""
    trace = current_trace()
    if isinstance(x, Array):
        if not trace or (isinstance(x._value, Tensor) and x._trace is not trace):
            raise escaped()
        if x._is_number and dtype is dtypes.FLOAT64 and x._type is not dtype:
            raise ArrayTypeError(
                "a float argument came in as float32, and is now needed as float64. Pass it as"
                " np.array(value), or name it in jit's static_argnames."
            )
        x = x._value if isinstance(x._value, Tensor) else trace.constant_of(x)
    elif kind := number_kind(x):
        return _number(x, kind, dtype or with_number(None, kind))
    elif isinstance(x, np.ndarray | np.generic):
        x = constant(np.array(held(x)))
    if not isinstance(x, Tensor):
        raise ArrayTypeError(f"a {type(x).__name__} is no array. Convert it with xp.asarray.")
    return x.cast(dtype) if dtype else x


def fits(number: Any, dtype: DType) -> bool:
    low, high = dtype.extremes
    return not dtype.is_integer or bool(low <= number <= high)


def _number(x: Any, kind: type, dtype: DType) -> Tensor:
    x = x if isinstance(x, Dim) else kind(x)
    if not fits(x, dtype):
        raise ArrayOverflowError(f"{x} does not fit {dtype}.")
    return as_tensor(x, dtype)


def common_type(*operands: ArrayLike) -> DType:
    """Returns the type that operands are promoted to."""
    kinds = list(map(number_kind, operands))
    types = [_type_of(x) for x, kind in zip(operands, kinds, strict=True) if not kind]
    dtype = functools.reduce(promoted_type, types) if types else None
    for kind in filter(None, kinds):
        dtype = with_number(dtype, kind)
    if not types and any(isinstance(x, Array) and x._type is dtypes.FLOAT64 for x in operands):
        return dtypes.FLOAT64
    if dtype is None:
        raise ArrayTypeError("at least one array is needed.")
    return dtype


def _type_of(x: ArrayLike) -> DType:
    if isinstance(x, np.ndarray | np.generic | Tensor):
        return element_type(x.dtype)
    return x._type if isinstance(x, Array) else tensor_of(x).dtype


def promoted(*operands: ArrayLike) -> list[Tensor]:
    dtype = common_type(*operands)
    return [tensor_of(x, dtype) for x in operands]


def floats(*operands: ArrayLike) -> list[Tensor]:
    """Returns operands in their common type, or in float32 if that is no float."""
    dtype = with_number(common_type(*operands), float)
    return [tensor_of(x, dtype) for x in operands]


def to_arrays(tree: Any) -> Any:
    """Returns nested tensors as arrays of the current trace. All else stays as it is."""
    trace = current_trace()
    assert trace
    return map_leaves(lambda x: trace.array(x) if isinstance(x, Tensor) else x, tree)


def to_tensors(tree: Any) -> Any:
    """Reverses `to_arrays`."""
    return map_leaves(lambda x: tensor_of(x) if isinstance(x, Array) else x, tree)


def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function on arrays into one on tensors, for a producer of graphs to trace."""

    @functools.wraps(function)
    def traced(*inputs: Any, **attributes: Any) -> Any:
        with tracing(current_trace() or Trace()):
            return to_tensors(function(*to_arrays(inputs), **attributes))

    return traced
