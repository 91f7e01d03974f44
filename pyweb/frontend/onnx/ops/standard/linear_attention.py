"""LinearAttention, whose keys and values are summed into a state of a fixed size."""

import math
from collections.abc import Sequence

from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, prod
from pyweb.ir.ops import full, repeated, widened
from pyweb.ir.tensor import OperandError, Tensor, apply, make

_MOST_ELEMENTS = 2**17  # that one column reads for a token; more would near a driver's loop cap


@op("LinearAttention", outputs=3)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    outputs: int,
) -> list[Tensor]:
    """Returns the output, the last state and, with a third output, the state after every token.

    `chunk_size` is only a hint. The kernel takes the tokens one by one.
    """
    one_of("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise OperandError(f"its decay and beta inputs do not suit the rule {update_rule!r}")
    for x in (query, key, value, past, decay, beta):
        if x is not None and not x.dtype.is_float:
            raise OperandError(f"{x} is not of a floating-point type")
    for name, number in (
        ("q_num_heads", q_num_heads),
        ("v_num_heads", v_num_heads or kv_num_heads),
    ):
        if kv_num_heads < 1 or number < 1 or number % kv_num_heads:
            raise OperandError(
                f"{name}={number} is not a positive multiple of kv_num_heads={kv_num_heads}"
            )
    (batch, count, _), heads = query.shape, v_num_heads or kv_num_heads
    dk, dv = int(query.shape[2] // q_num_heads), value.shape[2] // heads
    copies, queries = heads // kv_num_heads, q_num_heads // kv_num_heads
    tokens, state_shape = (batch, count, heads), (batch, heads, dk, dv)
    if (queries + 3) * dk > _MOST_ELEMENTS:
        raise UnsupportedError(f"{queries} queries a head of {dk} elements each are too many")

    def per_head(x: Tensor, *shape: int) -> Tensor:
        return repeated(x.reshape(batch, count, kv_num_heads, *shape), 2, copies)

    dtype, state_dtype = widened(query).dtype, (query if past is None else past).dtype
    initial = full(state_shape, 0, dtype) if past is None else _broadcast(past, state_shape)
    inputs = [per_head(query, queries, dk), per_head(key, dk), value.reshape(*tokens, dv), initial]
    if decay is not None:
        width = 1 if decay.shape[2] == heads else dk
        inputs.append(apply("exp", widened(decay).reshape(*tokens, width)))
    if beta is not None:
        inputs.append(_broadcast(beta, tokens).unsqueeze(3))

    shapes = [state_shape, (*tokens, queries, dv), (*tokens, dk, dv)][: max(outputs, 2)]
    if query.is_empty:
        parts = [initial, *(full(shape, 0, dtype) for shape in shapes[1:])]
    else:
        primitive = p.LinearAttention(
            scale=scale or 1 / math.sqrt(dk),
            decays=decay is not None,
            corrects=beta is not None,
            keeps_history=outputs > 2,
        )
        rows = sum(prod(shape[:-1]) for shape in shapes)
        parts = _cut(make(primitive, inputs, (rows, dv), dtype), shapes)
    state, y, *history = parts
    y = y.reshape(batch, count, heads * queries * dv)
    return [y.cast(query.dtype), *(x.cast(state_dtype) for x in (state, *history))]


def _broadcast(x: Tensor, shape: Shape) -> Tensor:
    if (expanded := x.expand(*shape)).shape != shape:
        raise OperandError(f"{x} does not broadcast to {list(shape)}")
    return expanded


def _cut(rows: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    """Splits consecutive rows into tensors of these shapes."""
    parts = []
    start: Size = 0
    for shape in shapes:
        count = prod(shape[:-1])
        parts.append(rows.narrow(0, start, count).reshape(*shape))
        start += count
    return parts
