"""ONNX's standard backend interface. Its device "CPU" is NumPy, and "WEBGPU" the default."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import BackendRep, namedtupledict

from pyweb.api.session import InferenceSession
from pyweb.errors import InputError, UnsupportedError

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the model's inputs, or one array."""
        if not isinstance(inputs, Mapping):
            names = [value.name for value in self._session.get_inputs()]
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise InputError(f"{len(arrays)} arrays were given, but the model takes {names}.")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = namedtupledict("Outputs", [value.name for value in self._session.get_outputs()])
        return outputs(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device in ("WEBGPU", "CPU")


def prepare(model: ModelProto, device: str = "WEBGPU", **kwargs: Any) -> BackendRep:
    if not supports_device(device):
        raise InputError(f'{device!r} is no device. Use "WEBGPU" or "CPU".')
    return _Prepared(InferenceSession(model, device="cpu" if device == "CPU" else "webgpu"))


def is_compatible(model: ModelProto, device: str = "WEBGPU", **kwargs: Any) -> bool:
    """Whether all its operators and types are supported."""
    try:
        prepare(model, "CPU")
    except UnsupportedError:
        return False
    return supports_device(device)


def run_model(
    model: ModelProto, inputs: Any, device: str = "WEBGPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Sequence[Any],
    device: str = "WEBGPU",
    outputs_info: Any = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """`opset_version` chooses the opset; the default is the newest."""
    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=False))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", defs.onnx_opset_version()))
    graph = helper.make_graph([node], node.op_type, declared, outputs)
    return run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device)
