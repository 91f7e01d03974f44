"""Norms and softmax."""

from collections.abc import Sequence

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.ops import along, mean, normalize, pool, reduce, softmax, where, widened
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import OperandError, Tensor, apply


def softmax_axes(x: Tensor, axis: int, *, flatten: bool) -> range:
    """Returns the axes that a softmax covers. Before opset 13 it flattens all from `axis` on."""
    return range(x.axis(axis), x.rank if flatten else x.axis(axis) + 1)


def _register_softmax(name: str, *, log: bool) -> None:
    @op(name)
    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        return softmax(x, softmax_axes(x, axis, flatten=True), log=log)

    @op(name, since=13)
    def along_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return softmax(x, [axis], log=log)


_register_softmax("Softmax", log=False)
_register_softmax("LogSoftmax", log=True)


@op("Normalize", domain=INTERNAL)
def normalize_(x: Tensor, *, axes: list[int], epsilon: float, centre: bool) -> Tensor:
    """Computes a layer norm or an RMS norm that a pass has found spelled out."""
    return normalize(x, axes, epsilon, centre=centre)


@op("LayerNormalization", outputs=3)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Tensor]:
    axes = range(x.axis(axis), x.rank)
    y = normalize(x, axes, epsilon) * scale
    results = [y if bias is None else y + bias]
    if outputs > 1:
        stashed = x.cast(dtypes.from_code(stash_type))
        average = mean(stashed, axes)
        centred = stashed - average
        results += [average, 1 / apply("sqrt", mean(centred * centred, axes) + epsilon)]
    return results


@op("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    unit = normalize(x, range(x.axis(axis), x.rank), epsilon, centre=False)
    return unit.cast(scale.dtype) * scale


def _channel_affine(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    if scale.size != x.shape[1] or bias.size != x.shape[1]:
        raise OperandError(f"the scale {scale} and bias {bias} do not suit the channels of {x}")
    return x * along(scale, 1, x.rank) + along(bias, 1, x.rank)


@op("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return _channel_affine(normalize(x, range(2, x.rank), epsilon), scale, bias)


@op("GroupNormalization", since=18)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    n, channels, *rest = x.shape
    groups = x.reshape(n, num_groups, channels // num_groups, *rest)
    unit = normalize(groups, range(2, groups.rank), epsilon)
    if scale.size == num_groups:  # as opset 18 has it
        return _channel_affine(unit, scale, bias).reshape(*x.shape)
    return _channel_affine(unit.reshape(*x.shape), scale, bias)


def _batch_norm(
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
    factor = _batch_norm_factor(scale, variance, epsilon=epsilon, dtype=precise.dtype)
    y = _channel_affine(centred, factor, bias.cast(precise.dtype)).cast(x.dtype).reshape(*x.shape)
    return [y, *statistics]


@op("BatchNormalization", since=14, outputs=3)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    average: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    parameters, training = (scale, bias, average, variance), bool(training_mode)
    return _batch_norm(x, parameters, epsilon=epsilon, momentum=momentum, training=training)[:3]


@op("BatchNormalization", since=7, outputs=5)
def batch_normalization_before_14(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    average: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    outputs: int,
) -> list[Tensor]:
    """Trains if the node has several outputs. Its "saved variance" is onnxruntime's: 1 / deviation.

    Without `spatial`, every element of a sample has statistics of its own.
    """
    samples = x if spatial else x.reshape(x.shape[0], scale.size)
    flat = [y.reshape(y.size) for y in (scale, bias, average, variance)]
    y, *statistics = _batch_norm(
        samples, flat, epsilon=epsilon, momentum=momentum, training=outputs > 1
    )
    return [y.reshape(*x.shape), *(z.reshape(*average.shape) for z in statistics)]


def _batch_norm_factor(
    scale: Tensor, variance: Tensor, *, epsilon: float, dtype: dtypes.DType
) -> Tensor:
    return scale.cast(dtype) / apply("sqrt", variance.cast(dtype) + epsilon)


@op("FoldBatchNorm", domain=INTERNAL, outputs=2)
def fold_batch_norm(
    w: Tensor,
    scale: Tensor,
    shift: Tensor,
    average: Tensor,
    variance: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float,
) -> list[Tensor]:
    """Returns the weights and bias of a convolution that also does the batch norm after it."""
    factor = _batch_norm_factor(scale, variance, epsilon=epsilon, dtype=w.dtype)
    offset = -average.cast(w.dtype) if bias is None else bias - average.cast(w.dtype)
    return [w * along(factor, 0, w.rank), offset * factor + shift.cast(w.dtype)]


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    one_of("p", p, 1, 2)
    precise = widened(x)
    norm = reduce("add", abs(precise) if p == 1 else precise * precise, [axis])
    norm = norm if p == 1 else apply("sqrt", norm)
    return where(apply("eq", norm, 0), 0, precise / norm).cast(x.dtype)


@op("MeanVarianceNormalization", since=9)
@wide
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    centred = x - mean(x, axes or range(x.rank))
    return centred / (apply("sqrt", mean(centred * centred, axes or range(x.rank))) + epsilon)


@op("LRN")
@wide
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = (x * x).reshape(*x.shape[:2], prod(x.shape[2:])).permute(0, 2, 1)
    over_channels = Window(
        kernel=(size,), strides=(1,), dilations=(1,), before=((size - 1) // 2,), after=(size // 2,)
    )
    nearby = pool("add", squares, over_channels)
    return x * apply("pow", bias + alpha / size * nearby.permute(0, 2, 1).reshape(*x.shape), -beta)
