"""onnxruntime's fused operators. Each is built from its parts, which the compiler fuses again."""

import functools
from collections.abc import Sequence
from typing import Any

from pyweb.frontend.onnx.ops.registry import like, one_of, op
from pyweb.frontend.onnx.ops.standard import activations, named_activations
from pyweb.frontend.onnx.ops.standard.activations import gelu
from pyweb.frontend.onnx.ops.standard.normalization import (
    group_normalization,
    layer_normalization,
    rms_normalization,
)
from pyweb.frontend.onnx.ops.standard.products import gemm
from pyweb.frontend.onnx.ops.standard.quantization import MICROSOFT
from pyweb.frontend.onnx.ops.standard.randomness import dropout
from pyweb.frontend.onnx.ops.standard.windows import conv
from pyweb.ir import dtypes
from pyweb.ir.ops import along, eq, full, gather, iota, matmul, reduce, widened
from pyweb.ir.tensor import Tensor, TensorLike, apply

microsoft = functools.partial(op, domain=MICROSOFT)


def _add_optional(x: Tensor, *terms: Tensor | None) -> Tensor:
    """Returns `x` plus those of the terms that are given, in the type of `x`."""
    return sum((term.cast(x.dtype) for term in terms if term is not None), x)


@microsoft("Gelu")
@microsoft("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_add_optional(x, bias))


@microsoft("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_add_optional(x, bias), approximate="tanh")


@microsoft("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)


@microsoft("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    halves = (x + bias).reshape(*x.shape[:-1], 2, x.shape[-1] // 2)
    return halves.entry(-2, 0) * gelu(halves.entry(-2, 1))


@microsoft("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@microsoft("BiasDropout", outputs=2)
def bias_dropout(
    x: Tensor,
    bias: Tensor,
    skip: Tensor | None = None,
    ratio: TensorLike = 0.5,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> list[Tensor]:
    y, kept = dropout(x + bias, ratio, training_mode, seed=seed)
    return [_add_optional(y, skip), kept]


@microsoft("FusedConv")
@like(conv)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    activate = named_activations.by_position(activation, activation_params)
    return activate(_add_optional(conv(x, w, bias, **window), skip))


@microsoft("FusedGemm")
@like(gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Tensor:
    activate = named_activations.by_keyword(
        activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma
    )
    return activate(gemm(a, b, c, **options))


@microsoft("GemmFastGelu")
def gemm_fast_gelu(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(matmul(x, w), bias)


@microsoft("TransposeMatMul")
@microsoft("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def transpose(x: Tensor, transposed: int, batch_inside: int) -> Tensor:
        x = x.move(0, -2) if batch_inside else x
        return x.move(-1, -2) if transposed and x.rank > 1 else x

    return matmul(transpose(a, transA, transBatchA), transpose(b, transB, transBatchB)) * alpha


@microsoft("GroupNorm")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    one_of("activation", activation, 0, 1)
    channels_first = widened(x).move(-1, 1) if channels_last else widened(x)
    y = group_normalization(
        channels_first, widened(gamma), widened(beta), num_groups=groups, epsilon=epsilon
    )
    y = activations.swish(y) if activation else y
    return (y.move(1, -1) if channels_last else y).cast(x.dtype)


@microsoft("SkipGroupNorm", outputs=2)
@like(group_norm)
def skip_group_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, skip: Tensor, bias: Tensor | None = None, **options: Any
) -> list[Tensor]:
    """Returns the norm of a sum, and the sum. `skip` may be [N, C], for all pixels alike."""
    channels = x.rank - 1 if options.get("channels_last", 1) else 1
    if skip.rank == 2:
        skip = skip.reshape(*skip.shape, *[1] * (x.rank - 2)).move(1, channels)
    total = _add_optional(x, skip, None if bias is None else along(bias, channels, x.rank))
    return [group_norm(total, gamma, beta, **options), total]


@microsoft("SkipLayerNormalization", outputs=4)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _add_optional(x, skip, bias)
    return [*layer_normalization(total, gamma, beta, epsilon=epsilon, outputs=3), total]


@op("SimplifiedLayerNormalization", outputs=2)
def simplified_layer_normalization(
    x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    axes, wide = range(x.axis(axis), x.rank), widened(x)
    squares = reduce("add", wide * wide, axes)
    inverse = 1 / apply("sqrt", squares / (x.size // squares.size) + epsilon)
    return [rms_normalization(x, gamma, axis=axis, epsilon=epsilon), inverse]


@microsoft("SkipSimplifiedLayerNormalization", outputs=4)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _add_optional(x, skip, bias)
    y, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return [y, full(inverse.shape, 0, inverse.dtype), inverse, total]


@microsoft("EmbedLayerNormalization", outputs=3)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None = None,
    words: Tensor | None = None,
    positions: Tensor | None = None,
    segments: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    if words is None or positions is None or gamma is None:
        raise TypeError("an embedding or gamma is missing")
    indices = iota(ids.shape[1], live=True) if position_ids is None else position_ids
    total = gather(words, ids) + gather(positions, indices)
    if segments is not None and segment_ids is not None:
        total = total + gather(segments, segment_ids)
    (y,) = layer_normalization(total, gamma, beta, epsilon=epsilon, outputs=1)
    return [y, unmasked_counts(ids, mask), total]


def unmasked_counts(ids: Tensor, mask: Tensor | None) -> Tensor:
    """Returns how many tokens of each sequence the mask keeps, or zeros if there is no mask."""
    marked = full(ids.shape, 0, dtypes.INT32) if mask is None else eq(mask, 1).cast(dtypes.INT32)
    return reduce("add", marked, [1]).entry(1, 0)
