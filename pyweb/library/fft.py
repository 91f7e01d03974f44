"""The fast Fourier transform. A complex tensor has a last axis of two: real and imaginary part.

The algorithm is Cooley and Tukey's, with small DFTs as matrix products. A length with a large prime
factor becomes a convolution whose length is a power of two (Bluestein), so every length takes
O(n log n). The length is static, and the roots of unity are computed on the host in float64.
"""

import numpy as np

from pyweb.ir.dims import Size, minimum, prod
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import concat, matmul, pad
from pyweb.ir.tensor import OperandError, Tensor, constant

_LARGEST_RADIX = 32


def fft(x: Tensor, n: int, *, inverse: bool = False, onesided: bool = False) -> Tensor:
    """Returns the `n`-point transform of `x` [..., length, 1 or 2], which is real or complex.

    The signal is cut or padded with zeros to fit. With `onesided`, the spectrum has only its first
    n // 2 + 1 bins, as in NumPy's `rfft` and `irfft`, and the inverse is real: [..., n, 1].
    """
    if n < 1 or x.shape[-1] not in (1, 2):
        raise OperandError(f"{x} has no transform of length {n}")
    leading, half = x.shape[:-2], n // 2 + 1
    rows = _crop_or_pad(x.reshape(prod(leading), *x.shape[-2:]), axis=2, size=2)
    if inverse and onesided:  # the spectrum of a real signal is conjugate symmetric
        rows = _crop_or_pad(rows, axis=1, size=half)
        rows = concat([rows, _conjugate(rows.narrow(1, 1, n - half).flip(1))], 1)
    rows = _crop_or_pad(rows, axis=1, size=n)
    y = _unscaled_inverse(rows) / n if inverse else _cooley_tukey(rows)
    if onesided:
        y = y.narrow(2, 0, 1) if inverse else y.narrow(1, 0, half)
    return y.reshape(*leading, *y.shape[1:])


def _cooley_tukey(x: Tensor) -> Tensor:
    """Returns the transform of [rows, n, 2], splitting off the largest radix that divides n."""
    rows, n = x.shape[0], int(x.shape[1])
    if n <= _LARGEST_RADIX:
        return _dft_by_matmul(x)
    radix = max(r for r in range(1, _LARGEST_RADIX + 1) if n % r == 0)
    if radix == 1:
        return _bluestein(x)
    rest = n // radix
    columns = _dft_by_matmul(x.reshape(rows, radix, rest, 2).permute(0, 2, 1, 3))
    twiddles = _roots_of_unity(np.outer(np.arange(rest, dtype=np.int64), np.arange(radix)), n)
    columns = _multiply(columns, twiddles)
    inner = _cooley_tukey(columns.permute(0, 2, 1, 3).reshape(rows * radix, rest, 2))
    return inner.reshape(rows, radix, rest, 2).permute(0, 2, 1, 3).reshape(rows, n, 2)


def _unscaled_inverse(x: Tensor) -> Tensor:
    """Returns n times the inverse transform of [rows, n, 2]."""
    return _conjugate(_cooley_tukey(_conjugate(x)))


def _dft_by_matmul(x: Tensor) -> Tensor:
    """Returns the transform of [..., n, 2] as one product with a real matrix of 2n × 2n."""
    n = int(x.shape[-2])
    steps = np.arange(n, dtype=np.int64)
    roots = _roots_of_unity(np.outer(steps, steps), n)
    matrix = np.kron(roots.real, np.eye(2)) + np.kron(roots.imag, [[0, 1], [-1, 0]])
    y = matmul(x.reshape(*x.shape[:-2], 2 * n), constant(x.dtype.encode(matrix)))
    return y.reshape(*x.shape)


def _bluestein(x: Tensor) -> Tensor:
    """Returns the transform of [rows, n, 2] as a circular convolution with a chirp."""
    n = int(x.shape[1])
    size = 1 << (2 * n - 2).bit_length()
    chirp = _roots_of_unity(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    signal = pad(_multiply(x, chirp), 1, before=0, after=size - n, value=0)
    spectrum = _multiply(_cooley_tukey(signal), np.fft.fft(kernel) / size)
    return _multiply(_unscaled_inverse(spectrum).narrow(1, 0, n), chirp)


def _roots_of_unity(powers: Array, n: int) -> Array:
    """Returns exp(-2πi powers / n), rounded so that parts that should be zero are."""
    roots = np.exp(-2j * np.pi * (powers % n) / n)
    return np.asarray(np.round(roots, 15))


def _multiply(x: Tensor, factors: Array) -> Tensor:
    """Returns a complex tensor times a complex NumPy array, elementwise."""
    real = constant(x.dtype.encode(factors.real[..., None]))
    imaginary = constant(x.dtype.encode(np.stack([-factors.imag, factors.imag], -1)))
    return x * real + x.flip(-1) * imaginary


def _conjugate(x: Tensor) -> Tensor:
    return x * constant(x.dtype.encode([1, -1]))


def _crop_or_pad(x: Tensor, axis: int, size: Size) -> Tensor:
    kept = minimum(x.shape[axis], size)
    return pad(x.narrow(axis, 0, kept), axis, before=0, after=size - kept, value=0)
