"""Walks a graph of tensors backwards, and sums what each primitive's rule gives for its inputs."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, same
from pyweb.ir.tensor import Tensor, set_origin
from pyweb.ir.traversal import walk

# Takes a tensor, its primitive and its gradient. Returns a gradient for each input, or None where
# that is zero. Tensors are lazy, so one that is not needed costs nothing.
Rule = Callable[[Tensor, Any, Tensor], Sequence[Tensor | None]]
R = TypeVar("R", bound=Rule)

_RULES: dict[type[p.Primitive], Rule] = {}


class NoGradient(Exception):
    """A tensor lies between a variable and a result, and has no gradient."""

    def __init__(self, tensor: Tensor, reason: str) -> None:
        super().__init__(reason)
        self.tensor = tensor


def rule(primitive: type[p.Primitive]) -> Callable[[R], R]:
    def register(function: R) -> R:
        _RULES[primitive] = function
        return function

    return register


def variable(x: Tensor) -> Tensor:
    """Returns `x` as a distinct tensor, which is neither folded nor simplified away."""
    return f.stored(x, resident=True)


def summed_to(gradient: Tensor, shape: Shape) -> Tensor:
    """Sums a gradient down to `shape`, which reverses a broadcast."""
    padded = (1,) * (gradient.rank - len(shape)) + tuple(shape)
    axes = [axis for axis, size in enumerate(padded) if _is_repeated(size, gradient.shape[axis])]
    return f.reduce("add", gradient, axes).reshape(*shape)


def _is_repeated(own: Any, size: Any) -> bool:
    return not same(own, size) and (same(own, 1) or own != size)


def _below(outputs: Sequence[Tensor], variables: Collection[Tensor]) -> list[Tensor]:
    return walk(outputs, stop=lambda x: x.is_constant or x in variables)


def _depending(order: Sequence[Tensor], variables: Collection[Tensor]) -> set[Tensor]:
    """Returns the floats that are computed from the variables, by way of floats."""
    active = set(variables)
    for x in order:
        if x not in active and not active.isdisjoint(x.inputs):
            if x.dtype.is_float:
                active.add(x)
            elif x.dtype.is_integer and x.dtype.bits <= 16:
                raise NoGradient(x, "it rounds to narrow integers")
    return active


def vjp(
    outputs: Sequence[Tensor], gradients: Sequence[Tensor], variables: Sequence[Tensor]
) -> list[Tensor | None]:
    """Returns the gradient of each variable, given those of the outputs. None means zero."""
    leaves = set(variables)
    order = _below(outputs, leaves)
    active = _depending(order, leaves)
    totals: dict[Tensor, Tensor] = {}

    def add(x: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None and x in active and not x.is_empty:
            totals[x] = totals[x] + gradient if x in totals else gradient

    for x, gradient in zip(outputs, gradients, strict=True):
        add(x, gradient)
    for x in reversed(order):
        if x in totals and x not in leaves:
            if type(x.op) not in _RULES:
                raise NoGradient(x, f"pyweb cannot differentiate its {type(x.op).__name__} kernel")
            with set_origin(x.origin):
                found = _RULES[type(x.op)](x, x.op, totals.pop(x))
                for source, share in zip(x.inputs, found, strict=False):
                    add(source, share)
    return [totals.get(x) for x in variables]


def vjp_through(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor | None]:
    """Returns the gradients of a function's inputs. A rule can use it to expand its primitive."""
    own = [variable(x) if x.dtype.is_float and not x.is_constant else x for x in inputs]
    variables = [x for x, given in zip(own, inputs, strict=True) if x is not given]
    found = dict(zip(variables, vjp([function(*own)], [gradient], variables), strict=True))
    return [found.get(x) for x in own]


def where_it_stops(output: Tensor, leaf: Tensor) -> Tensor | None:
    """Returns the last float tensor that a variable's gradient reaches on its way to an output."""
    order = _below([output], {leaf})
    active = _depending(order, {leaf})
    readers = (x for x in reversed(order) if not active.isdisjoint(x.inputs))
    steps = {"floor", "ceil", "round"}
    return next(
        (x for x in readers if x not in active or getattr(x.op, "function", "") in steps), None
    )
