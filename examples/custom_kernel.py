"""An operator written in WGSL: python examples/custom_kernel.py"""

from collections.abc import Sequence

import onnx

import pyweb

WGSL = """
fn element(i: u32) -> f32 {
    return x0(i + u32(lag)) - x0(i);
}
"""
MODEL = """
<ir_version: 10, opset_import: ["" : 21, "org.example" : 1]>
rises (float[n] x) => (float[m] y) {
    d = org.example.Difference <lag = 2> (x)
    y = Relu(d)
}
"""


@pyweb.custom_kernel("org.example", "Difference", WGSL)
def difference(x: Sequence[int], *, lag: int = 1) -> list[int]:
    return [x[0] - lag]


session = pyweb.InferenceSession(onnx.parser.parse_model(MODEL), device="webgpu")
print(session.run(None, {"x": [1, 4, 9, 2, 25]})[0])
print(f"{session.stats.dispatches} dispatch, with the Relu in it")
