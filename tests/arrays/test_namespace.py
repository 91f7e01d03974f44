"""Every function of `pyweb.numpy` gives what NumPy gives, on seeded arguments."""

import inspect
import warnings
import zlib

import array_api_strict
import numpy as np
import pytest

import pyweb
import pyweb.numpy as xp
from pyweb.numpy._trees import map_leaves
from tests.arrays.cases import CASES, Draw

TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-12}
CREATION = {"zeros", "ones", "full", "eye", "arange", "linspace"}


def assert_same(got, want):
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(got, xp.Array):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if tolerance := TOLERANCES.get(want.dtype.name):
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)
    else:
        assert not isinstance(want, np.ndarray) and got == want


def check(name, device, seeds):
    for seed in seeds:
        call, args, kwargs = CASES[name](Draw([zlib.crc32(name.encode()), seed]))
        with warnings.catch_warnings(action="ignore"):  # of NaN, and of float64 on the host
            want = call(np, *args, **kwargs)
            moved, named = map_leaves(
                lambda x: xp.asarray(x, device=device) if isinstance(x, np.ndarray) else x,
                (args, kwargs),
            )
            named |= {"device": device} if name in CREATION else {}
            try:
                got = call(xp, *moved, **named)
                assert_same(got, want)
                if name == "nextafter":  # which no tolerance would tell from its operand
                    np.testing.assert_array_equal(got, want)
            except Exception as error:
                error.add_note(f"{name}, seed {seed}: {args} {kwargs}")
                raise


@pytest.mark.parametrize("name", CASES)
def test_the_meaning_is_numpys(name):
    check(name, "cpu", range(12))


@pytest.mark.parametrize("name", CASES)
def test_the_gpu_agrees(name):
    check(name, "webgpu", range(12, 14))


@pytest.mark.models
@pytest.mark.parametrize("name", CASES)
def test_many_more_arguments(name):
    check(name, "cpu", range(14, 200))
    check(name, "webgpu", range(12))


def test_a_backward_slice_from_before_the_start_is_empty():
    x = xp.asarray([1, 2, 3], device="cpu")
    assert np.asarray(x[-3::-1]).tolist() == [1]
    assert np.asarray(x[-4::-1]).tolist() == []
    assert np.asarray(x.at[-4::-2].set(9)).tolist() == [1, 2, 3]


def test_every_function_has_a_case():
    functions = {name for name in xp.__all__ if inspect.isfunction(getattr(xp, name))}
    assert functions <= CASES.keys()


def test_the_standards_names_and_parameters_are_all_there():
    own = {"fft", "linalg", "complex64", "complex128", "Device", "__version__"}
    names = {x for x in array_api_strict.__all__ if "strict" not in x.lower()} - own
    assert xp.__array_api_version__ == array_api_strict.__array_api_version__
    for name in names:
        ours, theirs = getattr(xp, name), getattr(array_api_strict, name)
        if inspect.isfunction(theirs):
            parameters = inspect.signature(theirs).parameters.values()
            keywords = {
                x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
            }
            assert keywords <= inspect.signature(ours).parameters.keys(), name


def test_descending_sorts_are_stable():
    x = Draw(0).array("int8", (3, 40))
    for name in ("sort", "argsort"):
        want = getattr(array_api_strict, name)(array_api_strict.asarray(x), descending=True)
        assert_same(getattr(xp, name)(xp.asarray(x), descending=True), np.from_dlpack(want))


def test_where_the_standard_is_silent_nothing_becomes_float64():
    whole = xp.asarray([1, 2, 4])
    assert (whole.dtype, xp.asarray([0.5]).dtype, xp.zeros(2).dtype) == ("int64", "f4", "f4")
    for got in (whole / 2, whole * 0.5, whole * xp.asarray(0.5), xp.sqrt(whole**2) / 2):
        assert_same(got, np.float32([0.5, 1, 2]))
    assert_same(whole.mean(), np.float32(7 / 3))
    assert (xp.ones(2, dtype=xp.float16) * 0.5).dtype == "float16"
    with pytest.raises(TypeError, match="no integer type holds"):
        whole + whole.astype(xp.uint64)
    with pytest.raises(OverflowError):
        whole.astype(xp.uint8) + 300
    assert (whole.astype(xp.uint8) < 300).tolist() == [True] * 3


def test_float64_is_never_rounded():
    x = np.array([1 + 1e-12, 0.1])
    for got in (xp.asarray(x) * 0.1, xp.asarray([x])[0] * 0.1, xp.full(2, 0.1, dtype="f8") * x):
        np.testing.assert_array_equal(got, x * 0.1, strict=True)
    assert xp.asarray(x[0]).dtype == xp.asarray(list(x)).dtype == np.float64
    with pytest.warns(RuntimeWarning, match="float64"):
        got = pyweb.jit(lambda x, step: x * (step / 3))(x, 0.1)
    np.testing.assert_array_equal(got, x * (0.1 / 3), strict=True)
    with pytest.raises(TypeError, match="float64"):
        xp.zeros(2).at[:].set(x)
    with pytest.raises(TypeError, match="static_argnames"):
        pyweb.jit(lambda x, step: x.astype(xp.float64) * step)(xp.ones(2), 0.1)


def test_methods_and_operators():
    a, b = Draw(0).array("int32", (3, 4)), Draw(1).array("int32", (4,)) | 1

    def expressions(a, b):
        return [
            *(a + b, 3 - a, a * b, a // b, 50 // b, a % b, a**2, a @ b, -a, +a, abs(a), ~a),
            *(a & b, 5 | a, a ^ b, a << 2, a >> 1, a < b, a <= 0, a < 1, a >= b, a == b, a != 1),
            *(a.T, a.mT, a.reshape(2, -1), a.reshape((6, 2)), a.transpose(1, 0), a.flatten()),
            *(a.sum(0), a.max(axis=1), a.argmin(), a.cumsum(1), a.clip(0, 3), a.dot(b), a.any()),
            *(a[[0, 2]], a[:, [True, False, True, False]], a.astype("int8"), a.copy(), list(a)),
            *(np.sum(a), np.transpose(a), len(a), a.size, a.ndim, int(a[1, 1]), a.tolist()),
        ]

    assert_same(expressions(*(xp.asarray(x, device="cpu") for x in (a, b))), expressions(a, b))
    assert_same(a + xp.asarray(b), a + b)
    assert repr(xp.asarray([1.5, 2])) == "Array([1.5, 2. ], dtype=float32)"
    assert f"{xp.asarray(0.25):.1%}" == "25.0%"


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x + x.T, ValueError),
        (lambda x: x @ x, ValueError),
        (lambda x: x.reshape(4, -1), ValueError),
        (lambda x: x.sum(axis=(0, 0)), ValueError),
        (lambda x: x.sum(axis=2), ValueError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: xp.concat([x, x[:0, :2]]), ValueError),
        (lambda x: xp.einsum("ii", x), ValueError),
        (lambda x: xp.einsum("ij->k", x), ValueError),
        (lambda x: xp.zeros((2, -1)), ValueError),
        (lambda x: x.at[0].set(x), ValueError),
        (lambda x: bool(x), ValueError),
        (lambda x: x + x.to_device("cpu"), ValueError),
        (lambda x: x[2], IndexError),
        (lambda x: x[0, 0, 0], IndexError),
        (lambda x: x[0.5], IndexError),
        (lambda x: x[x[0] > 0], IndexError),
        (lambda x: x[xp.asarray([2])], pyweb.InputError),
        (lambda x: x.at[xp.asarray([-3])].add(1), pyweb.InputError),
        (lambda x: xp.asarray([1j]), TypeError),
        (lambda x: xp.asarray(["text"]), TypeError),
        (lambda x: x + np.ma.masked_less(np.ones(3, "f4"), 2), TypeError),
        (lambda x: xp.sum([1, 2]), TypeError),
    ],
)
def test_bad_operands_are_refused(call, error):
    with pytest.raises(error):
        call(xp.asarray(np.ones((2, 3), np.float32)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arrays_are_immutable(dtype, monkeypatch):
    monkeypatch.delenv("SCIPY_ARRAY_API", raising=False)
    source = np.zeros(3, dtype)
    x = other = xp.asarray(source)
    source[0] = np.asarray(x)[1] = 5
    other += 1
    with pytest.raises(TypeError, match=r"x\.at\[index\]\.set"):
        x[0] = 1
    assert x.tolist() == [0, 0, 0]


def test_new_sizes_and_numbers_compile_nothing():
    def work(n):
        x = xp.arange(n, dtype=xp.float32) * (n / 7) + n
        return x[n - 3] + x[2 : n - 1].sum() + xp.full(n, 0.5 * n)[-n // 2]

    work(9)
    counts = xp._operation._runner(xp.zeros(1).device).engine.executor.counts
    before = counts.plans_built
    for n in (10, 13, 50):
        x = np.arange(n) * (n / 7) + n
        assert_same(work(n), np.float32(x[n - 3] + x[2 : n - 1].sum() + 0.5 * n))
    assert counts.plans_built == before
