"""The normalization layers."""

from collections.abc import Iterable, Sequence

from pyweb.ir import dtypes
from pyweb.ir.ops import along, mean, normalize, where, widened
from pyweb.ir.tensor import OperandError, Tensor, apply


def length_from(squares: Tensor) -> Tensor:
    """Returns a vector's length from the sum of its squares, with the slope 0 at the origin."""
    return where(apply("eq", squares, 0), 0, apply("sqrt", squares))


def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, axes: Iterable[int], epsilon: float
) -> Tensor:
    y = normalize(x, axes, epsilon)
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


def rms_norm(x: Tensor, scale: Tensor | None, *, axes: Iterable[int], epsilon: float) -> Tensor:
    """Scales to a mean square of one. The result has the type of `scale`."""
    unit = normalize(x, axes, epsilon, centre=False)
    return unit if scale is None else unit.cast(scale.dtype) * scale


def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, groups: int, epsilon: float) -> Tensor:
    """Normalizes groups of channels of [N, C, ...]. `scale` and `bias` are by channel or group."""
    n, channels, *rest = x.shape
    grouped = x.reshape(n, groups, channels // groups, *rest)
    unit = normalize(grouped, range(2, grouped.rank), epsilon)
    if scale.size == groups:
        return channel_affine(unit, scale, bias).reshape(*x.shape)
    return channel_affine(unit.reshape(*x.shape), scale, bias)


def channel_affine(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    if scale.size != x.shape[1] or bias.size != x.shape[1]:
        raise OperandError(f"the scale {scale} and bias {bias} do not suit the channels of {x}")
    return x * along(scale, 1, x.rank) + along(bias, 1, x.rank)


def batch_norm(
    x: Tensor, parameters: Sequence[Tensor], *, epsilon: float, momentum: float, training: bool
) -> list[Tensor]:
    """Normalizes each channel by `parameters`: its scale, bias, mean and variance.

    Training uses the batch's own statistics. It also returns the new running mean and variance, and
    the batch's mean and inverse deviation.
    """
    scale, bias, average, variance = parameters
    precise = widened(x) if x.rank > 1 else widened(x).reshape(x.size, 1)
    others, statistics = [0, *range(2, precise.rank)], []
    if training:
        old_average, old_variance = average, variance
        average = mean(precise, others)
        variance = mean((precise - average) * (precise - average), others).reshape(scale.size)
        statistics = [
            old * momentum + new.reshape(old.size).cast(old.dtype) * (1 - momentum)
            for old, new in ((old_average, average), (old_variance, variance))
        ]
        saved = (average.reshape(scale.size), 1 / apply("sqrt", variance + epsilon))
        statistics += [y.cast(old_average.dtype) for y in saved]
    centred = precise - along(average.cast(precise.dtype), 1, precise.rank)
    factor = batch_norm_factor(scale, variance, epsilon=epsilon, dtype=precise.dtype)
    y = channel_affine(centred, factor, bias.cast(precise.dtype)).cast(x.dtype).reshape(*x.shape)
    return [y, *statistics]


def batch_norm_factor(
    scale: Tensor, variance: Tensor, *, epsilon: float, dtype: dtypes.DType
) -> Tensor:
    return scale.cast(dtype) / apply("sqrt", variance.cast(dtype) + epsilon)
