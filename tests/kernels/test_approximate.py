"""The kernels that round more than a plain float32 sum does: when they are chosen, and how much."""

import numpy as np
import pytest

import pyweb
from pyweb.devices.dot_products import has_dot4
from tests.graphs import (
    FAMILIES,
    assert_close,
    kernels_of,
    model_of,
    noise,
    ort,
    session_of,
)
from tests.kernel_cases import block_weights


def quantized(feeds, *, accuracy_level):
    attributes, (b, s) = block_weights(256, 70)
    attributes = attributes.replace(">", f", accuracy_level = {accuracy_level}>")
    return model_of(
        f"y = com.microsoft.MatMulNBits {attributes} (a, b, s)", feeds, {"b": b, "s": s}
    )


def test_int8_rows_are_as_close_as_onnxruntimes():
    feeds = {"a": noise(40, 256)}
    (exact,) = ort(quantized(feeds, accuracy_level=0), feeds)
    model = quantized(feeds, accuracy_level=4)
    session = session_of(model, "hardware")
    assert kernels_of(session, feeds) == ["round/int8", "matmul/int8"]
    (ours,), (theirs,) = session.run(None, feeds), ort(model, feeds)
    assert 0 < np.std(ours - exact) < 1.1 * np.std(theirs - exact)
    assert session.check(feeds) is None


def test_a_nan_stays_in_its_row_of_int8():
    feeds = {"a": noise(40, 256)}
    feeds["a"][7, 100] = np.nan
    (y,) = session_of(quantized(feeds, accuracy_level=4), "hardware").run(None, feeds)
    assert np.array_equal(np.isnan(y), np.broadcast_to(np.arange(40)[:, None] == 7, y.shape))


@pytest.mark.parametrize(
    ("level", "rows", "variants"),
    [(0, 40, "hardware"), (3, 40, "hardware"), (4, 1, "hardware"), (4, 40, "software")],
)
def test_other_products_keep_their_rows_in_float(level, rows, variants):
    feeds = {"a": noise(rows, 256)}
    got = session_of(quantized(feeds, accuracy_level=level), variants).run(None, feeds)
    assert_close(got, ort(quantized(feeds, accuracy_level=0), feeds))


@pytest.mark.parametrize(
    ("description", "ids", "expected"),
    [
        ("NVIDIA GeForce RTX 3060 Vulkan", (0x10DE, 0x2503), True),
        ("NVIDIA GeForce GTX 1060 Vulkan", (0x10DE, 0x1C03), True),
        ("NVIDIA GeForce GTX 1060 D3D12", (0x10DE, 0x1C03), False),
        ("NVIDIA GeForce GTX 970 Vulkan", (0x10DE, 0x13C2), False),
        ("AMD Radeon RX 6800 Vulkan", (0x1002, 0x73BF), True),
        ("AMD Radeon Graphics Vulkan", (0x1002, 0x1636), False),
        ("Intel(R) Iris(R) Xe Graphics Vulkan", (0x8086, 0x9A49), True),
        ("Intel(R) UHD Graphics 620 Vulkan", (0x8086, 0x5917), False),
        ("Apple M2 Metal", (0, 0), False),
        ("rdna-1", (0, 0), False),
        ("rdna-3", (0, 0), True),
    ],
)
def test_which_gpus_multiply_four_bytes_at_once(description, ids, expected):
    assert has_dot4(description, vendor_id=ids[0], device_id=ids[1]) == expected


@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("y = MatMul(x, w)", (67, 4099), (4099, 35)),
        ("y = MatMul(x, w)", (700, 50), (50, 771)),
        ("y = Conv <pads = [1, 1, 1, 1]> (x, w)", (1, 20, 9, 7), (13, 20, 3, 3)),
    ],
)
def test_fast_float16_is_opted_into_and_its_error_does_not_grow_with_depth(body, x, w):
    x, w = noise(*x, dtype=np.float16), noise(*w, dtype=np.float16)
    wide = {"x": x.astype(np.float32)}
    (exact,) = ort(model_of(body, wide, {"w": w.astype(np.float32)}), wide)
    model, errors = model_of(body, {"x": x}, {"w": w}), {}
    for entry in "01":
        options = pyweb.SessionOptions()
        options.add_session_config_entry("pyweb.variants", "hardware")
        options.add_session_config_entry("pyweb.fast_float16", entry)
        (y,) = pyweb.InferenceSession(model, options, device="webgpu").run(None, {"x": x})
        errors[entry] = np.std(y - exact) / np.std(exact)
    assert errors["0"] < 3e-4 < errors["1"] < 1.5e-3


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("pixel", [np.nan, np.inf, 1e7])
def test_an_output_of_a_convolution_depends_only_on_its_own_window(family, pixel):
    x = noise(1, 128, 32, 32)
    x[..., 16:, :] = 0
    model = model_of(
        "y = Conv <pads = [1, 1, 1, 1]> (x, w)", {"x": x}, {"w": noise(128, 128, 3, 3)}
    )
    session = session_of(model, family)
    (plain,) = session.run(None, {"x": x})
    assert_close([plain], ort(model, {"x": x}))
    assert not plain[..., 17:, :].any()
    x[0, 0, 7, 7] = pixel
    (changed,) = session.run(None, {"x": x})
    seen = np.zeros(plain.shape, bool)
    seen[..., 6:9, 6:9] = True
    np.testing.assert_array_equal(changed != plain, seen)
