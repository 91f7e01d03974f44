"""`grad` and `value_and_grad`: the gradients of a Python function on arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyweb import autodiff
from pyweb.api.jit import Jitted
from pyweb.errors import UnsupportedError
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor
from pyweb.numpy._errors import ArrayTypeError
from pyweb.numpy._tracing import Trace, current_trace, number_kind, tensor_of
from pyweb.numpy._trees import map_leaves

Argnums = int | Sequence[int]


def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Returns a function that gives the value of `function`, a scalar, and its gradient.

    The gradient is with respect to the positional argument `argnums`, and has that argument's
    structure. A sequence of `argnums` gives a tuple. With `has_aux`, `function` returns a pair, of
    which the first is the scalar. Outside `jit`, the function is traced at every call.
    """

    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if trace := current_trace():
            return _differentiate(trace, function, argnums, has_aux, list(args), kwargs)
        return Jitted(differentiated)(*args, **kwargs)

    return differentiated


def grad(
    function: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Returns a function that gives only the gradient, or with `has_aux` (gradient, aux)."""
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return gradient


def _differentiate(
    trace: Trace,
    function: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    args: list[Any],
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    variables: list[Tensor] = []

    def variable(x: Any) -> Any:
        if x is None:
            return None
        if not (tensor := tensor_of(x)).dtype.is_float:
            raise ArrayTypeError(f"there is no gradient by {tensor}. Pass floats.")
        variables.append(autodiff.variable(tensor))
        return trace.array(variables[-1], is_number=bool(number_kind(x)))

    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise ArrayTypeError(f"argnums is {argnums}, but {len(args)} arguments are positional.")
    chosen = {i % len(args): None for i in positions}
    chosen = {i: map_leaves(variable, args[i]) for i in chosen}
    result = function(*(chosen.get(i, x) for i, x in enumerate(args)), **kwargs)
    value = _scalar(result, has_aux=has_aux)
    try:
        found = autodiff.vjp([value], [f.full((), 1, value.dtype)], variables)
    except autodiff.NoGradient as error:
        raise UnsupportedError(
            f"{trace.describe(error.tensor)} has no gradient: {error}."
        ) from None
    slopes = dict(zip(variables, found, strict=True))

    def slope(x: Any) -> Any:
        if x is None:
            return None
        gradient = slopes[x._value]
        return trace.array(f.full(x.shape, 0, x._type) if gradient is None else gradient)

    gradients = tuple(map_leaves(slope, chosen[i % len(args)]) for i in positions)
    return result, gradients[0] if isinstance(argnums, int) else gradients


def _scalar(result: Any, *, has_aux: bool) -> Tensor:
    if has_aux != isinstance(result, tuple | list) or (has_aux and len(result) != 2):
        raise ArrayTypeError("the function must return a scalar, or with has_aux=True a pair.")
    value = tensor_of(result[0] if has_aux else result)
    if value.rank or not value.dtype.is_float:
        raise ArrayTypeError(f"a gradient is of one float, not of {value}. Return its sum or mean.")
    return value
