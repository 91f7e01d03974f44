"""onnxruntime's gates and norms around the layers of a decoder. They compute in float32."""

import math

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of, wide
from pyweb.frontend.onnx.ops.standard.activations import swish
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod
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


@microsoft("SwiGLU")
@wide
def swiglu(
    gate: Tensor,
    up: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    limit: float = 0.0,
    round_activation: int = 0,
) -> Tensor:
    """Gates `up`, or else the second half of `gate`. It always rounds once, at the end."""
    if up is None:
        last, half = gate.rank - 1, gate.shape[-1] // 2
        gate, up = gate.narrow(last, 0, half), gate.narrow(last, half, half)
    if limit > 0:
        gate, up = apply("min", gate, limit), f.clip(up, -limit, limit)
    return swish(gate, alpha=activation_alpha) * (up + activation_beta)


def _in_branches(streams: Tensor, count: int) -> Tensor:
    """Returns streams as [..., branches, width]. With a `count`, they come flattened."""
    if not count:
        return streams
    return streams.reshape(*streams.shape[:-1], count, streams.shape[-1] // count)


def _gates_for(streams: Tensor, gates: Tensor) -> Tensor:
    """Returns gates as [..., branches, width or 1], from any form that the operators take."""
    *leading, branches, _ = streams.shape
    return gates.reshape(*leading, branches, prod(gates.shape[len(leading) :]) // branches)


@microsoft("HyperConnectionPreMix")
@wide
def hyper_connection_pre_mix(
    streams: Tensor, gates: Tensor, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Tensor:
    """Returns a weighted sum of the branches of a widened residual stream."""
    x = _in_branches(streams, num_branches)
    total = f.reduce("add", x * _gates_for(x, gates), [-2])
    return total.entry(x.rank - 2, 0) * reduction_scale


@microsoft("HyperConnectionPostMix")
@wide
def hyper_connection_post_mix(
    streams: Tensor, y: Tensor, gates: Tensor, mix: Tensor | None = None, *, num_branches: int = 0
) -> Tensor:
    """Mixes the branches of a widened residual stream, and adds a block's output `y` to each."""
    x = _in_branches(streams, num_branches)
    mixed = x if mix is None else f.matmul(mix.move(-1, -2), x)
    return (mixed + _gates_for(x, gates) * y.unsqueeze(y.rank - 1)).reshape(*streams.shape)
