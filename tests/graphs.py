"""Small models in ONNX's text syntax, and checks of pyweb against an outside oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import pyweb
from pyweb.api.inspection import Inspector

FAMILIES = ["software", "hardware"]


def noise(*shape, dtype=np.float32, seed=0):
    random = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(0, 2 if dtype is bool else 100, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def model_of(body, feeds, constants=None, outputs=("y",), axes=None, opset=21):
    """`axes` gives the declared shape of an input, where it is not that of its feed."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    header = f"<ir_version: 10, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} test () => () {{ {body} }}")
    for name, x in feeds.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        shape = (axes or {}).get(name, x.shape)
        model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    for name, x in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    return model


def session_of(model, variants="", device="webgpu"):
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", variants)
    return pyweb.InferenceSession(model, options, device=device)


def reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def ort(model, feeds):
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(None, feeds)


def assert_close(got, expected, tolerance=None):
    """Floats may differ by a share of the largest finite value."""
    for a, b in zip(got, map(np.asarray, expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b)
            continue
        share = tolerance or (2e-3 if b.dtype == np.float16 else 1e-5)
        largest = float(np.abs(b[np.isfinite(b)]).max(initial=0))
        np.testing.assert_allclose(a, b, rtol=0, atol=share * largest)


def check(body, feeds, constants=None, variants="", oracle=reference, device="webgpu", **options):
    """Runs a graph beside the oracle, and returns the session."""
    model = model_of(body, feeds, constants, **options)
    session = session_of(model, variants, device)
    assert_close(session.run(None, feeds), oracle(model, feeds))
    return session


def result_of(body, feeds, constants=None, variants="", **options):
    return session_of(model_of(body, feeds, constants, **options), variants).run(None, feeds)[0]


def explain(session, feeds):
    return Inspector(session).explain(feeds)


def kernels_of(session, feeds):
    return [x.name for x in explain(session, feeds).kernels]
