"""The float operators that onnxruntime has beyond today's standard."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import pyweb
from tests.graphs import assert_close, check, ints, model_of, noise, ort, reference, session_of

IMAGE = {"x": noise(2, 3, 5, 6)}


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (8, "Affine <alpha = 2.0, beta = -1.0> (x)"),
        (8, "Scale <scale = 3.0> (x)"),
        (8, "ScaledTanh <alpha = 2.0, beta = 0.5> (x)"),
        (8, "ParametricSoftplus <alpha = 2.0, beta = 90.0> (x)"),
        (8, "Crop <border = [1, 2, 2, 0]> (x)"),
        (8, "Crop <border = [1, 2, 0, 0], scale = [2, 4]> (x)"),
        (9, "DynamicSlice(x, starts, ends, axes)"),
        (4, "Reshape <shape = [0, -1, 2]> (x)"),
        (8, "MeanVarianceNormalization(x)"),
        (8, "MeanVarianceNormalization <across_channels = 1, normalize_variance = 0> (x)"),
        (8, "MemcpyFromHost(x)"),
    ],
)
def test_retired_operators(opset, call):
    constants = {"starts": ints(1, -3), "ends": ints(100, -1), "axes": ints(3, 2)}
    check(f"y = {call}", IMAGE, constants, oracle=ort, opset=opset)


def test_batch_normalization_of_opset_7_trains_each_element_apart():
    x, v = IMAGE["x"], abs(noise(3, 5, 6))
    average, variance = x.mean(0), x.var(0)
    inverse = 1 / np.sqrt(variance + 1e-5)
    running = [v * 0.9 + new * 0.1 for new in (average, variance)]
    expected = [(x - average) * inverse * v + v, *running, average, inverse]
    body = "y, a, b, c, d = BatchNormalization <spatial = 0> (x, v, v, v, v)"
    check(body, IMAGE, {"v": v}, oracle=lambda *_: expected, outputs="yabcd", opset=7)


BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.8, 0.7, 0.15], [-0.3, 0.2, 0.6, 1.4]])


@pytest.mark.parametrize(
    ("call", "constants"),
    [
        ("ExpandDims(x, a)", {"a": np.int32(-2)}),
        ("GatherND(x, i)", {"i": np.int32([[1, 2], [0, 1]])}),
        ('GridSample <mode = "bicubic"> (x, g)', {"g": noise(2, 3, 4, 2)}),
        ("Pad(x, p, v)", {"p": ints(0, 0, 1, 2, 0, 0, -1, 1), "v": np.float32([7])}),
        ("Trilu <upper = 0> (x, k)", {"k": np.int64(1)}),
        ("Range(a, b)", {"a": np.int32([2]), "b": np.int32([9])}),
        ("TransposeMatMul <transA = 1, alpha = 0.5> (x, x)", {}),
        (
            "ConvTransposeWithDynamicPads <strides = [2, 2]> (x, w, p, b)",
            {"w": noise(3, 2, 3, 3), "p": ints(1, 0, 2, 1), "b": noise(2)},
        ),
        ("UnfoldTensor <dim = 2, size = 2, step = 2> (x)", {}),
        ("UnfoldTensor <size = 4> (x)", {}),
        (
            "CropAndResize <extrapolation_value = 9.0> (x, boxes, i, size)",
            {"boxes": BOXES, "i": np.int32([1, 0, 1]), "size": np.int32([4, 7])},
        ),
        (
            'CropAndResize <mode = "nearest"> (x, boxes, i, size)',
            {"boxes": BOXES, "i": np.int32([1, 0, 1]), "size": np.int32([1, 3])},
        ),
    ],
)
def test_operators_on_images(call, constants):
    check(f"y = com.microsoft.{call}", IMAGE, constants, oracle=ort)


def test_unique_in_order_of_appearance():
    feeds = {"x": np.float32([2, 1, 1, 3, 4, 3])}
    check("y, i, n = com.microsoft.Unique(x)", feeds, oracle=ort, outputs="yin")


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_do_not_cancel_far_from_the_origin(metric, dtype):
    feeds = {"a": noise(5, 7, dtype=dtype) + 1000, "b": noise(4, 7, dtype=dtype) + 1000}
    expected = [cdist(*feeds.values(), metric).astype(dtype)]
    check(
        f'y = com.microsoft.CDist <metric = "{metric}"> (a, b)', feeds, oracle=lambda *_: expected
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_inverse_swaps_rows(dtype):
    feeds = {"x": noise(2, 3, 4, 4, dtype=dtype)}
    model = model_of("y = com.microsoft.Inverse(x)", feeds, axes={"x": [2, 3, "n", "n"]})
    session = session_of(model)
    for size in (4, 1, 7):
        x = (noise(2, 3, size, size) + 5 * np.eye(size)[::-1]).astype(dtype)
        x[..., 0, 0] *= size == 1
        expected = np.linalg.inv(x.astype(np.float64)).astype(dtype)
        assert_close(session.run(None, {"x": x}), [expected])


@pytest.mark.parametrize(
    "costs", [noise(1, 5, 9), noise(8, 3), (noise(7, 7, dtype=np.int32) % 2).astype(np.float32)]
)
def test_dynamic_time_warping(costs):
    check("y = com.microsoft.DynamicTimeWarping(x)", {"x": costs}, oracle=ort)


FIRST, LAST = "Transpose <perm = [0, 3, 1, 2]>", "Transpose <perm = [0, 2, 3, 1]>"


@pytest.mark.parametrize(
    ("call", "spelled"),
    [
        (
            "NhwcConv <pads = [1, 0, 1, 0]> (x, w)",
            f"v = {FIRST}(w) r = Conv <pads = [1, 0, 1, 0]> (t, v)",
        ),
        (
            'NhwcFusedConv <activation = "Relu"> (x, square, b, x)',
            "c = Conv(t, square, b) s = Add(c, t) r = Relu(s)",
        ),
        (
            "GemmFastGelu(x, m, b)",
            f'p = MatMul(x, m) s = Add(p, b) g = Gelu <approximate = "tanh"> (s) r = {FIRST}(g)',
        ),
        (
            "SkipGroupNorm <activation = 0, groups = 2> (x, b, b, skip, b)",
            f"""u = Unsqueeze(skip, pixels) s = Sum(x, u, b) f = {FIRST}(s)
                r = GroupNormalization <num_groups = 2> (f, b, b)""",
        ),
    ],
)
def test_operators_that_the_cpu_provider_lacks(call, spelled):
    constants = {"w": noise(4, 3, 2, 6), "square": noise(6, 6, 1, 1), "m": noise(6, 6)}
    constants |= {"b": noise(6), "skip": noise(2, 6), "pixels": ints(1, 2)}
    expected = reference(
        model_of(f"t = {FIRST}(x) {spelled} y = {LAST}(r)", IMAGE, constants), IMAGE
    )
    check(f"y = com.microsoft.{call}", IMAGE, constants, oracle=lambda *_: expected)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("com.microsoft.BeamSearch", "pyweb.generate"),
        ("com.microsoft.WhisperBeamSearch", "pyweb.generate"),
    ],
)
def test_refusals_name_the_way_out(name, advice):
    model = model_of(f"y = {name}(x)", IMAGE)
    with pytest.raises(pyweb.UnsupportedError, match=f"{name}.*{advice}"):
        session_of(model)
