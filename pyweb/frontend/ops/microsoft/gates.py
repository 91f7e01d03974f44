"""onnxruntime's gates and norms around the layers of a decoder. They compute in float32."""

import math

from pyweb.frontend.ops.microsoft.fused import microsoft
from pyweb.frontend.ops.registry import one_of, wide
from pyweb.frontend.ops.standard.activations import swish
from pyweb.ir import functions as f
from pyweb.ir.dims import Size
from pyweb.ir.tensor import Tensor, apply


def _unit(x: Tensor, *, width: Size, epsilon: float) -> Tensor:
    """Returns [..., n × width] as [..., n, width], each group at unit mean square."""
    groups = f.widened(x).reshape(*x.shape[:-1], x.shape[-1] // width, width)
    return f.normalize(groups, [-1], epsilon, centre=False)


@microsoft("GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    if gate_weight is not None:
        gate = apply("sigmoid", f.matmul(gate, gate_weight))
    return x + y * gate


@microsoft("GatedRMSNorm")
@wide
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    one_of("activation", activation, "silu", "swish", "sigmoid")
    y = (_unit(x, width=scale.size, epsilon=epsilon) * scale).reshape(*x.shape)
    return y * (apply("sigmoid", gate) if activation == "sigmoid" else swish(gate))


@microsoft("BranchwiseRMSNorm")
@wide
def branchwise_rms_norm(
    x: Tensor, scale: Tensor | None = None, *, epsilon: float = 1e-5, num_branches: int = 0
) -> Tensor:
    width = x.shape[-1] // (num_branches or 1)
    y = _unit(x, width=width, epsilon=epsilon)
    y = y if num_branches else y.reshape(*x.shape)
    if scale is not None:
        y = y * scale.reshape(scale.size // width, width)
    return y.reshape(*x.shape)


@microsoft("ScaledSiLU")
@wide
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    return swish(x * (alpha if scale is None else scale.reshape()))


@microsoft("EngramGate", outputs=2)
def engram_gate(
    key: Tensor,
    query: Tensor,
    value: Tensor,
    key_scale: Tensor,
    query_scale: Tensor,
    output_scale: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    """Gates `value` [B, S, H] by how well each branch's key and query [B, S, branches, H] agree."""

    def norm(x: Tensor, scale: Tensor) -> Tensor:
        return f.normalize(f.widened(x), [3], epsilon, centre=False) * f.widened(scale)

    products = norm(key, key_scale) * norm(query, query_scale)
    dot = f.reduce("add", products, [3]) / math.sqrt(int(key.shape[3]))
    root = apply("sqrt", apply("max", abs(dot), 1e-6))
    signed = f.where(dot > 0, root, f.where(dot < 0, -root, dot))
    y = apply("sigmoid", signed) * f.widened(value).unsqueeze(2)
    results = [y] if output_scale is None else [y, norm(y, output_scale)]
    return [x.cast(key.dtype) for x in results]
