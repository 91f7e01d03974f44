"""Matrix products and attention."""

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.standard.normalization import softmax_axes
from pyweb.ir import primitives as p
from pyweb.ir.ops import attention, full, gather, matmul, reduce, softmax, where, widened
from pyweb.ir.tensor import OperandError, Tensor, apply

op("MatMul")(matmul)


@op("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.rank != 2:
        raise OperandError(f"{b} is not a matrix")
    y = matmul(a.move(-1, -2) if transA and a.rank > 1 else a, b.permute(1, 0) if transB else b)
    if not y.dtype.is_float and (alpha % 1 or beta % 1):
        raise UnsupportedError(f"alpha and beta on integers={(alpha, beta)!r} is not supported")
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)


def _split_factor(x: Tensor) -> tuple[Tensor, float]:
    """Returns (y, c) if `x` is y times a constant c of moderate size, and otherwise (x, 1).

    A factor that is taken into the attention kernel's scale spares a pass over its operand.
    """
    if isinstance(x.op, p.Elementwise) and x.op.function == "mul":
        for rest, factor in (x.inputs, x.inputs[::-1]):
            if isinstance(factor.op, p.Constant) and factor.op.array.size == 1:
                value = factor.dtype.decode(factor.op.array).item()
                if rest.rank == x.rank and 1e-6 < abs(value) < 1e6:
                    return rest, value
    return x, 1.0


@op("Attend", domain=INTERNAL)
def attend(
    q: Tensor,
    kt: Tensor,
    v: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    divide: bool,
    axis: int,
    flatten: bool,
    zero_nan: bool,
) -> Tensor:
    """Computes softmax(q kt scale + bias) v, which the attention pass has recognised.

    The pass sees no shapes, so only here is it known whether the fused primitive applies. If not,
    the products and the softmax are built apart. With `divide`, `scale` is a divisor.
    """
    scaling = "div" if divide else "mul"
    product = matmul(q, kt)
    scores = product if scale is None else apply(scaling, product, scale)
    scores = scores if bias is None else scores + bias
    axes = softmax_axes(scores, axis, flatten=flatten)
    can_fuse = (
        min(q.rank, kt.rank, v.rank) >= 2
        and not any(x.is_empty for x in (q, kt, v, scores))
        and list(axes) == [scores.rank - 1]
        and scores.shape[-2:] == product.shape[-2:]
        and (scale is None or (scale.rank <= 2 and scale.size == 1))
    )
    if not can_fuse:
        weights = softmax(scores, axes)
        return matmul(where(apply("isnan", weights), 0, weights) if zero_nan else weights, v)

    factor = 1.0
    if scale is not None:
        if isinstance(scale.op, p.Constant) and (
            given := scale.dtype.decode(scale.op.array).item()
        ):
            factor = given ** (-1 if divide else 1)
        else:
            q = apply(scaling, q, scale)
    (q, q_factor), (kt, k_factor) = _split_factor(q), _split_factor(kt)
    factor *= q_factor * k_factor
    bias = full((), 0, q.dtype) if bias is None else bias
    kind = p.Attention(factor, zero_masked=zero_nan, zero_nan=zero_nan)
    return attention(q, kt.move(-1, -2), v, bias=bias, op=kind)


@op("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """Multiplies each row by the matrices that `groups` chooses for it.

    It is a gather fused into a reduction, so the chosen matrices are never stored.
    """
    matrices = weights if transB else weights.move(1, 2)
    terms = widened(gather(matrices, groups)) * widened(x).unsqueeze(1).unsqueeze(1)
    y = reduce("add", terms, [3]).entry(3, 0).cast(x.dtype)
    return y if bias is None else y + gather(bias, groups)
