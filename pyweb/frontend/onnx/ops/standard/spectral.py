"""Fourier transforms, their windows, and mel filters. A complex tensor has a last axis of two."""

import functools
from collections.abc import Sequence

import numpy as np

from pyweb.frontend.onnx.ops.context import known, known_size, on_host
from pyweb.frontend.onnx.ops.registry import op, wide
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.ops import iota, take
from pyweb.ir.tensor import OperandError, Tensor, constant
from pyweb.library.fft import fft


@op("DFT", since=20)
@wide
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int = -2,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    own_axis = x.axis(int(known_size(axis)))
    n = int(x.shape[own_axis])
    if length is not None:
        n = int(known_size(length))
    elif inverse and onesided:
        n = 2 * n - 2
    y = fft(x.move(own_axis, -2), n, inverse=bool(inverse), onesided=bool(onesided))
    return y.move(-2, own_axis)


@op("DFT", since=17)
def dft_17(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@op("STFT")
@wide
def stft(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    hop, total = int(known_size(step)), signal.shape[1]
    if length is not None:
        n = int(known_size(length))
    else:
        n = int(total if window is None else window.size)
    if hop < 1 or total < n:
        raise OperandError(f"{signal} holds no frame of {n} in steps of {hop}")
    starts = iota((total - n) // hop + 1, live=True) * hop
    frames = take(signal, starts.unsqueeze(1) + iota(n, live=True), 1, clamped=True)
    if window is not None:
        frames = frames * window.unsqueeze(1)
    return fft(frames, n, onesided=bool(onesided))


def _cosine_window(
    terms: Sequence[float], size: Tensor, *, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    """Returns the window terms[0] - terms[1] cos(θ) + terms[2] cos(2θ) - ..., over one period."""
    n = int(known_size(size))
    angles = 2 * np.pi * np.arange(n) / max(n if periodic else n - 1, 1)
    values = sum((-1) ** k * term * np.cos(k * angles) for k, term in enumerate(terms))
    return constant(dtypes.from_code(output_datatype).encode(values))


op("HannWindow")(functools.partial(_cosine_window, (0.5, 0.5)))
op("BlackmanWindow")(functools.partial(_cosine_window, (0.42, 0.5, 0.08)))
op("HammingWindow")(functools.partial(_cosine_window, (25 / 46, 21 / 46)))


@op("HammingWindow", since=29)
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _cosine_window((alpha, beta), size, output_datatype=output_datatype, periodic=periodic)


def _mel_filters(dtype: DType, *inputs: Array) -> list[Array]:
    """Returns triangular filters [bins, bands], whose edges are evenly spaced in mels."""
    bands, length, rate, *hertz = (x.item() for x in inputs)
    low, high = 2595 * np.log10(1 + np.array(hertz) / 700)
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    slopes = np.clip(np.where(bins < centre, rising, falling), 0, 1)
    return [dtype.encode(np.where(bins == centre, 1, slopes))]


@op("MelWeightMatrix")
def mel_weight_matrix(*inputs: Tensor, output_datatype: int = 1) -> Tensor:
    make = functools.partial(_mel_filters, dtypes.from_code(output_datatype))
    if all(x.is_constant for x in inputs):
        return constant(make(*map(known, inputs))[0])
    return on_host(make, *inputs, reason="its edges are found in float64")[0]
