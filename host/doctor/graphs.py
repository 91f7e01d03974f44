"""Builds small models from ONNX's text syntax, with seeded inputs and weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

import pyweb
from pyweb.api.device import DeviceLike

TRAINING = "ai.onnx.preview.training"  # the domain of Gradient

Array = NDArray[Any]
Arrays = Mapping[str, Any]
Axes = Mapping[str, Sequence[int | str | None]]


def noise(*shape: int, dtype: DTypeLike = np.float32, seed: int = 0) -> Array:
    """Returns standard normal floats, or integers below 100. The shape is part of the seed."""
    random = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(0, 2 if dtype is bool else 100, shape).astype(dtype)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def with_floats_as(dtype: DTypeLike, arrays: Arrays) -> dict[str, Any]:
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}


def model_of(
    body: str,
    feeds: Arrays,
    constants: Arrays | None = None,
    outputs: Sequence[str] = ("y",),
    axes: Axes | None = None,
    opset: int = 21,
) -> onnx.ModelProto:
    """Returns a model of these nodes. `axes` declares an input's shape, in place of its feed's."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    imports += f', "{TRAINING}" : 1' if TRAINING in body else ""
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


def session_of(
    model: Any, variants: str = "", device: DeviceLike = "webgpu"
) -> pyweb.InferenceSession:
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", variants)
    return pyweb.InferenceSession(model, options, device=device)
