"""onnxruntime's fusions of a norm with several MatMulNBits. The compiler fuses them again."""

import functools

from pyweb.frontend.onnx.ops.microsoft.blocks import matmul_n_bits
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.activations import gelu, swish
from pyweb.frontend.onnx.ops.standard.normalization import rms_normalization
from pyweb.ir.tensor import Tensor


@microsoft("MatMulNBitsMlp", outputs=2, gaps=True)
def matmul_n_bits_mlp(
    a: Tensor,
    skip: Tensor | None,
    gain: Tensor | None,
    gate_weights: Tensor,
    gate_scales: Tensor,
    gate_bias: Tensor | None,
    up_weights: Tensor,
    up_scales: Tensor,
    up_bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    activation: str,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    one_of("activation", activation, "silu", "gelu")
    total = a if skip is None else a + skip
    rows = total if gain is None else rms_normalization(total, gain, epsilon=epsilon)
    project = functools.partial(matmul_n_bits, rows, K=K, N=N, block_size=block_size, bits=bits)
    gate = project(gate_weights, gate_scales, bias=gate_bias)
    gate = swish(gate) if activation == "silu" else gelu(gate)
    return [gate * project(up_weights, up_scales, bias=up_bias), total]


@microsoft("MatMulNBitsQkv", outputs=4, gaps=True)
def matmul_n_bits_qkv(
    a: Tensor,
    skip: Tensor | None,
    gain: Tensor,
    q_weights: Tensor,
    q_scales: Tensor,
    q_bias: Tensor | None,
    k_weights: Tensor,
    k_scales: Tensor,
    k_bias: Tensor | None,
    v_weights: Tensor,
    v_scales: Tensor,
    v_bias: Tensor | None = None,
    *,
    K: int,
    Nq: int,
    Nkv: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    epsilon: float = 1e-6,
) -> list[Tensor]:
    total = a if skip is None else a + skip
    rows = rms_normalization(total, gain, epsilon=epsilon)
    project = functools.partial(matmul_n_bits, rows, K=K, block_size=block_size, bits=bits)
    return [
        project(q_weights, q_scales, bias=q_bias, N=Nq),
        project(k_weights, k_scales, bias=k_bias, N=Nkv),
        project(v_weights, v_scales, bias=v_bias, N=Nkv),
        total,
    ]
