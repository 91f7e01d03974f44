"""The library's composites, computed on the host and compared with NumPy."""

import numpy as np
import pytest

from pyweb.errors import InputError
from pyweb.ir.evaluate import evaluate
from pyweb.ir.primitives import Window
from pyweb.ir.tensor import constant
from pyweb.library import optimizers, random
from pyweb.library.conv_transpose import col2im, conv_transpose
from pyweb.library.einsum import einsum
from pyweb.library.fft import fft
from pyweb.library.scaled_size import scaled_size
from pyweb.library.scan import scan
from pyweb.library.scatter import checked_index, scatter
from pyweb.library.sort import argsort, count_at_most, lexsort, top_k


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def check(tensor, expected):
    np.testing.assert_allclose(evaluate([tensor])[0], expected, atol=1e-9, strict=True)


@pytest.mark.parametrize("length", [1, 8, 9, 65, 600])
def test_scan(rng, length):
    x = rng.integers(-9, 9, (2, length, 3))
    check(scan("add", constant(x), 1), x.cumsum(1))


def test_a_segmented_scan_starts_anew_at_each_key(rng):
    keys, x = np.sort(rng.integers(0, 5, 100)), rng.normal(size=100)
    expected = np.concatenate([x[keys == key].cumsum() for key in range(5)])
    check(scan("add", constant(x), 0, keys=constant(keys)), expected)


@pytest.mark.parametrize("descending", [False, True])
def test_argsort_and_top_k_keep_ties_in_order(rng, descending):
    x = rng.integers(0, 6, (2, 3, 40))
    order = np.argsort(-x if descending else x, kind="stable").astype(np.int32)
    check(argsort(constant(x), descending=descending), order)
    values, indices = top_k(constant(x), 9, largest=descending)
    check(indices, order[..., :9])
    check(values, np.take_along_axis(x, order[..., :9], -1))


def test_lexsort(rng):
    rows = rng.integers(0, 3, (50, 3))
    check(lexsort(constant(rows), constant(np.arange(50))), np.lexsort(rows.T[::-1]))


@pytest.mark.parametrize("length", [0, 1, 30])
def test_count_at_most(rng, length):
    keys, queries = np.sort(rng.integers(0, 9, (2, length))), rng.integers(-1, 10, (2, 20))
    expected = [np.searchsorted(*row, side="right") for row in zip(keys, queries, strict=True)]
    check(count_at_most(constant(keys), constant(queries)), np.array(expected, np.int32))


REDUCTIONS = {
    "none": lambda rows: rows[-1],
    "add": lambda rows: rows.sum(0),
    "mul": lambda rows: rows.prod(0),
    "min": lambda rows: rows.min(0),
    "max": lambda rows: rows.max(0),
    "mean": lambda rows: rows.sum(0) // len(rows),
}


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_scatter(rng, reduction):
    data, updates = rng.integers(-4, 5, (9, 3)), rng.integers(-4, 5, (30, 3))
    targets = rng.choice([1, 2, 5, 7], 30).astype(np.int32)
    groups = [np.vstack([data[row], updates[targets == row]]) for row in range(9)]
    result = scatter(constant(data), constant(targets), constant(updates), reduction=reduction)
    check(result, np.array(list(map(REDUCTIONS[reduction], groups))))


def test_an_index_is_counted_from_the_front_and_checked():
    check(checked_index(constant(np.array([-1, 2])), 5), np.array([4, 2], np.int32))
    with pytest.raises(InputError):
        evaluate([checked_index(constant(np.array([5])), 5)])


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("n", [2, 32, 37, 74, 400, 2048])
def test_fft(rng, n):
    z = rng.normal(size=(2, 100)) + 1j * rng.normal(size=(2, 100))
    x, real = constant(as_pairs(z)), constant(z.real[..., None])
    check(fft(x, n), as_pairs(np.fft.fft(z, n)))
    check(fft(x, n, inverse=True), as_pairs(np.fft.ifft(z, n)))
    check(fft(real, n, onesided=True), as_pairs(np.fft.rfft(z.real, n)))
    check(fft(x, n, inverse=True, onesided=True), np.fft.irfft(z, n)[..., None])


def overlap_add(blocks, window):
    """Sums blocks [..., tap down, tap across, down, across] into an image with room to spare."""
    image = np.zeros((*blocks.shape[:-4], 40, 40))
    for i, j, y, x in np.ndindex(blocks.shape[-4:]):
        row, column = np.multiply((i, j), window.dilations) + np.multiply((y, x), window.strides)
        image[..., row, column] += blocks[..., i, j, y, x]
    return image[..., window.before[0] :, window.before[1] :]


WINDOWS = [
    Window((3, 2), strides=(1, 1), dilations=(1, 1), before=(0, 0), after=(0, 0)),
    Window((3, 2), strides=(2, 3), dilations=(1, 1), before=(1, 0), after=(0, 1)),
    Window((3, 2), strides=(2, 3), dilations=(3, 2), before=(2, 1), after=(1, 1)),
]


@pytest.mark.parametrize("window", WINDOWS)
def test_conv_transpose(rng, window):
    x, w = rng.normal(size=(2, 4, 5, 4)), rng.normal(size=(4, 3, *window.kernel))
    blocks = np.einsum("ngcyx,gcmij->ngmijyx", x.reshape(2, 2, 2, 5, 4), w.reshape(2, 2, 3, 3, 2))
    expected = overlap_add(blocks, window)[..., :9, :14].reshape(2, 6, 9, 14)
    check(conv_transpose(constant(x), constant(w), window, sizes=(9, 14), groups=2), expected)


@pytest.mark.parametrize("window", WINDOWS)
def test_col2im(rng, window):
    blocks = rng.normal(size=(2, 3, *window.kernel, *window.positions((9, 8))))
    result = col2im(constant(blocks.reshape(2, 18, -1)), (9, 8), window)
    check(result, overlap_add(blocks, window)[..., :9, :8])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("iji->j", [(3, 4, 3)]),
        ("...ij,...kj->...ki", [(2, 1, 3, 4), (5, 6, 4)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(rng, equation, shapes):
    operands = [rng.normal(size=shape) for shape in shapes]
    check(einsum(equation, list(map(constant, operands))), np.einsum(equation, *operands))


def key(seed, counter=0):
    return random.Key(*(constant(np.array(word, np.uint32)) for word in (seed, counter)))


def test_uniform_values_are_even_and_differ_by_seed_counter_and_stream():
    shape = (20_000,)
    draws = [random.uniform(k, shape) for k in (key(1), key(2), key(1, counter=1))]
    values = np.array(evaluate([*draws, random.uniform(key(1), shape, stream=1)]))
    assert 0 < values.min() < values.max() < 1
    np.testing.assert_allclose(np.sort(values[0]), np.linspace(0, 1, *shape), atol=0.02)
    np.testing.assert_allclose(np.corrcoef(values), np.eye(4), atol=0.03)
    check(random.uniform(key(1), shape), values[0])


def test_normal_values_have_the_moments_of_a_standard_normal():
    (values,) = evaluate([random.normal(key(1), key(1), (50_000,))])
    np.testing.assert_allclose([np.mean(values**k) for k in (1, 2, 4)], [0, 1, 3], 0.05, 0.02)


def test_classes_are_drawn_in_proportion():
    shares = np.array([0.2, 0.5, 0.3])
    (classes,) = evaluate([random.categorical(key(1), constant(np.log(shares)[None]), 20_000)])
    np.testing.assert_allclose(np.bincount(classes[0]) / 20_000, shares, atol=0.02)


def test_optimizers(rng):
    x, raw, first, second = rng.uniform(0.1, 1, (4, 5))
    tensors = list(map(constant, (x, raw, first, second)))
    shared = {"rate": constant(np.array(0.1)), "step": constant(np.array(3)), "l2": 0.01}
    gradient = raw + 0.01 * x

    def check_all(results, *expected):
        for tensor, array in zip(results, expected, strict=True):
            check(tensor, array)

    velocity = 0.9 * first + gradient
    check_all(optimizers.momentum(*tensors[:3], decay=0.9, **shared), x - 0.1 * velocity, velocity)
    results = optimizers.momentum(*tensors[:3], decay=0.9, nesterov=True, **shared)
    check_all(results, x - 0.1 * (gradient + 0.9 * velocity), velocity)

    squares = first + gradient**2
    results = optimizers.adagrad(*tensors[:3], epsilon=0, rate_decay=1, **shared)
    check_all(results, x - 0.1 / 4 * gradient / np.sqrt(squares), squares)

    m, v = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
    results = optimizers.adam(*tensors, beta1=0.9, beta2=0.99, epsilon=0, **shared)
    check_all(results, x - 0.1 * m / (1 - 0.9**3) / np.sqrt(v / (1 - 0.99**3)), m, v)


def test_a_scaled_size_is_the_product_in_float32(rng):
    for old, new in (2 ** rng.uniform(0, 26, (3000, 2))).astype(int).tolist():
        factor = np.float32(new / old)
        for size in (old, old + 1):
            assert scaled_size(size, float(factor)) == int(np.float32(size) * factor)
