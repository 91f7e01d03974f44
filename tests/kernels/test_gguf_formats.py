"""Each GGUF block type, read by each kernel, against the `gguf` package's values."""

import gguf
import numpy as np
import pytest

import pyweb
from tests.gguf_blocks import PACKED_TYPES, gguf_matrix
from tests.graphs import explain, model_of, noise, session_of

COLUMNS, DEPTH = 63, 512


def table_of(name, rows=COLUMNS, depth=DEPTH):
    """Returns a node that unpacks `w`, its constants, and the values that it should have."""
    data = gguf_matrix(name, rows, depth)
    node = f'w = DequantizePacked <format = "gguf:{name}", shape = [{rows}, {depth}]> (data)'
    values = gguf.dequantize(data, gguf.GGMLQuantizationType[name.upper()])
    return node, {"data": data.ravel()}, values


# Both families unpack by the same macros, so hardware's gets one type for each way to do that.
@pytest.mark.parametrize(
    ("name", "family"),
    [(name, "software") for name in PACKED_TYPES]
    + [(name, "hardware") for name in ("q5_1", "iq4_xs", "q2_k", "q4_k", "q6_k")],
)
def test_a_token_a_prompt_and_a_gather_read_one_packed_copy(name, family):
    node, constants, values = table_of(name)
    feeds = {"token": noise(1, DEPTH), "prompt": noise(5, DEPTH), "ids": np.int64([37, 0, -2, 5])}
    body = f"""{node}
               t = Transpose (w)
               a = MatMul (token, t)
               b = Gemm <transB = 1> (prompt, w)
               c = Gather (w, ids)"""
    session = session_of(model_of(body, feeds, constants, opset=29, outputs="abc"), variants=family)
    *products, rows = session.run(None, feeds)
    np.testing.assert_allclose(rows, values[feeds["ids"]], rtol=1e-6, atol=1e-7, strict=True)
    for x, y in zip((feeds["token"], feeds["prompt"]), products, strict=True):
        np.testing.assert_allclose(y, x.astype(np.float64) @ values.T, rtol=1e-4, atol=2e-4)
    report = explain(session, feeds)
    assert len(report.kernels) == 3
    assert report.weight_bytes < constants["data"].size * 1.1


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q5_1", "iq4_xs", "q2_k", "q6_k"])
def test_the_few_rows_of_a_batch(name):
    (node, constants, values), feeds = table_of(name), {"x": noise(3, DEPTH)}
    model = model_of(f"{node} y = Gemm <transB = 1> (x, w)", feeds, constants, opset=29)
    (y,) = session_of(model, variants="software").run(None, feeds)
    np.testing.assert_allclose(y, feeds["x"].astype(np.float64) @ values.T, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("name", PACKED_TYPES)
def test_numpy_widens_a_format_exactly(name):
    node, constants, values = table_of(name)
    feeds = {"one": np.float32([1])}
    model = model_of(f"{node}\n y = Mul (w, one)", feeds, constants, opset=29)
    np.testing.assert_array_equal(session_of(model, device="cpu").run(None, feeds)[0], values)


@pytest.mark.parametrize("name", ["q5_0", "q6_k"])
def test_a_table_larger_than_a_binding_stays_packed(name):
    node, constants, values = table_of(name, rows=640)
    feeds = {"x": noise(2, DEPTH), "ids": np.int64([599, 0, 300])}
    body = f"{node}\n a = Gemm <transB = 1> (x, w)\n b = Gather (w, ids)"
    model = model_of(body, feeds, constants, opset=29, outputs="ab")
    device = pyweb.Device()
    device._gpu.max_binding = 2**17
    session = session_of(model, device=device)
    product, rows = session.run(None, feeds)
    np.testing.assert_allclose(product, feeds["x"] @ values.T, rtol=1e-4, atol=2e-4)
    np.testing.assert_array_equal(rows, values[feeds["ids"]])
    assert explain(session, feeds).weight_bytes < constants["data"].size * 1.1
