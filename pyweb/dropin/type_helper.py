"""`TypeHelper`, which libraries import from `onnxruntime.transformers.io_binding_helper`."""

import importlib
from typing import Any

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.loader.feeds import public_dtype


def _dtype(ort_type: str) -> DType:
    for dtype in dtypes.ALL:
        if ort_type == f"tensor({dtype.onnx_name})":
            return dtype
    raise ValueError(f"{ort_type} is no type of a tensor")


def _types(session: Any) -> dict[str, str]:
    return {x.name: x.type for x in (*session.get_inputs(), *session.get_outputs())}


class TypeHelper:
    """Converts between onnxruntime's names of types, such as "tensor(float)", and other forms."""

    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _types(ort_session)[name]

    get_output_type = get_input_type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _dtype(ort_type).code

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        dtype = _dtype(ort_type)
        return (public_dtype(dtype) if dtype.is_foreign else dtype.numpy).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), _dtype(ort_type).name)

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: Any) -> dict[str, int]:
        return {k: TypeHelper.ort_type_to_onnx_type(x) for k, x in _types(ort_session).items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        return {k: TypeHelper.ort_type_to_numpy_type(x) for k, x in _types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: Any) -> dict[str, Any]:
        return {k: TypeHelper.ort_type_to_torch_type(x) for k, x in _types(ort_session).items()}
