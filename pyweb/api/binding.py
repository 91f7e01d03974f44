"""`IOBinding`: inputs and outputs that are set once, for many runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from pyweb.api.device import Device
from pyweb.api.values import OrtValue, Where, checked_shape, element_type_of, is_gpu
from pyweb.errors import InputError
from pyweb.executor.arrays import DeviceArray
from pyweb.loader.engine import Engine


class _Session(Protocol):
    _engine: Engine
    _device: Device | None


class IOBinding:
    """A session's inputs and outputs, for `run_with_iobinding`.

    A `buffer_ptr` is what `OrtValue.data_ptr` gives: an address, or on the GPU a `GPUBuffer`.
    """

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | bool] = {}  # a target, or whether it stays on the GPU
        self._results: list[OrtValue] | None = None

    def _viewed(
        self, where: Where, element_type: Any, shape: Sequence[int], pointer: Any
    ) -> OrtValue:
        """Returns a value over the caller's own memory."""
        device, dtype = self._session._device, element_type_of(element_type).numpy
        if is_gpu(where) and device:
            return OrtValue.from_buffer(pointer, shape, element_type, device)
        if not is_gpu(where) and 0 in checked_shape(shape):  # PyTorch gives it no address
            return OrtValue._of(np.empty(checked_shape(shape), dtype))
        if is_gpu(where) or not isinstance(pointer, int) or not pointer or dtype.hasobject:
            raise InputError("buffer_ptr must be the address of numbers on the CPU.")
        memory = ctypes.c_byte * (math.prod(checked_shape(shape)) * dtype.itemsize)
        return OrtValue._of(
            np.ndarray(checked_shape(shape), dtype, memoryview(memory.from_address(pointer)))
        )

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._session._engine.interface.input(name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: Where,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: Any,
    ) -> None:
        self.bind_cpu_input(name, self._viewed(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._session._engine.interface.output(name)
        if not isinstance(ortvalue, OrtValue) or not ortvalue.is_tensor():
            raise InputError(f"output {name!r} can only be bound to an OrtValue that is a tensor.")
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: Where = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: Any = None,
    ) -> None:
        """Binds an output to a buffer. Without one, each run makes a new value on that device."""
        self._session._engine.interface.output(name)
        if buffer_ptr is None:
            self._outputs[name] = is_gpu(device_type)
        elif element_type is None or shape is None:
            raise InputError("a buffer_ptr needs an element_type and a shape.")
        else:
            self._outputs[name] = self._viewed(device_type, element_type, shape, buffer_ptr)

    def get_outputs(self) -> list[OrtValue]:
        """Returns the outputs of the last run, in the order in which they were bound."""
        if self._results is None:
            raise InputError("there are no outputs before run_with_iobinding.")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = IOBinding.get_outputs(self)
        return [x.numpy().copy() if x.is_tensor() else x.numpy() for x in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Does nothing: a device has one queue, which keeps all work in order."""

    synchronize_outputs = synchronize_inputs

    def _kept(self) -> dict[str, DeviceArray | None]:
        """Returns the outputs that stay on the GPU, each with the array that it is bound to."""
        if not self._outputs:
            raise InputError("no output is bound. Use bind_output or bind_ortvalue_output.")
        kept: dict[str, DeviceArray | None] = {}
        if not self._session._device:
            return kept
        for name, x in self._outputs.items():
            if x is True and not self._session._engine.interface.output(name).containers:
                kept[name] = None
            elif isinstance(x, OrtValue) and isinstance(x._value, DeviceArray):
                kept[name] = x._value
        return kept

    def _take(self, results: Sequence[Any]) -> None:
        """Keeps a run's results, and writes those that are bound to memory on the host."""
        self._results = []
        for bound, result in zip(self._outputs.values(), results, strict=True):
            if isinstance(bound, OrtValue) and result is not bound._value:
                bound.update_inplace(result)
            self._results.append(bound if isinstance(bound, OrtValue) else OrtValue._of(result))
