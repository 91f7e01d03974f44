"""Small models in ONNX's text syntax, and checks of pyweb against an outside oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from pyweb.host.doctor.graphs import ints as ints
from pyweb.host.doctor.graphs import model_of as model_of
from pyweb.host.doctor.graphs import noise as noise
from pyweb.host.doctor.graphs import session_of as session_of

from pyweb.api.inspection import Inspector

FAMILIES = ["software", "hardware"]


def reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def ort(model, feeds):
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, feeds)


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
