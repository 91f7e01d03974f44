"""An LSTM with 8-bit weights, whose activations are quantized dynamically."""

from collections.abc import Sequence

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import known_size, recur
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.frontend.onnx.ops.standard import named_activations
from pyweb.frontend.onnx.ops.standard.named_activations import Activation
from pyweb.frontend.onnx.ops.standard.quantization import dynamic_quantize, resident
from pyweb.frontend.onnx.ops.standard.recurrent import reverse_sequence
from pyweb.ir import dtypes
from pyweb.ir.ops import along, clip, full, iota, matmul, reduce, stack, where
from pyweb.ir.tensor import OperandError, Tensor

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _quantized_product(x: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
    """Rounds `x` to 8 bits over its own range, and multiplies it by int32 weights of `scale`."""
    codes, x_scale, zero = dynamic_quantize(x)
    total = matmul(codes.cast(dtypes.INT32) - zero.cast(dtypes.INT32), weights)
    return total.cast(dtypes.FLOAT32) * (x_scale * scale)


def _centred(codes: Tensor, zeros: Tensor, direction: int) -> Tensor:
    """Returns one direction's weights less their zero points, as int32."""
    own, zero = (resident(x).entry(0, direction).cast(dtypes.INT32) for x in (codes, zeros))
    return own - zero


@op("QuantizedCell", domain=INTERNAL, outputs=3)
def quantized_cell(
    iteration: Tensor,
    h: Tensor,
    c: Tensor,
    inputs: Tensor,
    r: Tensor,
    r_scale: Tensor,
    peepholes: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    functions: Sequence[Activation],
    coupled: bool,
    limit: float | None = None,
) -> list[Tensor]:
    """Computes one step, and returns the hidden state, the cell state and the output.

    `inputs` has every step's input, already projected. The gates lie side by side as i, o, f, c.
    """
    size, (on_gates, on_input, on_cell) = h.shape[1], functions
    steps_left = None if lengths is None else (lengths - iteration.cast(lengths.dtype)).unsqueeze(1)
    # What is quantized is the last output, which is zero for a sequence that had ended by then.
    last_output = h if steps_left is None else where(steps_left >= 0, h, 0)
    totals = inputs.entry(0, known_size(iteration)) + _quantized_product(last_output, r, r_scale)

    def total(index: int, peeped: Tensor | None = None) -> Tensor:
        x = totals.narrow(1, index * size, size)
        if peepholes is not None and peeped is not None:
            x = x + peepholes.narrow(0, index * size, size) * peeped
        return clip(x, -limit, limit) if limit else x

    admitted = on_gates(total(0, c))
    kept = 1 - admitted if coupled else on_gates(total(2, c))
    new_c = kept * c + admitted * on_input(total(3))
    new_h = on_gates(total(1, new_c)) * on_cell(new_c)
    if steps_left is None:
        return [new_h, new_c, new_h]
    active = steps_left > 0
    return [where(active, new_h, h), where(active, new_c, c), where(active, new_h, 0)]


@microsoft("DynamicQuantizeLSTM", outputs=3, gaps=True)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    """Runs an LSTM whose weights are transposed, as [direction, input, gates], and quantized.

    As in onnxruntime, the input is quantized once for all steps, and the hidden state anew in each
    step, over the whole batch. On several threads onnxruntime quantizes each thread's share of the
    batch apart; this is its result on one. The weights are widened once a run, before the loop.
    """
    one_of("direction", direction, *_BACKWARDS)
    directions, (count, batch, _), size = len(_BACKWARDS[direction]), x.shape, r.shape[1]
    if r.shape != (directions, size, 4 * size) or hidden_size not in (None, size):
        raise OperandError(f"the weights {r} do not suit its direction and hidden size")
    names = activations or ["Sigmoid", "Tanh", "Tanh"] * directions
    functions = named_activations.in_turn(names, alphas=activation_alpha, betas=activation_beta)
    zeros = full((directions, batch, size), 0, x.dtype)
    initial = [zeros if given is None else given for given in (initial_h, initial_c)]
    if x.is_empty:
        return [full((count, *zeros.shape), 0, x.dtype), zeros, zeros]
    if lengths is not None:  # steps that no sequence reaches must not widen the input's range
        x = where(along(iota(count, live=True), 0, 3) < reduce("max", lengths, [0]), x, 0)

    def in_step_order(y: Tensor, *, backwards: bool) -> Tensor:
        if not backwards:
            return y
        return y.flip(0) if lengths is None else reverse_sequence(y, lengths)

    sequences, finals = [], []
    for d, backwards in enumerate(_BACKWARDS[direction]):
        inputs = _quantized_product(x, _centred(w, w_zero, d), w_scale.entry(0, d))
        if b is not None:
            inputs += reduce("add", b.entry(0, d).reshape(2, 4 * size), [0])
        *states, outputs = recur(
            "QuantizedCell",
            count,
            states=[y.entry(0, d) for y in initial],
            captured=[
                in_step_order(inputs, backwards=backwards),
                _centred(r, r_zero, d),
                r_scale.entry(0, d),
                None if peepholes is None else peepholes.entry(0, d),
                lengths,
            ],
            entries=1,
            functions=functions[3 * d : 3 * d + 3],
            coupled=bool(input_forget),
            limit=clip,
        )
        sequences.append(in_step_order(outputs.reshape(count, batch, size), backwards=backwards))
        if lengths is not None:
            states = [where((lengths > 0).unsqueeze(1), y, 0) for y in states]
        finals.append(states)
    return [stack(sequences, 1), *(stack(parts, 0) for parts in zip(*finals, strict=True))]
