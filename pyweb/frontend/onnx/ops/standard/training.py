"""Losses, and the optimizer steps of ai.onnx.preview.training."""

import functools
from collections.abc import Callable, Sequence

from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.ir.ops import eq, full, gather, reduce, softmax, take_along, where
from pyweb.ir.tensor import Tensor
from pyweb.library import optimizers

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


def _for_each_parameter(
    step: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], kinds: int
) -> list[Tensor]:
    """Applies an optimizer's step to each parameter.

    The inputs are `kinds` lists, one after another: all parameters, all gradients, and then each
    kind of state. The outputs are grouped in the same way.
    """
    count = len(inputs) // kinds
    rows = [step(*inputs[index::count]) for index in range(count)]
    return [x for kind in zip(*rows, strict=True) for x in kind]


@op("Momentum", domain=TRAINING, outputs=None)
def momentum(
    rate: Tensor,
    iteration: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    one_of("mode", mode, "standard", "nesterov")
    step = functools.partial(
        optimizers.momentum,
        rate=rate,
        step=iteration,
        decay=alpha,
        gradient_weight=beta,
        nesterov=mode == "nesterov",
        l2=norm_coefficient,
    )
    return _for_each_parameter(step, inputs, kinds=3)


@op("Adagrad", domain=TRAINING, outputs=None)
def adagrad(
    rate: Tensor,
    iteration: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    step = functools.partial(
        optimizers.adagrad,
        rate=rate,
        step=iteration,
        epsilon=epsilon,
        rate_decay=decay_factor,
        l2=norm_coefficient,
    )
    return _for_each_parameter(step, inputs, kinds=3)


@op("Adam", domain=TRAINING, outputs=None)
def adam(
    rate: Tensor,
    iteration: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    step = functools.partial(
        optimizers.adam,
        rate=rate,
        step=iteration,
        beta1=alpha,
        beta2=beta,
        epsilon=epsilon,
        l2=norm_coefficient,
        weight_decay=norm_coefficient_post,
    )
    return _for_each_parameter(step, inputs, kinds=4)
