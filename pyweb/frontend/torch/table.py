"""The table of PyTorch's core ATen operators on lazy tensors, and what they share.

A function takes an operator's arguments as its graph has them, less those that only say where the
result lies. With a keyword `result`, it is also told the type that PyTorch gives its result, to
which the result is then cast. For arguments that it does not handle, it raises `UnsupportedError`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pyweb import autodiff
from pyweb.errors import UnsupportedError
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Dim, Size
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import Tensor, as_tensor, constant

F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}  # by names such as "add.Tensor"

_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def register(functions: Mapping[str, Callable[..., Any]]) -> None:
    """Registers functions.

    Each key lists names, such as "mm add.Tensor"; a name without an overload means the default one.
    """
    for names, function in functions.items():
        OPERATORS.update({x if "." in x else f"{x}.default": function for x in names.split()})


def aten(names: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        register({names: function})
        return function

    return decorate


_signature = functools.cache(functools.partial(inspect.signature, follow_wrapped=False))


def call(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], result: DType) -> Any:
    function = OPERATORS[name]
    keywords = {k: x for k, x in keywords.items() if k not in _PLACEMENT}
    if "result" in _signature(function).parameters:
        keywords["result"] = result
    try:
        _signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise UnsupportedError(str(error)) from None
    return function(*arguments, **keywords)


def computed_in(dtype: DType) -> DType:
    """Returns the type that PyTorch computes in, for a result of this one."""
    if dtype is dtypes.BOOL:
        return dtypes.UINT8
    return dtypes.FLOAT32 if dtype.is_float and dtype.bits < 32 else dtype


def converted(x: Any, dtype: DType) -> Tensor:
    """Returns a tensor, a size or a number in a type. Integers wrap around."""
    if isinstance(x, Tensor | Dim):
        return as_tensor(x, dtype).cast(dtype)
    if isinstance(x, complex):
        raise UnsupportedError("the number is complex")
    with np.errstate(all="ignore"):
        return constant(dtype.encode(np.array(x, np.int64 if isinstance(x, int) else np.float64)))


def operand(x: Any, result: DType) -> Tensor:
    """Returns an operand as PyTorch computes with it. A single number is never narrowed first."""
    is_single = result.is_float and not (isinstance(x, Tensor) and x.rank)
    return converted(x if is_single else converted(x, result), computed_in(result))


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)


def _promote(a: DType, b: DType) -> DType:
    if _kind(a) != _kind(b) or a is b:
        return max(a, b, key=_kind)
    if a.is_float and a.bits == b.bits:
        return dtypes.FLOAT32
    if a.kind == b.kind:
        return max(a, b, key=lambda x: x.bits)
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    return dtypes.BY_NAME[f"int{min(max(signed.bits, 2 * unsigned.bits), 64)}"]


def common_type(*operands: Any) -> DType:
    """Returns `torch.result_type`. Numbers and scalar tensors count only if of a higher kind."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    own = {bool: dtypes.BOOL, float: dtypes.FLOAT32}
    groups = [
        [x.dtype for x in tensors if x.rank],
        [x.dtype for x in tensors if not x.rank],
        [own.get(type(x), dtypes.INT64) for x in operands if not isinstance(x, Tensor)],
    ]
    return max((functools.reduce(_promote, x) for x in groups if x), key=_kind)


def listed_axes(x: Tensor, axes: Any) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [x.axis(axis) for axis in listed] if x.rank else []


def at_least_1d(x: Tensor) -> Tensor:
    """Returns a scalar as a vector, since PyTorch accepts the axes 0 and -1 on a scalar."""
    return x if x.rank else x.reshape(1)


def from_the_front(index: Tensor, size: Size) -> Tensor:
    """Returns indices with negative ones made out of range, so that they do not wrap around."""
    return f.where(index < 0, size, index)


def unless(is_invalid: Tensor, x: Tensor) -> Tensor:
    """Returns `x`. Where `is_invalid` holds, the run fails as for an index out of range."""
    if is_invalid.is_empty:
        return x
    zero = f.gather(f.iota(1, live=True), is_invalid.cast(dtypes.INT32))
    return f.where(f.eq(zero, 0), x, 0)


def pullback(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    """Returns the gradients of a function's inputs."""
    variables = [autodiff.variable(f.widened(x)) for x in inputs]
    found = autodiff.vjp([function(*variables)], [f.widened(gradient)], variables)
    return [
        f.full(x.shape, 0, x.dtype) if g is None else g for g, x in zip(found, inputs, strict=True)
    ]


def backward_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Returns ATen's operator `(gradient, x, *settings)` for the gradient of a function's `x`."""
    return lambda gradient, x, *rest: pullback(lambda y: function(y, *rest), [x], gradient)[0]
