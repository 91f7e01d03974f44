"""onnxruntime's causal depthwise convolutions, which carry their last inputs from run to run.

A kernel has only a few taps, so the convolution is a sum of shifted inputs: elementwise work that
fuses with its bias, its activation and the transposes around it.
"""

from collections.abc import Callable

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.activations import swish
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import prod
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.ragged import Ragged


def _convolved(
    tap: Callable[[int], Tensor], weights: Tensor, bias: Tensor | None, *, activation: str
) -> Tensor:
    """Returns the activated sum over the taps. `tap(j)` is what tap j reads, channels last."""
    one_of("activation", activation, "none", "silu", "swish")
    taps = f.widened(weights).entry(1, 0)
    first, *others = (f.widened(tap(j)) * taps.entry(1, j) for j in range(taps.shape[1]))
    y = sum(others, first)
    y = y if bias is None else y + f.widened(bias)
    return (y if activation == "none" else swish(y)).cast(weights.dtype)


def _reach(weights: Tensor, *, dilation: int) -> int:
    """Returns how many positions before its own an output reads."""
    if weights.rank != 3 or weights.shape[1] != 1 or dilation < 1:
        raise OperandError(f"{weights} with dilation {dilation} is no depthwise kernel of one axis")
    return (int(weights.shape[2]) - 1) * dilation


@microsoft("CausalConvWithState", outputs=3)
def causal_conv_with_state(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> list[Tensor]:
    """Convolves [B, C, T], or [B, T, ...] with `channels_last`, after the inputs that `past` has.

    With `state_window`, the past and the present stack the states after that many last positions.
    """
    one_of("ndim", ndim, 1)
    reach, channels = _reach(weights, dilation=dilation), weights.shape[0]
    if input_channels or input_channel_offset:
        x = x.narrow(2, input_channel_offset, channels)
    rows = x if channels_last else x.move(1, 2)
    (batch, count), kept = rows.shape[:2], state_length or reach
    is_state_in_rows = channels_last if state_channels_last < 0 else state_channels_last
    before = f.full((batch, kept, *rows.shape[2:]), 0, x.dtype)
    if past is not None:
        past = past.entry(0, state_window - 1) if state_window else past
        past = past if is_state_in_rows else past.move(1, 2)
        if past.shape != before.shape or kept < reach:
            raise OperandError(f"the state {past} does not suit {x} and the weights {weights}")
        before = past
    joined = f.concat([before, rows], 1)
    flat = joined.reshape(batch, kept + count, prod(rows.shape[2:]))
    y = _convolved(
        lambda j: flat.narrow(1, kept - reach + j * dilation, count),
        weights,
        bias,
        activation=activation,
    ).reshape(*rows.shape)

    present = joined.narrow(1, count, kept)
    if state_window:
        ends = f.iota(state_window, live=True) + (count - state_window + 1)
        states = f.take(joined, ends.unsqueeze(1) + f.iota(kept, live=True), 1, clamped=True)
        present = f.where(f.along(ends > 0, 1, states.rank), states, 0).move(1, 0)
    first = f.pad(rows, 1, before=0, after=state_update_capacity, value=0)
    return [
        y if channels_last else y.move(2, 1),
        present if is_state_in_rows else present.move(-1, -2),
        first.narrow(1, 0, state_update_capacity),
    ]


@microsoft("VarlenCausalConvWithState", outputs=3, gaps=True)
def varlen_causal_conv_with_state(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    past: Tensor,
    capture_count: Tensor | None = None,
    kernel_delta: Tensor | None = None,
    previous_mask: Tensor | None = None,
    *,
    activation: str = "none",
    delta_offset: int = 0,
    dilation: int = 1,
    group_size: int = 1,
    state_update_capacity: int = 0,
) -> list[Tensor]:
    """Convolves sequences that lie one after another in [tokens, C], each after its own past."""
    one_of("kernel_delta", kernel_delta, None)
    one_of("previous_mask", previous_mask, None)
    reach, ragged = _reach(weights, dilation=dilation), Ragged.of(offsets, x.shape[0])
    if past.shape != (ragged.starts.size, x.shape[1], reach):
        raise OperandError(f"the state {past} does not suit {x} and the weights {weights}")

    def at(owners: Tensor, positions: Tensor) -> Tensor:
        """Returns the inputs at some positions of their sequences.

        Negative ones are in the past.
        """
        new = f.gather(x, f.gather(ragged.starts, owners, clamped=True) + positions, clamped=True)
        if not reach:
            return new
        old = f.gather(past.move(1, 2), owners, positions + reach, clamped=True)
        return f.where(positions.unsqueeze(-1) < 0, old, new)

    y = _convolved(
        lambda j: at(ragged.owners, ragged.positions + (j * dilation - reach)),
        weights,
        bias,
        activation=activation,
    )
    sequences, lengths = f.iota(past.shape[0], live=True).unsqueeze(1), ragged.lengths.unsqueeze(1)
    present = at(sequences, lengths - reach + f.iota(reach, live=True)).move(1, 2)
    steps = f.iota(state_update_capacity, live=True)
    is_captured = steps < lengths
    if capture_count is not None:
        is_captured &= steps < capture_count.cast(dtypes.INT32).unsqueeze(1)
    return [y, present, f.where(is_captured.unsqueeze(2), at(sequences, steps), 0)]
