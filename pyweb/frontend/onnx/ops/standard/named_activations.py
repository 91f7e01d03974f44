"""Activation functions that a fused or recurrent operator names in an attribute."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard import activations, arithmetic, retired
from pyweb.ir.tensor import Tensor, apply


def _gelu(x: Tensor, *, by_tanh: float = 0.0) -> Tensor:
    return activations.gelu(x, approximate="tanh" if by_tanh else "none")


# Each function, and the names of its parameters in the order in which an operator lists them.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Affine": (retired.affine, ("alpha", "beta")),
    "Clip": (arithmetic.clip, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "Erf": (functools.partial(apply, "erf"), ()),
    "FastGelu": (functools.partial(_gelu, by_tanh=1.0), ()),
    "Gelu": (_gelu, ("by_tanh",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (retired.parametric_softplus, ("alpha", "beta")),
    "QuickGelu": (functools.partial(activations.swish, alpha=1.702), ("alpha",)),
    "Relu": (activations.relu, ()),
    "ScaledTanh": (retired.scaled_tanh, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (functools.partial(apply, "sigmoid"), ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (functools.partial(apply, "tanh"), ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


@dataclass(frozen=True)
class Activation:
    """A function's name, and those of its parameters that are not left at their defaults."""

    name: str
    parameters: dict[str, float]

    def __call__(self, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.name][0](x, **self.parameters)


def _parameter_names(name: str) -> tuple[str, ...]:
    one_of("activation", name, *_FUNCTIONS)
    return _FUNCTIONS[name][1]


def by_position(name: str, values: Sequence[float]) -> Activation:
    """Returns a function whose parameters are listed in order."""
    return Activation(name, dict(zip(_parameter_names(name), values, strict=False)))


def by_keyword(name: str, **values: float | None) -> Activation:
    """Returns a function with those of the values that are given, and that it takes."""
    taken = _parameter_names(name)
    return Activation(name, {k: x for k, x in values.items() if k in taken and x is not None})


def in_turn(
    names: Sequence[str], *, alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Returns a recurrent layer's functions, whose names may be in any case.

    A function takes the next alpha or beta only if it has such a parameter.
    """
    spellings = {name.lower(): name for name in _FUNCTIONS}
    left = {"alpha": list(alphas), "beta": list(betas)}
    chosen = []
    for given in names:
        name = spellings.get(given.lower(), given)
        parameters = {k: left[k].pop(0) for k in _parameter_names(name) if left.get(k)}
        chosen.append(Activation(name, parameters))
    return chosen
