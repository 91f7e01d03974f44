"""Operators that ONNX has dropped or replaced, and that onnxruntime still runs."""

from collections.abc import Sequence

import numpy as np

from pyweb.frontend.onnx.ops.registry import op, wide
from pyweb.frontend.onnx.ops.standard.activations import softplus
from pyweb.frontend.onnx.ops.standard.shapes import reshape, slice_
from pyweb.ir.ops import along, mean, normalize
from pyweb.ir.tensor import OperandError, Tensor, apply, constant, sizes


@op("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@op("Scale")
def scale_(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@op("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * apply("tanh", beta * x)


@op("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * softplus(beta * x)


@op("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    if not bias:
        return x * scale
    if len(bias) != x.shape[1]:
        raise OperandError(f"a bias of {len(bias)} values does not suit the channels of {x}")
    return x * scale + along(constant(np.array(bias, np.float32)).cast(x.dtype), 1, x.rank)


@op("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """Cuts a border off an image. `scale` is a height and a width to keep, if it is given."""
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        kept = scale[axis - 2] if scale else x.shape[axis] - before - after
        if min(before, after) < 0 or kept < 0 or before + kept > x.shape[axis]:
            raise OperandError(f"the border {border} and scale {list(scale)} do not suit {x}")
        x = x.narrow(axis, before, kept)
    return x


op("DynamicSlice")(slice_)


@op("Reshape")
def reshape_by_attribute(x: Tensor, *, shape: Sequence[int]) -> Tensor:
    return reshape(x, sizes(shape))


@op("MeanVarianceNormalization")
@wide
def mean_variance_normalization_before_9(
    x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1
) -> Tensor:
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    return normalize(x, axes, epsilon=0.0) if normalize_variance else x - mean(x, axes)


@op("MemcpyFromHost")
@op("MemcpyToHost")
def memcpy(x: Tensor) -> Tensor:
    """Returns `x`. onnxruntime leaves these nodes in a model that it saves for two providers."""
    return x
