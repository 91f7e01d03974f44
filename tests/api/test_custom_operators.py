"""Operators that users define."""

import numpy as np
import pytest

import pyweb
from tests.graphs import assert_close, model_of, noise, session_of

MIRROR = """
fn element(i: u32) -> f32 {
    let width = x0_shape(1u);
    return gain * x0(i - i % width + (width - 1u - i % width)) + x1(i % width);
}
"""


@pyweb.custom_op("org.example", "Snake")
def snake(op, x, *, alpha=1.0):
    wave = op.Sin(op.Mul(x, alpha))
    return op.Add(x, op.Div(op.Mul(wave, wave), alpha))


@pyweb.custom_kernel("org.example", "Mirror", MIRROR)
def mirror(x, shift, *, gain=1.0):
    return x


def opened(body, device="webgpu"):
    model = model_of(body, {"x": noise(2, 5)}, {"b": noise(5)}, axes={"x": ["n", 5]})
    model.opset_import.add(domain="org.example", version=1)
    return session_of(model, device=device)


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_composed_of_standard_operators(device):
    session, x = opened("y = org.example.Snake <alpha = 2.0> (x)", device), noise(3, 5)
    assert_close(session.run(None, {"x": x}), [x + np.sin(2 * x) ** 2 / 2])
    assert session.stats.dispatches == (device == "webgpu")


def test_wgsl_takes_an_epilogue_and_compiles_once():
    session = opened("m = org.example.Mirror <gain = 3.0> (x, b) y = Relu(m)")
    for x in (noise(2, 5), noise(70, 5), noise(9, 5)):
        assert_close(session.run(None, {"x": x}), [np.maximum(3 * x[:, ::-1] + noise(5), 0)])
    assert (session.stats.programs_compiled, session.stats.dispatches) == (1, 3)


def test_a_shader_error_points_at_the_users_line():
    pyweb.custom_kernel("org.example", "Broken", MIRROR.replace("gain", "typo"))(mirror)
    with pytest.raises(pyweb.ModelError, match=r"Broken does not compile, at line 4: return typo"):
        opened("y = org.example.Broken(x, b)").run(None, {"x": noise(2, 5)})


def test_what_a_custom_operator_cannot_do():
    with pytest.raises(pyweb.UnsupportedError, match="Mirror"):
        opened("y = org.example.Mirror(x, b)", "cpu").run(None, {"x": noise(2, 5)})
    with pytest.raises(pyweb.UnsupportedError, match="beta"):
        opened("y = org.example.Snake <beta = 1> (x)")
    with pytest.raises(pyweb.InputError, match="ONNX's own"):
        pyweb.custom_op("", "Relu")(snake)


def test_a_tensor_has_no_truth_value():
    @pyweb.custom_op("org.example", "Flip")
    def flip(op, x):
        return op.Neg(x) if op.Less(op.ReduceSum(x), 0) else x

    with pytest.raises(pyweb.Error, match="Where"):
        opened("y = org.example.Flip(x)").run(None, {"x": noise(1, 5)})
