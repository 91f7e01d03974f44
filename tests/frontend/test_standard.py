"""Operators at the sizes, opsets and types that ONNX's own cases leave out."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import pyweb
from pyweb.frontend.onnx.ops.registry import OPERATORS
from pyweb.ir import dtypes
from tests.graphs import (
    assert_close,
    check,
    explain,
    ints,
    model_of,
    noise,
    ort,
    result_of,
    session_of,
)


def test_every_operator_and_attribute_since_opset_7_is_known():
    schemas = sorted(
        onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version
    )
    current = {
        (x.domain, x.name, max(x.since_version, 7 if not x.domain else 1)): x for x in schemas
    }
    lacking = []
    for (domain, name, version), schema in current.items():
        found = [x for x in OPERATORS.get((domain, name), ()) if x.since <= version]
        if not found or not schema.attributes.keys() <= found[0].signature.parameters.keys():
            lacking.append((name, version))
    assert lacking == []


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)"),
        (9, 'y = Upsample <mode = "linear"> (x, scales)'),
        (10, "y = Resize(x, scales)"),
        (
            11,
            'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (x, no, scales)',
        ),
        (9, "y = Slice <starts = [1], ends = [-1], axes = [3]> (x)"),
        (9, "y, i = TopK <k = 2, axis = 2> (x)"),
        (10, "y = Clip <min = -0.5> (x)"),
        (10, 'y = Pad <pads = [0, 0, 1, 2, 0, 0, 2, 0], mode = "reflect"> (x)'),
        (11, "y = Softmax <axis = 2> (x)"),
        (11, "y = Hardmax(x)"),
        (11, "y, z = Split <axis = 1, split = [1, 2]> (x)"),
        (11, "u = Unsqueeze <axes = [0, -1]> (x) y = ReduceSum <axes = [2], keepdims = 0> (u)"),
        (9, "y = MeanVarianceNormalization(x)"),
        (13, "y = LRN <size = 3, alpha = 0.5> (x)"),
        (13, "y = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, boxes)"),
        (12, "v, y = MaxPool <kernel_shape = [2, 3], pads = [1, 1, 0, 1], storage_order = 1> (x)"),
        (12, 'y = Einsum <equation = "abii,abij,...j->b...a"> (s, x, x)'),
    ],
)
def test_older_opsets(opset, body):
    constants = {
        "scales": np.float32([1, 1, 2, 1.5]),
        "no": np.float32([]),
        "boxes": np.float32([[1, 0, 2, 9, 7], [0, 3, 3, 4, 30]]),
        "s": noise(2, 3, 4, 4),
    }
    oracle = {"oracle": ort} if "Einsum" not in body else {}
    check(body, {"x": noise(2, 3, 4, 6)}, constants, opset=opset, **oracle)


@pytest.mark.parametrize(
    ("attributes", "image", "weights"),
    [
        ('auto_pad = "SAME_UPPER", strides = [2, 2]', (1, 2, 8, 8), (2, 3, 3, 3)),
        ('auto_pad = "SAME_LOWER", strides = [2, 2]', (1, 2, 8, 8), (2, 3, 3, 3)),
        ("strides = [2], pads = [1, 1], output_padding = [1]", (2, 8, 9), (8, 4, 3)),
        ("strides = [2], pads = [1, 1], output_padding = [1], group = 8", (1, 8, 9), (8, 1, 3)),
        ("strides = [3, 1], dilations = [2, 3], group = 2", (1, 4, 3, 5), (4, 3, 2, 2)),
        ("strides = [4], output_padding = [3]", (1, 2, 3), (2, 2, 2)),
    ],
)
def test_conv_transpose(attributes, image, weights):
    axes = {"x": ["n", image[1], *[None] * (len(image) - 2)]}
    check(
        f"y = ConvTranspose <{attributes}> (x, w)",
        {"x": noise(*image)},
        {"w": noise(*weights)},
        oracle=ort,
        axes=axes,
    )


def test_resize_ties_and_other_ranks():
    check(
        'y = Resize <nearest_mode = "round_prefer_ceil"> (x, , , s)',
        {"x": noise(1, 1, 2, 2)},
        {"s": ints(1, 1, 7, 8)},
    )
    check('y = Resize <mode = "linear"> (x, , , s)', {"x": noise(2, 3, 5)}, {"s": ints(3, 7, 4)})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_one_resize_plan_serves_every_size(mode):
    body = f'y = Resize <mode = "{mode}"> (x, , scales)'
    constants = {"scales": np.float32([1, 1, 2, 0.75])}
    model = model_of(body, {"x": noise(1, 4, 5, 5)}, constants, axes={"x": [1, 4, "h", "w"]})
    session = session_of(model)
    for x in (noise(1, 4, 5, 8), noise(1, 4, 11, 30)):
        assert_close(session.run(None, {"x": x}), ort(model, {"x": x}))
    assert session.stats.plans_built == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("n", [1, 400, 1009, 2 * 37, 65536])
def test_fourier_transforms_of_any_length(n, dtype):
    x = (noise(2, n, 2) / 8).astype(dtype)
    spectrum = np.fft.fft(x.astype(np.float64) @ [1, 1j])
    session = session_of(model_of("y = DFT(x)", {"x": x}))
    assert_close(
        session.run(None, {"x": x}), [np.stack([spectrum.real, spectrum.imag], -1).astype(dtype)]
    )
    assert explain(session, {"x": x}).weight_bytes < 2**16 + 200 * n


@pytest.mark.parametrize("axes", [None, {"x": ["rows", "n"]}])
def test_long_scans_and_sorts(axes):
    x = noise(2, 70001, dtype=np.int64) - 50
    assert_close(
        [result_of("y = CumSum(x, last)", {"x": x << 30}, {"last": np.int64(1)}, axes=axes)],
        [(x << 30).cumsum(1)],
    )
    order = result_of(
        "v, y = TopK(x, k)", {"x": x.astype(np.float32)}, {"k": ints(70001)}, axes=axes
    )
    assert_close([order], [np.argsort(-x, kind="stable")])


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
@pytest.mark.parametrize("reduction", ["add", "max"])
def test_scatters_that_collide(dtype, reduction):
    feeds = {
        "x": noise(7, 3, dtype=dtype),
        "i": noise(900, 3, dtype=np.int64) % 12 - 6,
        "u": noise(900, 3, dtype=dtype),
    }
    session = check(f'["put"] y = ScatterElements <reduction = "{reduction}"> (x, i, u)', feeds)
    with pytest.raises(pyweb.InputError, match=r"ScatterElements node 'put'.*\[-7, 6\]"):
        session.run(None, feeds | {"i": feeds["i"] + 2})


def test_non_max_suppression_of_many_boxes():
    corners = abs(noise(2, 300, 2)) * 5
    feeds = {"boxes": np.concatenate([corners, corners + 2], 2), "scores": noise(2, 3, 300)}
    constants = {"most": ints(2**63 - 1), "overlap": np.float32([0.3]), "least": np.float32([0])}
    check(
        "y = NonMaxSuppression(boxes, scores, most, overlap, least)", feeds, constants, oracle=ort
    )


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
@pytest.mark.parametrize(
    "dtype", [x for x in dtypes.ALL if x.format and x is not dtypes.FLOAT8E8M0], ids=str
)
def test_narrow_floats_round_as_ml_dtypes_does(dtype, device):
    public = np.dtype(getattr(ml_dtypes, dtype.name))
    every = np.arange(2 ** (dtype.packed or dtype.bits)).astype(f"u{public.itemsize}").view(public)
    with np.errstate(all="ignore"):
        values = every.astype(np.float32)
        finite = np.unique(values[np.isfinite(values)])
        x = np.concatenate([finite, finite[1:] / 2 + finite[:-1] / 2, finite * np.float32(1.3)])
        expected = x.astype(public).astype(np.float32)
    body = f"n = Cast <to = {dtype.code}, saturate = 0> (x) y = Cast <to = 1> (codes)"
    feeds = {"x": x, "codes": every}
    narrowed, widened = session_of(model_of(body, feeds, outputs="ny"), device=device).run(
        None, feeds
    )
    assert narrowed.dtype == public
    np.testing.assert_array_equal(narrowed.astype(np.float32), expected)
    np.testing.assert_array_equal(widened, values)


def test_blocked_dequantization():
    constants = {"scale": np.float32([0.5, 2]), "zero": np.int8([0, 10])}
    body = "y = DequantizeLinear <axis = 0, block_size = 4> (x, scale, zero)"
    y = result_of(body, {"x": np.arange(10, 90, 10, np.int8)}, constants)
    assert y.tolist() == [5, 10, 15, 20, 80, 100, 120, 140]


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.int8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint2, 2)]
)
def test_weights_stay_quantized_in_gpu_memory(dtype, bits):
    constants = {"w": noise(1024, 513, dtype=np.int8).astype(dtype), "scale": abs(noise(8, 513))}
    feeds = {"x": noise(3, 1024)}
    session = check(
        "d = DequantizeLinear <axis = 0, block_size = 128> (w, scale) y = MatMul(x, d)",
        feeds,
        constants,
    )
    assert (
        explain(session, feeds).weight_bytes == 1024 * 513 * bits // 8 + constants["scale"].nbytes
    )


def test_seeded_random_values_have_their_distribution():
    body = """u = RandomUniform <shape = [100000], low = 2.0, high = 4.0, seed = 1.0> ()
              n = RandomNormal <shape = [100000], mean = 5.0, scale = 3.0, seed = 2.0> ()
              m = Multinomial <sample_size = 100000, seed = 3.0> (logits)
              a = RandomUniformLike(u) b = RandomUniformLike(u)
                  d = Dropout <seed = 4> (u, ratio, yes)"""
    constants = {
        "logits": np.log(np.float32([[1, 2, 7]])),
        "ratio": np.float32(0.25),
        "yes": np.array(True),
    }
    model = model_of(body, {}, constants, "unmdab")
    session = session_of(model)
    u, n, m, d, a, b = session.run(None, {})
    found = [
        u.min(),
        u.max(),
        u.mean(),
        n.mean() / 5,
        n.std() / 3,
        *np.bincount(m[0]) / 1e5,
        (d == 0).mean(),
        d.mean() / 3,
    ]
    np.testing.assert_allclose(found, [2, 4, 3, 1, 1, 0.1, 0.2, 0.7, 0.25, 1], atol=0.01)
    again = session.run(None, {})[0]
    assert (
        max(abs(np.corrcoef(*pair)[0, 1]) for pair in [(a, b), (u, again), (u[1:], u[:-1])]) < 0.02
    )
    assert_close(session_of(model, device="cpu").run(None, {})[:2], [u, n])


def test_an_unsupported_value_is_named():
    with pytest.raises(
        pyweb.UnsupportedError, match="Resize node 'y': mode='area' is not supported"
    ):
        result_of('y = Resize <mode = "area"> (x, , s)', {"x": noise(2)}, {"s": np.float32([2])})
