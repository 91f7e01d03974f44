"""The update rules of gradient descent, as pure functions.

Each takes a parameter, its gradient and the optimizer's state for it, and returns the new parameter
followed by the new state. `rate` and `step` are scalar tensors, so that they can change from run to
run under one plan. `l2` adds that multiple of the parameter to the gradient.
"""

from pyweb.ir.ops import where
from pyweb.ir.tensor import Tensor, apply


def momentum(
    x: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    *,
    rate: Tensor,
    step: Tensor,
    decay: float,
    gradient_weight: float = 1.0,
    nesterov: bool = False,
    l2: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Takes one step of SGD with momentum. At step 0 the gradient has its full weight."""
    gradient = gradient + l2 * x
    velocity = decay * velocity + where(step > 0, gradient_weight * gradient, gradient)
    direction = gradient + decay * velocity if nesterov else velocity
    return x - rate.cast(x.dtype) * direction, velocity


def adagrad(
    x: Tensor,
    gradient: Tensor,
    squares: Tensor,
    *,
    rate: Tensor,
    step: Tensor,
    epsilon: float,
    rate_decay: float = 0.0,
    l2: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Takes one step of Adagrad. `squares` is the sum of the squared gradients so far."""
    gradient = gradient + l2 * x
    squares = squares + gradient * gradient
    rate = rate.cast(x.dtype) / (1 + step.cast(x.dtype) * rate_decay)
    return x - rate * gradient / (apply("sqrt", squares) + epsilon), squares


def adam(
    x: Tensor,
    gradient: Tensor,
    first_moment: Tensor,
    second_moment: Tensor,
    *,
    rate: Tensor,
    step: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    l2: float = 0.0,
    weight_decay: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes one step of Adam, and then shrinks the parameter by the share `weight_decay`.

    `step` counts from 1; at 0 the bias is not corrected. The correction scales the rate, so
    `epsilon` is added to the root of the uncorrected second moment.
    """
    gradient, t = gradient + l2 * x, step.cast(x.dtype)
    first_moment = beta1 * first_moment + (1 - beta1) * gradient
    second_moment = beta2 * second_moment + (1 - beta2) * gradient * gradient
    correction = apply("sqrt", 1 - apply("pow", beta2, t)) / (1 - apply("pow", beta1, t))
    rate = rate.cast(x.dtype) * where(t > 0, correction, 1)
    x = x - rate * first_moment / (apply("sqrt", second_moment) + epsilon)
    return (1 - weight_decay) * x, first_moment, second_moment
