"""The shaders' scalar functions against NumPy in float64, or against exact integers."""

import math

import numpy as np
import pytest
from onnx import helper

from tests.graphs import result_of

_RANDOM = np.random.default_rng(0)
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2, 3, 2.5, 1e-30, 1e30, np.inf, -np.inf, np.nan])
FLOATS = np.concatenate(
    [
        SPECIAL,
        np.float32([14, -14, 200, -200, 1000, -1000]),
        np.linspace(-8, 8, 2001, dtype=np.float32),
        np.float32(1) + np.float32(2.0 ** -np.arange(1, 24)),
        np.float32(_RANDOM.choice([-1, 1], 2000) * 10 ** _RANDOM.uniform(-30, 30, 2000)),
    ]
)
UNARY = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    'Gelu <approximate = "tanh">': lambda x: (
        x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sign": np.sign,
}
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def assert_accurate(got, function, *inputs):
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) for x in inputs)).astype(got.dtype)
    np.testing.assert_allclose(got, expected, rtol=3e-5, atol=1e-30)


def pairs(values):
    return dict(zip("ab", (x.ravel() for x in np.meshgrid(values, values)), strict=True))


def integers(dtype):
    info = np.iinfo(dtype)
    edges = np.array([1, 2, 7, info.max, info.max // 3, info.min + 1], dtype)
    spread = _RANDOM.integers(info.min, info.max, 24, dtype) >> _RANDOM.integers(
        0, info.bits, 24, dtype
    )
    values = np.concatenate([edges, spread])
    return values[values != 0]


@pytest.mark.parametrize("op", UNARY)
def test_unary_functions_are_relatively_accurate(op):
    assert_accurate(result_of(f"y = {op} (x)", {"x": FLOATS}), UNARY[op], FLOATS)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Pow", np.power),
        ("Mod <fmod = 1>", np.fmod),
        ("Min", np.minimum),
        ("Max", np.maximum),
        ("Equal", np.equal),
        ("Less", np.less),
        ("GreaterOrEqual", np.greater_equal),
    ],
)
def test_binary_functions_on_special_values(op, function):
    feeds = pairs(SPECIAL)
    assert_accurate(result_of(f"y = {op} (a, b)", feeds), function, *feeds.values())


def test_whole_powers_are_exact():
    feeds = {"a": np.float32([-2000, -2, 0]), "b": np.float32([2, 3, 0])}
    assert result_of("y = Pow(a, b)", feeds).tolist() == [4_000_000, -8, 1]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Sub", lambda a, b: a - b),
        ("Mul", lambda a, b: a * b),
        ("Div", lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
        ("Mod", lambda a, b: a % b),
        ("Max", max),
    ],
)
def test_integers_are_exact_and_wrap(dtype, op, function):
    feeds = pairs(integers(dtype))
    exact = map(function, feeds["a"].tolist(), feeds["b"].tolist())
    expected = np.array([x % 2**64 for x in exact], np.uint64).astype(dtype)
    np.testing.assert_array_equal(result_of(f"y = {op}(a, b)", feeds), expected, strict=True)


def cast(x, dtype):
    return result_of(
        f"y = Cast <to = {helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}> (x)", {"x": x}
    )


@pytest.mark.parametrize("source", INTEGERS)
@pytest.mark.parametrize("target", [np.int8, np.uint16, np.int64, np.float32, bool])
def test_casts_from_integers(source, target):
    x = np.append(integers(source), source(0))
    np.testing.assert_array_equal(cast(x, target), x.astype(target), strict=True)


def test_casts_from_floats_truncate():
    x = np.float32([0.9, -0.9, -7.5, 2**31, -(2**40) - 2**20, 2**62])
    np.testing.assert_array_equal(cast(x, np.int64), x.astype(np.int64), strict=True)


def test_float16_rounds_to_nearest_even_and_overflows():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = np.concatenate(
        [FLOATS, -halves, (halves[1:] + halves[:-1]) / 2, np.float32([65519, 65520])]
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(cast(x, np.float16), x.astype(np.float16), strict=True)
