"""Compares pyweb's reading of any bytes with that of `onnx`."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import pyweb
from pyweb._waiting import block
from pyweb.frontend.onnx.passes.functions import inline_functions
from pyweb.frontend.onnx.reader.model import read_model
from pyweb.sources.source import Memory

_TEXTS = [
    """<ir_version: 10, opset_import: ["" : 21, "f" : 1]>
    g (float[n, 2] x, bool c) => (float[n, 2] y) <float[2] w = {1, 2}, int64[1] i = {-1}> {
        a = f.Scaled <by = 2.0> (x) s = Softmax <axis = -1> (a)
        y = If(c) <then_branch = t () => (float[n, 2] p) { p = Add(s, w) },
                   else_branch = e () => (float[n, 2] q) { q = ReduceSum(s, i) }> }
    <domain: "f", opset_import: ["" : 21]>
    Scaled <by> (x) => (y) { k = Constant <value_float: float = @by> () y = Mul(x, k) }""",
    """<ir_version: 10, opset_import: ["" : 21]>
    g (seq(float[2]) s, optional(int32[]) o, map(int64, float[]) m, float[1, 1, 3] x) => (float[] y)
    <string[2] t = {"a", "b"}, double[1] d = {0.5}, uint64[1] u = {7}, bool[2] b = {1, 0}> {
        v = Constant <value_floats = [1.5, 2.5]> () n = Constant <value_strings = ["p", "q"]> ()
        k = Constant <value = int8[2] {-1, 1}> ()
        y = MaxPool <kernel_shape = [2], auto_pad = "VALID"> (x) }""",
]


def _with_tensors():
    model = onnx.parser.parse_model(_TEXTS[1])
    graph = model.graph
    for name in ("FLOAT16", "INT4", "BFLOAT16", "UINT32", "FLOAT8E4M3FN", "INT64"):
        code = getattr(TensorProto, name)
        array = np.arange(3).astype(helper.tensor_dtype_to_np_dtype(code))
        graph.initializer.append(numpy_helper.from_array(array, f"raw {name}"))
        graph.initializer.append(helper.make_tensor(name, code, [3], array))
    parts = numpy_helper.from_array(np.float32([5]), "z"), numpy_helper.from_array(np.int64([1]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    return model


SAMPLES = [x.SerializeToString() for x in (*map(onnx.parser.parse_model, _TEXTS), _with_tensors())]


def _valid(data):
    """The model and its weights, if `onnx` finds no fault and understands every field."""
    try:
        model = onnx.load_model_from_string(data)
        size = model.ByteSize()
        model.DiscardUnknownFields()
        assert model.ByteSize() == size
        assert not any(x.data_location for x in model.graph.initializer)
        onnx.checker.check_model(model)
        return model, {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    except Exception:
        return None, {}


def assert_read_as_by_onnx(data):
    """Bytes are refused with a `pyweb.Error`, or mean what they mean to `onnx`."""
    try:
        graph = block(read_model(Memory(data)))
        inline_functions(graph)
    except pyweb.Error:
        return
    model, weights = _valid(data)
    if model is None:
        return
    assert [x.name for x in graph.outputs] == [_text(x.name) for x in model.graph.output]
    for ours, theirs in zip(graph.nodes, model.graph.node, strict=True):
        inputs = ours.inputs[: len(ours.inputs) - ours.captured]
        texts = [theirs.op_type, *theirs.input, *theirs.output]
        assert [ours.op_type, *inputs, *ours.outputs] == list(map(_text, texts))
        for x in theirs.attribute:
            if x.type in (x.INT, x.INTS, x.FLOAT, x.FLOATS) and not x.ref_attr_name:
                value = ours.attributes[_text(x.name)]
                np.testing.assert_array_equal(value, helper.get_attribute_value(x))
    for name, theirs in weights.items():
        ours = graph.constants[_text(name)]
        assert ours.shape == theirs.shape
        if ours.dtype.names:  # a type that NumPy lacks, which is held as its bits
            assert ours.tobytes() == theirs.tobytes()
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def _text(name):
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")
