"""What the backend keeps on the GPU between calls: saved tensors, and the weights."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from pyweb._waiting import block
from pyweb.devices.protocol import Gpu
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.frontend.torch.arrays import array_of, tensor_of
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array


class Saved(torch.Tensor):  # type: ignore[misc]
    """A tensor that a forward pass has left on the GPU. Any use in PyTorch reads it back."""

    array: DeviceArray
    order: list[int]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, array: DeviceArray, order: list[int]) -> Any:
        dtype = getattr(torch, dtypes.of(array.dtype).name)
        saved = torch.Tensor._make_wrapper_subclass(cls, array.shape, dtype=dtype, device="cpu")
        saved.array, saved.order = array, order
        return saved

    def read_back(self) -> torch.Tensor:
        return tensor_of(block(transfer.download(self.array)), self.order)

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.ops.aten.detach.default:
            return Saved(args[0].array, args[0].order)
        args, kwargs = tree_map_only(Saved, Saved.read_back, (args, kwargs or {}))
        return function(*args, **kwargs)


class _Upload(NamedTuple):
    content: Array
    array: DeviceArray


_uploads: Any = WeakIdKeyDictionary()  # each weight's, for as long as the weight lives


def is_weight(x: torch.Tensor) -> bool:
    """Returns whether a tensor is a module's parameter or buffer, of a type that WebGPU has."""
    is_static = isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")
    return is_static and x.dtype != torch.float64 and x.numel() > 0


def uploaded(weight: torch.Tensor, gpu: Gpu) -> DeviceArray:
    """Returns a weight on the GPU. It is uploaded only if it differs from what is there.

    Its bits are compared, since a change through `.data` or NumPy leaves its version as it is.
    """
    now, last = array_of(weight), cast(_Upload | None, _uploads.get(weight))
    bits = f"u{now.itemsize}"
    is_there = last and last.array.lease.gpu is gpu and last.array.lease.epoch is gpu.epoch
    if not (last and is_there) or (last.content.shape, last.content.dtype) != (
        now.shape,
        now.dtype,
    ):
        last = _Upload(np.empty(now.shape, now.dtype), transfer.zeros(gpu, now.shape, now.dtype))
    elif np.array_equal(last.content.view(bits), now.view(bits)):
        return last.array
    _uploads.pop(weight, None)  # so that an interrupt cannot leave the two apart
    last.content[...] = now
    transfer.assign(last.array, last.content)
    _uploads[weight] = last
    return last.array
