"""onnxruntime's mixture-of-experts operators.

A router scores the experts for each token. The best `k` each apply a two-layer network to it, and
their results are summed with weights. The choice is a tensor of indices that never leaves the GPU.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyweb.frontend.onnx.ops.microsoft.float_blocks import float4_values
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import like, one_of
from pyweb.frontend.onnx.ops.standard.activations import gelu, relu, swish
from pyweb.frontend.onnx.ops.standard.packing import bit_fields
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import prod
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.experts import of_chosen, product, quantized_product
from pyweb.library.sort import top_k

_JITTER = 0.01  # of the sparse mixer, as in Phi-3.5-MoE
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "silu": swish,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "geglu": lambda x: gelu(x, approximate="tanh"),
}


@dataclass(frozen=True, kw_only=True)
class _Layer:
    """One layer of all experts. `weights` is [experts, N, K] once it is decoded."""

    weights: Tensor
    bias: Tensor | None
    kind: str = "float"  # or a `quant_type`
    bits: int = 0
    block: int = 0
    scales: Tensor | None = None
    zeros: Tensor | None = None
    global_scales: Tensor | None = None

    def __call__(self, x: Tensor, chosen: Tensor) -> Tensor:
        if self.kind == "int":
            y = self._integer_product(x, chosen)
        else:
            y = product(x, self._matrices(chosen))
        if self.global_scales is not None:
            y = y * of_chosen(self.global_scales, chosen).unsqueeze(2)
        return y if self.bias is None else y + of_chosen(self.bias, chosen)

    def _integer_product(self, x: Tensor, chosen: Tensor) -> Tensor:
        one_of("expert_weight_bits", self.bits, 2, 3, 4, 8)
        if self.scales is None or self.weights.dtype is not dtypes.UINT8:
            raise OperandError(f"the experts {self.weights} must be uint8, and have scales")
        experts, columns = self.scales.shape[:2]
        scales = self.scales.reshape(experts, columns, prod(self.scales.shape[2:]))
        data = self.weights.reshape(experts, columns, self.weights.size // (experts * columns))
        zeros = None
        if self.zeros is not None and self.bits != 3:  # those of 3 bits must be the default
            last = self.zeros.rank - 1
            zeros = bit_fields(self.zeros, self.bits, 8 // self.bits)
            zeros = zeros.narrow(last, 0, scales.shape[last]).reshape(*scales.shape)
        return quantized_product(x, chosen, data=data, scales=scales, zeros=zeros, bits=self.bits)

    def _matrices(self, chosen: Tensor) -> Tensor:
        """Returns the chosen matrices of floats of any width, times the scales of their blocks."""
        if self.kind == "float" or (self.kind == "fp8" and self.block <= 0):
            return of_chosen(self.weights, chosen)
        if self.scales is None:
            raise OperandError(f"the experts {self.weights} have no scales")
        scales = of_chosen(self.scales, chosen)
        if self.kind == "fp8":
            matrices = of_chosen(self.weights, chosen)
            for axis in (2, 3):
                scales = f.repeated(scales, axis, self.block).narrow(axis, 0, matrices.shape[axis])
            return matrices * scales
        # These are stored as [experts, K, N / 2].
        matrices = float4_values(f.gather(self.weights, chosen, clamped=True)).move(2, 3)
        return matrices * f.repeated(scales, 3, matrices.shape[3] // scales.shape[3])


def _best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the `k` highest scores and their experts. The later expert wins a tie."""
    values, indices = top_k(scores.flip(1), k)
    return values, f.stored(scores.shape[1] - 1 - indices)


def _sparse_mixer_weights(scores: Tensor, best: Tensor, chosen: Tensor) -> Tensor:
    """Returns each choice's softmax among the experts that score nearly as high as it does."""
    one_of("k", chosen.shape[1], 2)
    scores, best = scores.unsqueeze(1), best.unsqueeze(2)
    is_far = best - scores > 2 * _JITTER * apply("max", abs(scores), best)
    is_first = f.eq(f.iota(scores.shape[2], live=True), chosen.narrow(1, 0, 1).unsqueeze(2))
    is_taken = is_first & (f.iota(2, live=True).unsqueeze(1) > 0)
    terms = f.where(is_far | is_taken, 0, apply("exp", scores - best))
    return 1 / f.reduce("add", terms, [2]).entry(2, 0)


def _mixture(
    x: Tensor,
    scores: Tensor,
    layers: tuple[_Layer, _Layer, _Layer | None],
    mixing: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Tensor:
    """Routes the tokens and mixes their experts' results.

    The layers are the first, the last, and one whose result multiplies the activated first. Experts
    are weighted by their entries of `mixing`, or else by the softmax of `scores`.
    """
    one_of("activation_type", activation_type, "swiglu", *_ACTIVATIONS)
    one_of("swiglu_fusion", swiglu_fusion, 0, 1, 2)
    first, last, linear = layers
    tokens, experts = prod(x.shape[:-1]), first.weights.shape[0]
    if scores.shape != (tokens, experts) or not 1 <= k <= experts:
        raise OperandError(f"the scores {scores} do not choose {k} of {experts} experts for {x}")
    if x.is_empty:
        return x

    scores = f.widened(scores)
    best, chosen = _best(scores, k)
    if use_sparse_mixer:
        weights = _sparse_mixer_weights(scores, best, chosen)
    elif mixing is None and normalize_routing_weights:
        weights = f.softmax(best, [1])
    else:
        shares = f.softmax(scores, [1]) if mixing is None else f.widened(mixing)
        weights = f.take_along(shares, chosen, 1, clamped=True)
        if normalize_routing_weights:
            total = f.reduce("add", weights, [1])
            weights = f.where(f.eq(total, 0), 0, weights / total)

    rows = f.widened(x).reshape(tokens, 1, x.shape[-1])
    gate, up = first(rows, chosen), None if linear is None else linear(rows, chosen)
    if up is None and activation_type in ("swiglu", "geglu"):
        half = gate.shape[2] // 2
        if swiglu_fusion == 2:
            gate, up = gate.narrow(2, 0, half), gate.narrow(2, half, half)
        else:  # models that predate swiglu_fusion are interleaved too
            gate, up = gate.narrow(2, 0, half, step=2), gate.narrow(2, 1, half, step=2)
    if activation_type == "swiglu" and up is not None:
        if swiglu_limit_after_activation:
            gate = _at_most(swish(gate, alpha=activation_alpha), swiglu_limit)
        else:
            gate = swish(_at_most(gate, swiglu_limit), alpha=activation_alpha)
        up = up if math.isinf(swiglu_limit) else f.clip(up, -swiglu_limit, swiglu_limit)
        hidden = gate * (up + activation_beta)
    else:
        hidden = _ACTIVATIONS[activation_type](gate)
        hidden = hidden if up is None else hidden * up
    y = f.reduce("add", last(hidden, chosen) * weights.unsqueeze(2), [1])
    return y.reshape(*x.shape).cast(x.dtype)


def _at_most(x: Tensor, limit: float) -> Tensor:
    return x if math.isinf(limit) else apply("min", x, limit)


@microsoft("MoE", gaps=True)
@like(_mixture)
def moe(
    x: Tensor,
    scores: Tensor,
    weights1: Tensor,
    bias1: Tensor | None,
    weights2: Tensor,
    bias2: Tensor | None = None,
    weights3: Tensor | None = None,
    bias3: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    first, last = _Layer(weights=weights1, bias=bias1), _Layer(weights=weights2, bias=bias2)
    linear = None if weights3 is None else _Layer(weights=weights3, bias=bias3)
    return _mixture(x, scores, (first, last, linear), **attributes)


@microsoft("QMoE", gaps=True)
@like(_mixture)
def quantized_moe(
    x: Tensor,
    scores: Tensor,
    weights1: Tensor,
    scales1: Tensor | None,
    bias1: Tensor | None,
    weights2: Tensor,
    scales2: Tensor | None = None,
    bias2: Tensor | None = None,
    weights3: Tensor | None = None,
    scales3: Tensor | None = None,
    bias3: Tensor | None = None,
    zeros1: Tensor | None = None,
    zeros2: Tensor | None = None,
    zeros3: Tensor | None = None,
    mixing: Tensor | None = None,
    global_scales1: Tensor | None = None,
    global_scales2: Tensor | None = None,
    *,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Tensor:
    """Mixes quantized experts. `accuracy_level` only permits less precision.

    Without `mixing`, the chosen experts' weights always sum to 1, whatever
    `normalize_routing_weights` says. onnxruntime's CPU provider has it so.
    """
    one_of("quant_type", quant_type, "int", "fp4", "nvfp4", "fp8")
    one_of("weights_prepacked", weights_prepacked, -1, 0)

    def layer(weights: Tensor, bits: int, **parts: Tensor | None) -> _Layer:
        bits = bits or expert_weight_bits
        return _Layer(weights=weights, kind=quant_type, bits=bits, block=block_size, **parts)

    first = layer(
        weights1,
        fc1_expert_weight_bits,
        bias=bias1,
        scales=scales1,
        zeros=zeros1,
        global_scales=global_scales1,
    )
    last = layer(
        weights2,
        fc2_expert_weight_bits,
        bias=bias2,
        scales=scales2,
        zeros=zeros2,
        global_scales=global_scales2,
    )
    linear = None
    if weights3 is not None:
        linear = layer(weights3, fc3_expert_weight_bits, bias=bias3, scales=scales3, zeros=zeros3)
    if mixing is None:
        attributes["normalize_routing_weights"] = 1
    return _mixture(x, scores, (first, last, linear), mixing, **attributes)
