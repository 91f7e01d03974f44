"""`Array`: the public array. Its methods and operators call the namespace's functions."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Generator, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

import pyweb.numpy as xp
from pyweb._waiting import block
from pyweb.api.device import Device
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import Tensor
from pyweb.numpy._dtypes import DTypeLike, numpy_type
from pyweb.numpy._errors import ArrayTypeError, ArrayValueError

if TYPE_CHECKING:
    from pyweb.numpy._indexing import At

ArrayLike = Any  # an `Array`, one of NumPy's, or a number

_DLPACK_CPU = 1
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_NO_VALUE = (
    "{} is traced, so it has no value yet. Use xp.where or op.Where in place of `if`, and read the"
    " value after the jitted function has returned it. If it is a number that the function is"
    " called with, name it in jit's static_argnames."
)


def _method(name: str) -> Callable[..., Array]:
    """Returns a method that calls a function of the namespace. NumPy's own pass it `out=None`."""

    def method(self: Array, *args: Any, out: None = None, **kwargs: Any) -> Array:
        if out is not None:
            raise ArrayTypeError("arrays are immutable, so there is no `out`. Use the result.")
        result: Array = getattr(xp, name)(self, *args, **kwargs)
        return result

    method.__doc__ = f"Returns `pyweb.numpy.{name}` of the array."
    return method


def _operator(name: str, *, reflected: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Any:
        if isinstance(other, list | tuple):
            other = xp.asarray(other, device=self._home)
        elif not isinstance(other, Array | np.ndarray | np.generic | int | float | dims.Dim):
            return NotImplemented
        return getattr(xp, name)(*((other, self) if reflected else (self, other)))

    return method


def _operators(name: str) -> tuple[Callable[[Array, Any], Array], Callable[[Array, Any], Array]]:
    return _operator(name), _operator(name, reflected=True)


def _as_tuple(given: tuple[Any, ...]) -> Any:
    """Returns what was passed either as one sequence or as several arguments."""
    return given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given


class Array:
    """An immutable array. `pyweb.numpy.asarray` makes one, and `numpy.asarray` or `await` reads it.

    It lies on the GPU, unless it is float64. Within `pyweb.jit` it is traced: it has a type and a
    shape, whose sizes may be symbolic, but no value.
    """

    __slots__ = ("__weakref__", "_device", "_is_number", "_is_view", "_trace", "_type", "_value")
    __array_priority__ = 100  # so that NumPy's operators leave the work to this class's
    __hash__ = None  # type: ignore[assignment]

    _value: DeviceArray | dtypes.Array | Tensor
    _type: DType
    _device: Device | None
    _trace: object  # the trace that its tensor belongs to
    _is_number: bool  # whether it stands for a Python float, which adopts the type of an array
    _is_view: bool  # whether NumPy would have let it share memory with another array

    def __init__(self) -> None:
        raise ArrayTypeError("use pyweb.numpy.asarray to make an array.")

    @staticmethod
    def _of(
        value: DeviceArray | dtypes.Array | Tensor,
        device: Device | None,
        *,
        trace: object = None,
        is_number: bool = False,
    ) -> Array:
        made = object.__new__(Array)
        made._value, made._device, made._trace = value, device, trace
        made._type = value.dtype if isinstance(value, Tensor) else dtypes.of(value.dtype)
        made._is_number, made._is_view = is_number, False
        return made

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> Any:
        return dims.prod(self._value.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self._type)

    @property
    def itemsize(self) -> int:
        return self._type.numpy.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> Device | str:
        """The array's device. It is "cpu" for float64, which libraries would otherwise round."""
        return "cpu" if self._type is dtypes.FLOAT64 else self._home

    @property
    def _home(self) -> Device | str:
        """The device on which results of other types than float64 lie."""
        return self._device or "cpu"

    @property
    def T(self) -> Array:
        return xp.transpose(self)

    @property
    def mT(self) -> Array:
        return xp.matrix_transpose(self)

    @property
    def at(self) -> At:
        """`x.at[index].set(values)` returns a changed copy. So do add, multiply, min and max."""
        return xp._indexing.At(self)

    # Reading.

    @property
    def _pyweb_feed(self) -> DeviceArray | dtypes.Array:
        """The values' storage. Sessions find it by this name, without importing the class."""
        if isinstance(self._value, Tensor):
            raise ArrayTypeError(_NO_VALUE.format(f"this {self._value}"))
        return self._value

    async def _read(self) -> dtypes.Array:
        value = self._pyweb_feed
        return await transfer.download(value) if isinstance(value, DeviceArray) else value.copy()

    def _read_now(self) -> dtypes.Array:
        on_gpu = isinstance(self._value, DeviceArray)
        return block(self._read(), instead="await array", on_gpu=on_gpu)

    def __await__(self) -> Generator[Any, None, dtypes.Array]:
        return (yield from self._read().__await__()).view(self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> dtypes.Array:
        if copy is False:
            raise ArrayValueError("reading an array always copies it.")
        return np.asarray(self._read_now().view(self.dtype), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """Shares a copy on the CPU, as other libraries lack WebGPU."""
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def item(self, *index: Any) -> Any:
        return self._type.decode(self._read_now()).item(*index)

    def tolist(self) -> Any:
        return self._type.decode(self._read_now()).tolist()

    def __bool__(self) -> bool:
        return bool(self._type.decode(self._read_now()))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self._read_now())

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec) if spec else str(self)

    def __str__(self) -> str:
        return repr(self) if isinstance(self._value, Tensor) else str(np.asarray(self))

    def __repr__(self) -> str:
        if isinstance(self._value, Tensor):
            return f"<traced {self._value}>"
        values = self._type.decode(self._read_now())
        listed = np.array2string(values, separator=", ", prefix="Array(")
        return f"Array({listed}, dtype={self._type})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the values. The copy lies on the default device."""
        return xp.asarray, (np.asarray(self),)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in _VERSIONS:
            raise ArrayValueError(f"pyweb has no version {api_version!r} of the array API.")
        return xp

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Array:
        return xp.asarray(self, device=device)

    # Elements.

    def __len__(self) -> int:
        if not self.shape:
            raise ArrayTypeError("an array without axes has no length.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        return xp._indexing.get_item(self, key)

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        """Raises, unless SCIPY_ARRAY_API=1 has turned on SciPy's and scikit-learn's dispatch.

        Those libraries fill their own arrays by assignment. This object then stands for the changed
        copy, and no other array changes. A view is still refused, as its base would miss the write.
        """
        if os.environ.get("SCIPY_ARRAY_API") != "1" or self._is_view:
            raise ArrayTypeError("arrays are immutable. Use x = x.at[index].set(values).")
        changed = self.at[key].set(values)
        if changed._trace is not self._trace:
            raise ArrayTypeError("a traced function cannot assign to an array from outside it.")
        self._value = changed._value

    # NumPy's methods.

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        return xp.astype(self, dtype, copy=copy)

    def copy(self) -> Array:
        return xp.asarray(self, copy=True)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        if order != "C":
            raise ArrayValueError(f'order is {order!r}, but only "C" is supported.')
        return xp.reshape(self, _as_tuple(shape))

    def transpose(self, *axes: Any) -> Array:
        return xp.transpose(self, None if not axes or axes[0] is None else _as_tuple(axes))

    def flatten(self) -> Array:
        return xp.ravel(self).copy()

    def nonzero(self) -> tuple[Array, ...]:
        return xp.nonzero(self)

    all, any, argmax, argmin = map(_method, ("all", "any", "argmax", "argmin"))
    argsort, clip, cumprod, cumsum = map(_method, ("argsort", "clip", "cumprod", "cumsum"))
    diagonal, dot, max, mean, min = map(_method, ("diagonal", "dot", "max", "mean", "min"))
    prod, ravel, repeat, round = map(_method, ("prod", "ravel", "repeat", "round"))
    squeeze, std, sum, swapaxes = map(_method, ("squeeze", "std", "sum", "swapaxes"))
    take, trace, var = map(_method, ("take", "trace", "var"))

    # Operators. `x += y` binds the name to a new array.

    __abs__, __neg__, __pos__ = map(_method, ("abs", "negative", "positive"))
    __invert__ = _method("bitwise_invert")
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
