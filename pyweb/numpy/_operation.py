"""`operation`: turns a function that builds tensors into a function of the namespace.

Within a trace it adds to that trace. Outside one it runs at once, as a jitted function does. All
such operations of a device share one cache of plans and one pool of buffers.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from pyweb._logging import WARNING, Log
from pyweb._waiting import block
from pyweb.api.device import Device
from pyweb.ir.dims import Dim, Shape, Size
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.loader.settings import Settings
from pyweb.numpy._array import Array
from pyweb.numpy._errors import ArrayValueError
from pyweb.numpy._running import Arguments, Runner
from pyweb.numpy._tracing import Trace, current_trace, number_kind

P = ParamSpec("P")

Axes = int | Sequence[int] | None

_MOST_PLANS = 1024


@functools.lru_cache(8)
def _runner(device: Device | None) -> Runner:
    settings = Settings(
        log=Log(WARNING + 1)
    )  # no warnings: operations are expected to specialize on axes
    return Runner("an array operation", device, plans=_MOST_PLANS, settings=settings)


def _wrapped(build: Callable[..., Any]) -> Callable[..., Any]:
    name = build.__name__.strip("_")
    parameters = list(inspect.signature(build).parameters.values())
    static: set[int | str] = {x.name for x in parameters if x.kind == x.KEYWORD_ONLY}
    for index, x in enumerate(parameters):
        if x.name in ("axis", "axes"):
            static |= {index, x.name}

    def traced(trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            with trace.naming(name):
                result = build(*args, **kwargs)
        except OperandError as error:
            raise ArrayValueError(f"{name}: {error}.") from None
        if not isinstance(result, Tensor):
            return tuple(map(trace.array, result))
        # Arithmetic on a float argument gives a number again, as it would outside the trace.
        is_number = any(isinstance(x, Array) for x in args) and all(map(number_kind, args))
        return trace.array(result, is_number=is_number and result.dtype.is_float and not kwargs)

    @functools.wraps(build)
    def call(*args: Any, **kwargs: Any) -> Any:
        if trace := current_trace():
            return traced(trace, args, kwargs)
        arguments = Arguments(args, kwargs, static)
        return block(_runner(arguments.device).run(call, arguments))

    return call


def operation(build: Callable[P, Tensor]) -> Callable[P, Array]:
    """Wraps a function on tensors as one on arrays.

    Its numbers may vary without a new plan, unless they are axes or keyword-only.
    """
    return _wrapped(build)


def operations(build: Callable[P, Sequence[Tensor]]) -> Callable[P, tuple[Array, ...]]:
    """Does what `operation` does, for a function with several results."""
    return _wrapped(build)


def view(function: Callable[P, Array]) -> Callable[P, Array]:
    """Marks the results of a function for which NumPy returns a view. See `Array.__setitem__`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Array:
        result = function(*args, **kwargs)
        result._is_view = True
        return result

    return call


def size_of(given: Any) -> Size:
    """Returns an integer argument, which stays symbolic if it is."""
    return given if isinstance(given, Dim) else operator.index(given)


def shape_of(given: Any) -> Shape:
    return tuple(map(size_of, given)) if isinstance(given, list | tuple) else (size_of(given),)


def axis_of(x: Tensor, axis: Any, extra: int = 0) -> int:
    return x.axis(operator.index(axis), extra)


def axes_of(x: Tensor, axes: Axes, extra: int = 0) -> list[int]:
    """Returns the given axes, or all for None, as a list of nonnegative axes."""
    if axes is None:
        return list(range(x.rank))
    found = [axis_of(x, axis, extra) for axis in shape_of(axes)]
    if len(set(found)) < len(found):
        raise OperandError(f"an axis is repeated in {axes}")
    return found


def flat_or_along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Returns a tensor and a nonnegative axis.

    For None, it flattens the tensor and gives axis 0.
    """
    return (x.reshape(x.size), 0) if axis is None else (x, axis_of(x, axis))
