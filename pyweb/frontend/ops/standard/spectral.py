"""Fourier transforms and their windows. A complex tensor has a last axis of two.

The transform is Cooley and Tukey's, with small DFTs as matrix products. A length with a large prime
factor becomes a convolution of a smooth length (Bluestein), so every length takes O(n log n).
"""

import functools
from collections.abc import Sequence

import numpy as np

from pyweb.frontend.ops.context import known, known_size, on_host
from pyweb.frontend.ops.registry import op, wide
from pyweb.ir import dtypes
from pyweb.ir.dims import Size, minimum, prod
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.functions import concat, iota, matmul, pad, take
from pyweb.ir.tensor import OperandError, Tensor, constant

_LARGEST_RADIX = 32


def _roots(turns: Array, n: int) -> Array:
    """exp(-2πi turns / n), with exact zeros."""
    roots = np.exp(-2j * np.pi * (turns % n) / n)
    return np.asarray(np.round(roots, 15))


def _times(x: Tensor, factors: Array) -> Tensor:
    real = constant(x.dtype.encode(factors.real[..., None]))
    imaginary = constant(x.dtype.encode(np.stack([-factors.imag, factors.imag], -1)))
    return x * real + x.flip(-1) * imaginary


def _conjugate(x: Tensor) -> Tensor:
    return x * constant(x.dtype.encode([1, -1]))


def _direct(x: Tensor) -> Tensor:
    n = int(x.shape[-2])
    steps = np.arange(n, dtype=np.int64)
    roots = _roots(np.outer(steps, steps), n)
    matrix = np.kron(roots.real, np.eye(2)) + np.kron(roots.imag, [[0, 1], [-1, 0]])
    return matmul(x.reshape(*x.shape[:-2], 2 * n), constant(x.dtype.encode(matrix))).reshape(
        *x.shape
    )


def _transform(x: Tensor) -> Tensor:
    """Of [rows, n, 2]."""
    rows, n = x.shape[0], int(x.shape[1])
    if n <= _LARGEST_RADIX:
        return _direct(x)
    radix = max(r for r in range(1, _LARGEST_RADIX + 1) if n % r == 0)
    if radix == 1:
        return _by_convolution(x)
    rest = n // radix
    columns = _direct(x.reshape(rows, radix, rest, 2).permute(0, 2, 1, 3))
    turned = _times(columns, _roots(np.outer(np.arange(rest, dtype=np.int64), np.arange(radix)), n))
    inner = _transform(turned.permute(0, 2, 1, 3).reshape(rows * radix, rest, 2))
    return inner.reshape(rows, radix, rest, 2).permute(0, 2, 1, 3).reshape(rows, n, 2)


def _by_convolution(x: Tensor) -> Tensor:
    n = int(x.shape[1])
    size = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _times(
        _transform(pad(_times(x, chirp), 1, 0, size - n, 0)), np.fft.fft(kernel) / size
    )
    return _times(_conjugate(_transform(_conjugate(spectrum))).narrow(1, 0, n), chirp)


def _fitted(x: Tensor, axis: int, size: Size) -> Tensor:
    kept = minimum(x.shape[axis], size)
    return pad(x.narrow(axis, 0, kept), axis, 0, size - kept, 0)


def _fourier(x: Tensor, n: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the axis before the last."""
    if n < 1 or x.shape[-1] not in (1, 2):
        raise OperandError(f"{x} has no transform of length {n}")
    leading, half = x.shape[:-2], n // 2 + 1
    rows = _fitted(x.reshape(prod(leading), *x.shape[-2:]), 2, 2)
    if inverse and onesided:
        rows = _fitted(rows, 1, half)
        rows = concat([rows, _conjugate(rows.narrow(1, 1, n - half).flip(1))], 1)
    rows = _fitted(rows, 1, n)
    y = _conjugate(_transform(_conjugate(rows))) / n if inverse else _transform(rows)
    if onesided:
        y = y.narrow(2, 0, 1) if inverse else y.narrow(1, 0, half)
    return y.reshape(*leading, *y.shape[1:])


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
    place = x.axis(int(known_size(axis)))
    size = int(x.shape[place])
    n = (
        int(known_size(length))
        if length is not None
        else 2 * size - 2
        if inverse and onesided
        else size
    )
    return _fourier(x.move(place, -2), n, bool(inverse), bool(onesided)).move(-2, place)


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
    n = int(known_size(length) if length is not None else total if window is None else window.size)
    if hop < 1 or total < n:
        raise OperandError(f"{signal} holds no frame of {n} in steps of {hop}")
    starts = iota((total - n) // hop + 1, live=True) * hop
    frames = take(signal, starts.unsqueeze(1) + iota(n, live=True), 1, clamped=True)
    return _fourier(
        frames if window is None else frames * window.unsqueeze(1), n, False, bool(onesided)
    )


def _window(
    terms: Sequence[float], size: Tensor, *, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    n = int(known_size(size))
    angles = 2 * np.pi * np.arange(n) / max(n if periodic else n - 1, 1)
    values = sum((-1) ** k * term * np.cos(k * angles) for k, term in enumerate(terms))
    return constant(dtypes.from_code(output_datatype).encode(values))


op("HannWindow")(functools.partial(_window, (0.5, 0.5)))
op("BlackmanWindow")(functools.partial(_window, (0.42, 0.5, 0.08)))
op("HammingWindow")(functools.partial(_window, (25 / 46, 21 / 46)))


@op("HammingWindow", since=29)
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _window((alpha, beta), size, output_datatype=output_datatype, periodic=periodic)


def _triangles(dtype: DType, *inputs: Array) -> list[Array]:
    bands, length, rate, *hertz = (x.item() for x in inputs)
    low, high = 2595 * np.log10(1 + np.array(hertz) / 700)
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    bins, left, centre, right = (
        np.arange(length // 2 + 1)[:, None],
        edges[:-2],
        edges[1:-1],
        edges[2:],
    )
    rising, falling = (
        (bins - left) / np.maximum(centre - left, 1),
        (right - bins) / np.maximum(right - centre, 1),
    )
    return [
        dtype.encode(
            np.where(bins == centre, 1, np.clip(np.where(bins < centre, rising, falling), 0, 1))
        )
    ]


@op("MelWeightMatrix")
def mel_weight_matrix(*inputs: Tensor, output_datatype: int = 1) -> Tensor:
    make = functools.partial(_triangles, dtypes.from_code(output_datatype))
    if all(x.is_constant for x in inputs):
        return constant(make(*map(known, inputs))[0])
    return on_host(make, *inputs, reason="its edges are found in float64")[0]
