"""Losses, and the optimizer steps of ai.onnx.preview.training."""

from collections.abc import Callable, Sequence

from pyweb.frontend.ops.registry import one_of, op, wide
from pyweb.ir.functions import eq, full, gather, reduce, softmax, take_along, where
from pyweb.ir.tensor import Tensor, apply

TRAINING = "ai.onnx.preview.training"


@op("NegativeLogLikelihoodLoss")
@wide
def likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    one_of("reduction", reduction, "none", "sum", "mean")
    labels = target if ignore_index is None else where(eq(target, ignore_index), 0, target)
    weights = full(target.shape, 1, x.dtype) if weight is None else gather(weight, labels)
    loss = -take_along(x, labels.unsqueeze(1), 1).entry(1, 0) * weights
    if ignore_index is not None:
        loss, weights = (where(eq(target, ignore_index), 0, y) for y in (loss, weights))
    if reduction == "none":
        return loss
    total, count = (reduce("add", y, range(y.rank)).reshape() for y in (loss, weights))
    return total / count if reduction == "mean" else total


@op("SoftmaxCrossEntropyLoss", outputs=2)
def cross_entropy_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Tensor]:
    logs = softmax(x, [1], log=True)
    return [
        likelihood_loss(logs, target, weight, ignore_index=ignore_index, reduction=reduction),
        logs,
    ]


def _for_each(
    step: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], kinds: int
) -> list[Tensor]:
    """Inputs and outputs list all tensors of one kind, then all of the next."""
    count = len(inputs) // kinds
    rows = [step(*inputs[place::count]) for place in range(count)]
    return [x for kind in zip(*rows, strict=True) for x in kind]


@op("Momentum", domain=TRAINING, outputs=None)
def momentum(
    rate: Tensor,
    turn: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    one_of("mode", mode, "standard", "nesterov")

    def step(x: Tensor, gradient: Tensor, v: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        v = alpha * v + where(turn > 0, beta * gradient, gradient)
        return [x - rate.cast(x.dtype) * (v if mode == "standard" else gradient + alpha * v), v]

    return _for_each(step, inputs, 3)


@op("Adagrad", domain=TRAINING, outputs=None)
def adagrad(
    rate: Tensor,
    turn: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    def step(x: Tensor, gradient: Tensor, h: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        h = h + gradient * gradient
        decayed = rate.cast(x.dtype) / (1 + turn.cast(x.dtype) * decay_factor)
        return [x - decayed * gradient / (apply("sqrt", h) + epsilon), h]

    return _for_each(step, inputs, 3)


@op("Adam", domain=TRAINING, outputs=None)
def adam(
    rate: Tensor,
    turn: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    def step(x: Tensor, gradient: Tensor, v: Tensor, h: Tensor) -> list[Tensor]:
        gradient, t = gradient + norm_coefficient * x, turn.cast(x.dtype)
        v, h = alpha * v + (1 - alpha) * gradient, beta * h + (1 - beta) * gradient * gradient
        unbiased = where(
            t > 0, apply("sqrt", 1 - apply("pow", beta, t)) / (1 - apply("pow", alpha, t)), 1
        )
        moved = x - rate.cast(x.dtype) * unbiased * v / (apply("sqrt", h) + epsilon)
        return [(1 - norm_coefficient_post) * moved, v, h]

    return _for_each(step, inputs, 4)
