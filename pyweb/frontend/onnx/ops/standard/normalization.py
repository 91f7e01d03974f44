"""Norms and softmax."""

from collections.abc import Sequence

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.ir import dtypes
from pyweb.ir.dims import prod
from pyweb.ir.ops import along, mean, normalize, pool, reduce, softmax, where, widened
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import Tensor, apply
from pyweb.library import norms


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
    results = [norms.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon)]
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
    return norms.rms_norm(x, scale, axes=range(x.axis(axis), x.rank), epsilon=epsilon)


@op("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return norms.channel_affine(normalize(x, range(2, x.rank), epsilon), scale, bias)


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
    return norms.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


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
    return norms.batch_norm(x, parameters, epsilon=epsilon, momentum=momentum, training=training)[
        :3
    ]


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
    """Normalizes, and trains if the node has several outputs.

    Its "saved variance" is 1 / deviation, as in onnxruntime.

    Without `spatial`, every element of a sample has statistics of its own.
    """
    samples = x if spatial else x.reshape(x.shape[0], scale.size)
    flat = [y.reshape(y.size) for y in (scale, bias, average, variance)]
    y, *statistics = norms.batch_norm(
        samples, flat, epsilon=epsilon, momentum=momentum, training=outputs > 1
    )
    return [y.reshape(*x.shape), *(z.reshape(*average.shape) for z in statistics)]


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
    factor = norms.batch_norm_factor(scale, variance, epsilon=epsilon, dtype=w.dtype)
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
