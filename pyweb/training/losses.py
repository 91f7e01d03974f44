"""The losses. Each takes the model's output and the labels, and returns their mean."""

from collections.abc import Callable, Sequence
from typing import Any

from pyweb.api.custom import with_operators
from pyweb.errors import InputError
from pyweb.frontend.onnx.trainable import StandardOperators
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Shape
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.activations import softplus

IGNORED = -100

LossFunction = Callable[..., Tensor]


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def _misfit(name: str, output: Tensor, labels: Tensor, wanted: str) -> InputError:
    return InputError(f"the labels are {labels}, but for {output}, {name} takes {wanted}.")


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Labels are numbers or probabilities. Classes lie on the last axis, or else the second."""
    if labels.dtype.is_float and labels.shape == logits.shape:
        terms = f.reduce("add", labels * f.softmax(logits, [-1], log=True), [-1])
        return -f.mean(terms, range(terms.rank))
    axes = [logits.rank - 1, 1][: 1 + (logits.rank > 2)] if logits.rank else []
    axis = next((x for x in axes if _without(logits.shape, x) == labels.shape), None)
    if axis is None or not labels.dtype.is_integer:
        wanted = f"integers of the shape {list(logits.shape[:-1])}, or probabilities of its own"
        raise _misfit("cross_entropy", logits, labels, wanted)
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
        raise _misfit(name, output, labels, "that shape too")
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


def loss_function(
    loss: str | Callable[..., Any], outputs: Sequence[str]
) -> tuple[LossFunction, int | None]:
    """Returns the function that `loss` stands for, and how many arrays of labels it takes."""
    if callable(loss):

        def own(*tensors: Tensor) -> Tensor:
            if not isinstance(value := with_operators(loss)(StandardOperators(), *tensors), Tensor):
                raise InputError("a loss must return an array.")
            return f.mean(value, range(value.rank))

        return own, None
    if loss in NAMED:
        return NAMED[loss], 1
    if loss in outputs:
        return (lambda value: f.mean(value, range(value.rank))), 0
    raise InputError(
        f"{loss!r} is none of the losses {list(NAMED)}, and of the outputs {list(outputs)}."
    )
