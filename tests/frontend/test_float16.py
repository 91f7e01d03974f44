"""What keeps its type in a float16 model, which computes in float32 between its nodes."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import pyweb
from tests.decoders import PROMPT, decoder
from tests.graphs import assert_close, explain, ints, kernels_of, model_of, noise, ort, session_of


def half(*shape, seed=0):
    return noise(*shape, dtype=np.float16, seed=seed)


def storing_float16(model):
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.float32_activations", "0")
    return pyweb.InferenceSession(model, options)


WEIGHTS = {
    "a product": ("y = MatMul(x, w)", half(5, 64), half(64, 64)),
    "merged products": (
        "a = MatMul(x, w) t = Transpose(w) b = MatMul(x, t) y = Add(a, b)",
        half(5, 64),
        half(64, 64),
    ),
    "a convolution": ("y = Conv <pads = [1, 1, 1, 1]> (x, w)", half(1, 8, 5, 5), half(8, 8, 3, 3)),
    "a table that is tied to a product": (
        "e = Gather(w, x) r = Relu(e) y = Gemm <transB = 1> (r, w)",
        ints(3, 1, 60),
        half(64, 32),
    ),
    "an elementwise factor": ("t = Transpose(w) y = Mul(x, t)", half(16, 32), half(32, 16)),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_stay_float16_and_cost_no_dispatch(name):
    body, x, w = WEIGHTS[name]
    model, feeds = model_of(body, {"x": x}, {"w": w}), {"x": x}
    session, stored = session_of(model), storing_float16(model)
    assert_close(session.run(None, feeds), ort(model, feeds))
    assert explain(session, feeds).weight_bytes == w.nbytes * (2 if "merged" in name else 1)
    assert len(kernels_of(session, feeds)) <= len(kernels_of(stored, feeds))


ATTEND = "t = Transpose <perm = [0, 1, 3, 2]> (present) s = MatMul(r, t) p = Softmax(s)"
CACHES = {
    "joined": f"""r = Tanh(x) present = Concat <axis = 2> (past, r) {ATTEND}
        y = MatMul(p, present)""",
    "updated": """f = Reshape(x, flat) r = Tanh(f) y, present, value =
        com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
        (r, r, r, past, past, last, total)""",
}


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_is_never_copied_to_float32(name):
    feeds = {"x": half(1, 2, 1, 16), "past": half(1, 2, 199, 16)}
    constants = {"flat": ints(1, 1, 32), "last": np.int32([199]), "total": np.int32(200)}
    model = model_of(CACHES[name], feeds, constants, outputs=["y", "present"])
    session = session_of(model)
    assert_close(session.run(None, feeds), ort(model, feeds))
    as_stored = explain(storing_float16(model), feeds).live_bytes
    assert explain(session, feeds).live_bytes < as_stored + feeds["past"].nbytes / 4


def test_bits_are_those_of_the_rounded_value():
    x = half(8)
    model = model_of("q = Mul(x, x) y = BitCast <to = 4> (q)", {"x": x}, opset=26)
    assert_close(session_of(model).run(None, {"x": x}), [(x * x).view(np.uint16)])


def test_with_float16_stored_every_node_rounds_for_all_its_readers():
    feeds = {"x": np.float16([[2048, 3], [1, 1]]), "a": half(64), "b": half(64, seed=1)}
    body = """s = ReduceSum <keepdims = 0> (x, one) m, i = TopK(s, one) y = GreaterOrEqual(s, m)
        p = Mul(a, b) q = Add(p, a) z = Sub(q, p)"""
    session = storing_float16(model_of(body, feeds, {"one": ints(1)}, outputs=["y", "z"]))
    y, z = session.run(None, feeds)
    product = feeds["a"] * feeds["b"]
    np.testing.assert_array_equal(y, [True, False])
    np.testing.assert_array_equal(z, product + feeds["a"] - product)


def in_float16(model):
    for x in model.graph.initializer:
        if x.data_type == TensorProto.FLOAT:
            array = np.maximum(numpy_helper.to_array(x), -65504).astype(np.float16)
            x.CopyFrom(numpy_helper.from_array(array, x.name))
    for x in model.graph.input:
        if x.type.tensor_type.elem_type == TensorProto.FLOAT:
            x.type.tensor_type.elem_type = TensorProto.FLOAT16
    return model


@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_a_decoder_writes_its_cache_in_place_with_no_more_dispatches(layout):
    def generated(model):
        session = session_of(model)
        return list(pyweb.generate(session, PROMPT, max_tokens=6)), session.stats.dispatches

    assert generated(in_float16(decoder(layout))) == generated(decoder(layout))
