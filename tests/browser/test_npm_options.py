"""What only the JavaScript executor with Python behind it can show: large joins, and options."""

import numpy as np
import pytest

from tests.compiler.test_splitting import LARGE_JOINS
from tests.graphs import model_of, noise, ort

pytestmark = pytest.mark.xdist_group("npm")


@pytest.mark.parametrize("name", LARGE_JOINS)
def test_what_a_loop_collects_may_exceed_a_binding(app_page, name):
    body = LARGE_JOINS[name].replace("T[", "float[").replace("CODE", "1")
    feeds = {"x": noise(8, 32), "iterations": np.array(20)}
    model = model_of(f"{body} y = Abs(s)", feeds)
    script = """async ([model, x]) => {
        const { InferenceSession, Tensor } = pyweb;
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const value = { maxBufferSize: 2 ** 28, maxStorageBufferBindingSize: 2 ** 14 };
        Object.defineProperty(device, "limits", { value });
        const session = await InferenceSession.create(new Uint8Array(model), { device });
        const { y } = await session.run({
            x: new Tensor("float32", x, [8, 32]),
            iterations: new Tensor("int64", [20n], []),
        });
        return [...y.data];
    }"""
    got = app_page.evaluate(script, [list(model.SerializeToString()), feeds["x"].ravel().tolist()])
    assert got == ort(model, feeds)[0].ravel().tolist()


def test_float16_is_stored_only_if_that_is_asked_for(app_page):
    body = "h = Cast <to = 10> (x) q = Mul(h, h) r = Div(q, h) y = Cast <to = 1> (r)"
    script = """async model => {
        const results = [];
        for (const options of [{}, { float32Activations: false }]) {
            const session = await pyweb.InferenceSession.create(new Uint8Array(model), options);
            results.push((await session.run({ x: new pyweb.Tensor("float32", [512]) })).y.data[0]);
        }
        return results;
    }"""
    model = model_of(body, {"x": noise(1)}).SerializeToString()
    assert app_page.evaluate(script, list(model)) == [512, np.inf]
