"""Finds out what onnxruntime has no getter for, by running tiny models on it.

That works whenever a setting was made, also before `install`.
"""

import functools
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pyweb._waiting import block
from pyweb.api.options import SessionOptions
from pyweb.api.producers import read_onnx
from pyweb.dropin.values import own_value
from pyweb.errors import UnsupportedError
from pyweb.frontend.onnx.model import Nodes
from pyweb.loader.settings import Settings
from pyweb.sources.source import Source


def _serialized(graph: Any) -> bytes:
    from onnx import helper  # late, since the browser has neither onnx nor onnxruntime

    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


@functools.cache
def _random_model() -> bytes:
    from onnx import TensorProto, helper

    node = helper.make_node("RandomUniform", [], ["y"], shape=[4])
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [4])
    graph = helper.make_graph([node], "probe", [], [output])
    return _serialized(graph)


def _session(onnxruntime: ModuleType, model: bytes | str, options: Any = None) -> Any:
    """Opens a model on the CPU, by the class that `install` leaves alone. It changes `options`."""
    options = options or onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.optimized_model_filepath = False, ""
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    native = onnxruntime.capi.onnxruntime_pybind11_state.InferenceSession
    session = native(options, model, isinstance(model, str), False)
    session.initialize_session(["CPUExecutionProvider"], [{}], set())
    return session


def copy_of(onnxruntime: ModuleType, options: Any) -> Any:
    """Returns a copy of onnxruntime's `SessionOptions`, which only a session can make."""
    native = onnxruntime.capi.onnxruntime_pybind11_state.InferenceSession
    profiles, options.enable_profiling = options.enable_profiling, False  # or it starts a file
    try:
        copy = native(options, _random_model(), False, False).session_options
    finally:
        options.enable_profiling = profiles
    copy.enable_profiling = profiles
    return copy


def seed(onnxruntime: ModuleType) -> int:
    """Returns a number that depends only on what `set_seed` was last given."""
    (drawn,) = _session(onnxruntime, _random_model()).run(["y"], {}, None)
    return zlib.crc32(drawn.tobytes())


_shared_session = functools.cache(_session)


def has_adapter(onnxruntime: ModuleType, run_options: Any) -> bool:
    """Returns whether a LoRA adapter is active. Its weights are feeds, which the probe lacks."""
    try:
        _shared_session(onnxruntime, _random_model()).run(["y"], {}, run_options)
    except Exception:  # onnxruntime's errors share no narrower base
        return not run_options.terminate
    return False


def read_overrides(
    onnxruntime: ModuleType, theirs: Any, model: Source, into: SessionOptions
) -> None:
    """Copies the free dimensions and the initializers that `theirs` overrides in a model.

    The probe has the model's free axes, and an empty initializer for each of the model's. Whatever
    comes back with a size, or with elements, was overridden.
    """
    from onnx import TensorProto, TensorShapeProto, helper

    graph = block(read_onnx(model, Settings()))
    names = list(dict.fromkeys(_initializers(graph)))
    axes: list[dict[str, Any]] = [
        {"dim_param": x} for y in graph.inputs for x in y.shape or () if isinstance(x, str)
    ]
    axes += [{"denotation": x} for y in graph.inputs for x in y.denotations if x]
    inputs = [helper.make_tensor_value_info("pyweb.axes", TensorProto.FLOAT, [])]
    inputs[0].type.tensor_type.shape.dim.extend(TensorShapeProto.Dimension(**x) for x in axes)
    empty = [TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[0]) for name in names]
    # If the options stand in for external files, reading this one fails.
    in_a_file = TensorProto(name="pyweb.file", data_type=TensorProto.UINT8, dims=[1])
    in_a_file.data_location = TensorProto.EXTERNAL
    in_a_file.external_data.add(key="location", value="pyweb.file")
    tensors = [*empty, in_a_file]
    outputs = [helper.make_tensor_value_info(x.name, x.data_type, None) for x in tensors]
    probe = _serialized(helper.make_graph([], "probe", inputs, outputs, tensors))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyweb.file").write_bytes(b"\0")
        (path := Path(folder, "probe.onnx")).write_bytes(probe)
        try:
            session = _session(onnxruntime, str(path), copy_of(onnxruntime, theirs))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise UnsupportedError(
                "its SessionOptions were made before install, and hold what pyweb cannot read,"
                " such as external initializers. Call install first."
            ) from error
        sizes = session.inputs_meta[0].shape
        values = list(session.run_with_ort_values({}, [x.name for x in tensors], None))
    for axis, size in zip(axes, sizes, strict=True):
        if isinstance(size, int) and "denotation" in axis:
            into.add_free_dimension_override_by_denotation(axis["denotation"], size)
        elif isinstance(size, int):
            into.add_free_dimension_override_by_name(axis["dim_param"], size)
    for name, value in zip(names, values, strict=False):
        if value.shape() != [0]:
            into.add_initializer(name, own_value(value))


def _initializers(graph: Nodes) -> Iterator[str]:
    """Yields the names that `add_initializer` can replace."""
    yield from graph.constants
    for node in graph.nodes:
        if node.op_type == "Constant":
            yield from node.outputs
        for subgraph in node.subgraphs.values():
            yield from _initializers(subgraph)
