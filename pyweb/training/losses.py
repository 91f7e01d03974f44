"""The losses. Each takes the model's output and the labels, and returns their mean."""

from collections.abc import Callable
from typing import Any

from pyweb.api.custom import with_operators
from pyweb.errors import InputError
from pyweb.frontend.onnx.custom import StandardOperators
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.activations import softplus

IGNORED = -100

LossFunction = Callable[..., Tensor]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the mean cross entropy.

    Classes lie on the last axis, and labels are class indices or probabilities.
    """
    if labels.dtype.is_float:
        terms = f.reduce("add", labels * f.softmax(logits, [-1], log=True), [-1])
        return -f.mean(terms, range(terms.rank))
    axis = logits.rank - 1
    classes, is_counted = f.iota(logits.shape[axis], live=True), ~f.eq(labels, IGNORED)
    # A label passes through a gather, which checks its range.
    checked = f.gather(
        classes, f.where(labels < 0, f.where(is_counted, classes.size, labels * 0), labels)
    )
    chosen = f.where(is_counted, checked, -1).unsqueeze(axis)
    picked = f.where(
        f.eq(f.along(classes, axis, logits.rank), chosen), f.softmax(logits, [axis], log=True), 0
    )
    count = f.reduce("add", is_counted.cast(dtypes.FLOAT32), range(labels.rank)).reshape()
    total = f.reduce("add", f.reduce("add", picked, [axis]), range(logits.rank)).reshape()
    return -total / apply("max", count, 1)


def _like(name: str, output: Tensor, labels: Tensor) -> Tensor:
    """Returns labels in the output's shape. They may lack a last axis of 1, but never broadcast."""
    if labels.shape != output.shape and (*labels.shape, 1) != output.shape:
        raise InputError(f"the labels are {labels}, but for {output}, {name} takes that shape too.")
    return labels.reshape(*output.shape).cast(output.dtype)


def squared_error(output: Tensor, labels: Tensor) -> Tensor:
    error = output - _like("squared_error", output, labels)
    return f.mean(error * error, range(error.rank))


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    terms = softplus(logits) - logits * _like("binary_cross_entropy", logits, labels)
    return f.mean(terms, range(terms.rank))


NAMED: dict[str, LossFunction] = {
    "cross_entropy": cross_entropy,
    "squared_error": squared_error,
    "binary_cross_entropy": binary_cross_entropy,
}


def loss_function(loss: str | Callable[..., Any]) -> LossFunction:
    """Returns the function that `loss` stands for. Any other name is that of an output."""
    if isinstance(loss, str) and loss in NAMED:
        return NAMED[loss]

    def own(*tensors: Tensor) -> Tensor:
        value = (
            with_operators(loss)(StandardOperators(), *tensors) if callable(loss) else tensors[0]
        )
        if not isinstance(value, Tensor):
            raise InputError("a loss must return an array.")
        return f.mean(value, range(value.rank))

    return own
