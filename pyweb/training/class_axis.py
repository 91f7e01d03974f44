"""Finds the logits behind a model's output, and the axis along which their classes lie."""

from collections.abc import Sequence

from pyweb.errors import InputError
from pyweb.ir import primitives as p
from pyweb.ir.dims import prod, same
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import with_inputs

_MOST_STEPS = 32  # from an output back to the layer that made it


def _is_passing(x: Tensor) -> bool:
    is_cast = isinstance(x.op, p.Elementwise) and x.op.function == "cast"
    return isinstance(x.op, p.Reshape | p.Permute | p.Store) or (is_cast and x.dtype.is_float)


def before_activation(output: Tensor, activation: str) -> Tensor | None:
    """Returns the logits of an output that comes from a "softmax" or a "sigmoid"."""
    op = output.op
    if _is_passing(output):
        inner = before_activation(output.inputs[0], activation)
        return None if inner is None else with_inputs(output, [inner, *output.inputs[1:]])
    if activation == "softmax":
        return output.inputs[0] if isinstance(op, p.Softmax) and not op.log else None
    return output.inputs[0] if isinstance(op, p.Elementwise) and op.function == "sigmoid" else None


def _through_view(x: Tensor, axis: int | None) -> int | None:
    """Maps an axis of a tensor's first input to the tensor's own axis, or to None."""
    source = x.inputs[0]
    if axis is None or not isinstance(x.op, p.Permute | p.Reshape):
        return None if axis is None else axis + x.rank - source.rank
    if isinstance(x.op, p.Permute):
        return x.op.order.index(axis)
    before, size = prod(source.shape[:axis]), source.shape[axis]
    matching = (
        i for i, n in enumerate(x.shape) if same(n, size) and same(prod(x.shape[:i]), before)
    )
    return next(matching, None)


def _softmax_axis(x: Tensor) -> int | None:
    if isinstance(x.op, p.Softmax):
        return x.op.axes[0] if len(x.op.axes) == 1 else None
    return _through_view(x, _softmax_axis(x.inputs[0])) if _is_passing(x) else None


def _is_weight(x: Tensor) -> bool:
    while _is_passing(x):
        x = x.inputs[0]
    return x.rank == 2 and not isinstance(x.op, p.Elementwise) and (x.is_constant or not x.inputs)


def _channel_axis(x: Tensor, steps: int = _MOST_STEPS) -> int | None:
    """Returns the axis that has the outputs of the last linear layer or convolution."""
    if isinstance(x.op, p.Conv):
        return 1
    if isinstance(x.op, p.MatMul):
        return x.rank - 1 if _is_weight(x.inputs[1]) else None
    if not steps or x.is_constant or not isinstance(x.op, p.Elementwise | p.View | p.Store):
        return None
    if not isinstance(x.op, p.Elementwise):
        return _through_view(x, _channel_axis(x.inputs[0], steps - 1))
    whole = [y for y in x.inputs if y.rank == x.rank and same(y.size, x.size)]
    axes = {_channel_axis(y, (steps - 1) // len(whole)) for y in whole} - {None}
    return axes.pop() if len(axes) == 1 else None


def class_axis(
    output: Tensor, labels: Tensor, *, given: int | None, summing_to_one: Sequence[int]
) -> int:
    """Returns the axis of the classes. Labels that are probabilities sum to one along it."""
    rank = output.rank
    if given is not None and not -rank <= given < rank:
        raise InputError(f"class_axis is {given}, but the output is {output}.")
    known = _softmax_axis(output) if given is None else given % rank
    axes = [known] if known is not None else [rank - 1, 1][: 1 + (rank > 2)] if rank else []
    shapes = {axis: (*output.shape[:axis], *output.shape[axis + 1 :]) for axis in axes}
    if labels.dtype.is_float and labels.shape == output.shape:
        fitting = [axis for axis in axes if axis in summing_to_one] or axes
    else:
        fitting = [
            axis for axis in axes if labels.dtype.is_integer and labels.shape == shapes[axis]
        ]
    if not fitting:
        listed = " or ".join(str(list(shape)) for shape in shapes.values()) or "[]"
        raise InputError(
            f"the labels are {labels}, but for {output}, cross_entropy takes integers of the shape"
            f" {listed}, or probabilities of its own."
        )
    if len(fitting) == 1:
        return fitting[0]
    if (axis := _channel_axis(output)) is not None and axis in fitting:
        return axis
    raise InputError(
        f"the labels {labels} fit classes on the second axis of {output}, and on the last."
        " Pass class_axis=1 or class_axis=-1."
    )
