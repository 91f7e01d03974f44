"""onnxruntime's linear attention, whose state has a fixed size. It is the standard recurrence."""

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard import linear_attention as standard
from pyweb.frontend.onnx.ops.standard.activations import softplus
from pyweb.ir import dims, dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size, prod
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.ragged import Ragged

_L2_EPSILON = 1e-12


def _with_heads(x: Tensor, *, width: Size, heads: int) -> Tensor:
    """Returns [B, T, n × width] with each head repeated, so that there are `heads` at the least."""
    batch, count, total = x.shape
    own = total // width
    if total % width != 0 or (own < heads and heads % own != 0):
        raise OperandError(f"{x} cannot be shared among {heads} heads of {width}")
    if own >= heads:
        return x
    spread = f.repeated(x.reshape(batch, count, own, width), 2, heads // own)
    return spread.reshape(batch, count, heads * width)


@microsoft("LinearAttention", outputs=2)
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
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    """Runs the standard LinearAttention, except that values may have more heads than keys.

    With `state_window`, the past and the present stack the states after that many last tokens.
    """
    width, count = query.shape[2] // q_num_heads, query.shape[1]
    y, state, *history = standard.linear_attention(
        _with_heads(query, width=width, heads=kv_num_heads),
        _with_heads(key, width=width, heads=kv_num_heads),
        value,
        past=past.entry(0, state_window - 1) if past is not None and state_window else past,
        decay=decay if "gated" in update_rule else None,
        beta=beta if "delta" in update_rule else None,
        q_num_heads=max(q_num_heads, kv_num_heads),
        kv_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
        chunk_size=chunk_size,
        outputs=3 if state_window else 2,
    )
    if state_window:
        kept = dims.minimum(count, state_window)
        states = history[0].narrow(1, count - kept, kept).move(1, 0)
        state = f.pad(states, 0, before=state_window - kept, after=0, value=0)
    return [y, state]


@microsoft("LinearAttentionGate", outputs=2)
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None
) -> list[Tensor]:
    decay = (decay_scale * softplus(f.widened(a) + dt_bias)).cast(a.dtype)
    return [decay] if b is None else [decay, apply("sigmoid", f.widened(b)).cast(b.dtype)]


@microsoft("GatedDeltaNet", outputs=3)
def gated_delta_net(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    offsets: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    past: Tensor | None = None,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    capture_count: Tensor | None = None,
    captures: Tensor | None = None,
    *,
    beta_activation: str = "none",
    chunk_size: int = 64,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    """Runs linear attention and its gates on [tokens, heads, width] or [B, T, heads, width].

    Its state is transposed: [B, heads, value width, key width]. Sequences of different lengths are
    padded with zeros, which leave a state as it is.
    """
    one_of("beta_activation", beta_activation, "none", "sigmoid")
    q, k, v = _queries_keys_values(query, key, value, past)
    leading, (heads, width) = v.shape[:-2], v.shape[-2:]
    tokens = prod(leading)
    if offsets is None and past is None and len(leading) == 1:
        raise OperandError("it needs cu_seqlens or initial_state, to tell the sequences apart")
    ragged = None if offsets is None else Ragged.of(offsets, tokens)

    def batched(x: Tensor) -> Tensor:
        """Returns a value for each token as [B, T, the rest]."""
        x = x.reshape(tokens, prod(x.shape[len(leading) :]))
        if ragged:
            return ragged.padded(x)
        batch = leading[0] if past is None else past.shape[0]
        return x.reshape(batch, tokens // batch, x.shape[1])

    if qk_l2_norm:
        q, k = (x / apply("sqrt", f.reduce("add", x * x, [-1]) + _L2_EPSILON) for x in (q, k))
    if decay is not None:
        decay = f.widened(decay).reshape(*leading, heads, prod(decay.shape[len(leading) + 1 :]))
        decay = batched(
            _log_decay(decay, a_log, dt_bias, activation=gate_activation, bound=gate_lower_bound)
        )
    if beta is not None:
        beta = f.widened(beta)
        beta = batched(apply("sigmoid", beta) if beta_activation == "sigmoid" else beta)
    key_heads, key_width = k.shape[-2:]
    q, k, v = map(batched, (q, k, v))
    before = f.full((q.shape[0], heads, key_width, width), 0, q.dtype)
    before = before if past is None else past.move(2, 3)
    y, state = linear_attention(
        q,
        k,
        v,
        past=before,
        decay=decay,
        beta=beta,
        q_num_heads=int(key_heads),
        kv_num_heads=int(heads),
        chunk_size=chunk_size,
        scale=scale,
        update_rule=update_rule,
    )
    y = (ragged.packed(y) if ragged else y).reshape(*leading, heads, width)
    updates = _transitions(before, k, v, decay=decay, beta=beta, count=state_update_capacity)
    if captures is not None:
        updates = f.where(f.eq(captures, 0), 0, updates)
    return [y.cast(query.dtype), state.move(2, 3), updates]


def _queries_keys_values(
    query: Tensor, key: Tensor | None, value: Tensor | None, past: Tensor | None
) -> list[Tensor]:
    """Returns q, k and v as float32 [..., heads, width].

    Packed ones are split by the state's shape.
    """
    if key is not None and value is not None:
        return [f.widened(x) for x in (query, key, value)]
    if past is None:
        raise OperandError("packed queries, keys and values need initial_state")
    _, heads, value_width, key_width = past.shape
    *leading, total = query.shape
    size, last = (total - heads * value_width) // 2, query.rank - 1
    parts = [
        (0, size, key_width),
        (size, size, key_width),
        (2 * size, total - 2 * size, value_width),
    ]
    return [
        f.widened(query).narrow(last, start, count).reshape(*leading, count // width, width)
        for start, count, width in parts
    ]


def _log_decay(
    x: Tensor, a_log: Tensor | None, bias: Tensor | None, *, activation: str, bound: float
) -> Tensor:
    """Returns the logarithm of the decay, from a projection [..., heads, 1 or width]."""
    one_of("gate_activation", activation, "none", "softplus", "qwen", "sigmoid", "kda")
    if activation == "none":
        return x
    heads = x.shape[-2]
    if a_log is None or bias is None:
        raise OperandError(f"the gate {activation!r} needs a_log and dt_bias")
    rate, x = apply("exp", a_log).unsqueeze(1), x + bias.reshape(heads, bias.size // heads)
    if activation in ("softplus", "qwen"):
        return -rate * softplus(x)
    return bound * apply("sigmoid", rate * x)


def _transitions(
    state: Tensor, k: Tensor, v: Tensor, *, decay: Tensor | None, beta: Tensor | None, count: int
) -> Tensor:
    """Returns what is needed to replay the first `count` tokens: their decays, keys and deltas.

    A token turns the state into `decay × state + key ⊗ delta`.
    """
    batch, heads, key_width, value_width = state.shape
    if not count:
        return f.full((batch, 0), 0, state.dtype)
    steps = f.iota(count, live=True)
    factors = f.full((batch, 1, heads), 1, state.dtype) if decay is None else apply("exp", decay)
    factors, k, v = (f.take(x, steps, 1, clamped=True) for x in (factors, k, v))
    keys = _with_heads(k, width=key_width, heads=int(heads))
    deltas = []
    for step in range(count):
        key = keys.entry(1, step).reshape(batch, heads, key_width, 1)
        delta = v.entry(1, step).reshape(batch, heads, 1, value_width)
        state = state * factors.entry(1, step).reshape(batch, heads, factors.shape[2] // heads, 1)
        if beta is not None:
            rate = f.take(beta, steps, 1, clamped=True).entry(1, step).reshape(batch, heads, 1, 1)
            delta = rate * (delta - f.reduce("add", state * key, [2]))
        state = state + key * delta
        deltas.append(delta)
    parts = (factors, k, f.stack(deltas, 1))
    return f.concat([x.reshape(batch, prod(x.shape[1:])) for x in parts], 1).cast(dtypes.FLOAT32)
