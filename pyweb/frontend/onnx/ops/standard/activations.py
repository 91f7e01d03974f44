"""Activation functions."""

from pyweb.frontend.onnx.ops.registry import one_of, op, wide
from pyweb.ir import dtypes
from pyweb.ir.ops import clip, where
from pyweb.ir.tensor import Tensor, TensorLike, apply
from pyweb.library import activations


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return apply("max", x, 0)


@op("PRelu", since=7)
def prelu(x: Tensor, slope: TensorLike) -> Tensor:
    return where(x <= 0, x * slope, x)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return prelu(x, alpha)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x <= 0, alpha * apply("expm1", x), x)


@op("Selu", since=6)
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * apply("expm1", x / alpha), x)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(alpha * x + beta, 0, 1)


@op("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@op("Softplus")
def softplus(x: Tensor) -> Tensor:
    return activations.softplus(x)


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@op("Mish")
def mish(x: Tensor) -> Tensor:
    return x * apply("tanh", softplus(x))


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * apply("sigmoid", alpha * x)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    one_of("approximate", approximate, "none", "tanh")
    return activations.gelu(x, approximate=approximate)


@op("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    y = x if x.dtype.is_float else x.cast(dtypes.FLOAT32)
    return where(y < -lambd, y + bias, where(y > lambd, y - bias, 0)).cast(x.dtype)


@op("SwiGLU")
@wide
def swiglu(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(gate, alpha=alpha) * value


@op("GeGLU")
@wide
def geglu(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return gelu(gate, approximate=approximate) * value
