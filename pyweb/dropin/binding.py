"""onnxruntime's `IOBinding` for a session that pyweb serves.

It only records what is bound. Each run makes the same calls on a binding of the runtime that
serves the session then.
"""

import functools
from types import ModuleType
from typing import Any

from pyweb.api.options import RunOptions
from pyweb.api.session import InferenceSession
from pyweb.dropin.values import own_value, their_copy, their_view
from pyweb.errors import InputError, UnsupportedError

_Call = tuple[str, tuple[Any, ...]]  # a method of `IOBinding`, and its arguments after the name


class ServedBinding:
    """The methods that replace those of onnxruntime's binding."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._onnxruntime: ModuleType = session._opening.onnxruntime
        self._inputs: dict[str, _Call] = {}
        self._outputs: dict[str, _Call] = {}
        self._results: list[Any] | None = None
        self._real: Any = None  # the binding of the last run, if onnxruntime served that

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = "bind_cpu_input", (arr_on_cpu,)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = "bind_ortvalue_input", (ortvalue,)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        arguments = device_type, device_id, element_type, tuple(shape), buffer_ptr
        self._inputs[name] = "bind_input", arguments

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._outputs[name] = "bind_ortvalue_output", (ortvalue,)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = "bind_output", (device_type, device_id)
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape.")
        else:
            arguments = device_type, device_id, element_type, tuple(shape), buffer_ptr
            self._outputs[name] = "bind_output", arguments

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._real = self._results = None

    def synchronize_inputs(self) -> None:
        """Does nothing: a run has ended when it returns."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[Any]:
        if self._results is None:
            raise InputError("there are no outputs before run_with_iobinding.")
        return list(self._results)

    def get_outputs_as_ortvaluevector(self) -> Any:
        vector = self._onnxruntime.capi.onnxruntime_pybind11_state.OrtValueVector()
        for value in self.get_outputs():
            vector.push_back(value._get_c_value())
        return vector

    def copy_outputs_to_cpu(self) -> list[Any]:
        if self._real is not None:
            return list(self._real.copy_outputs_to_cpu())
        return [own_value(x).numpy().copy() for x in self.get_outputs()]

    def _run_on_pyweb(self, session: InferenceSession, options: RunOptions | None) -> None:
        binding = session.io_binding()
        for name, (method, arguments) in (*self._inputs.items(), *self._outputs.items()):
            if method == "bind_output" and len(arguments) == 2:
                arguments = ()  # the host, where onnxruntime's values lie
            elif method in ("bind_input", "bind_output") and arguments[0] != "cpu":
                raise UnsupportedError(f"pyweb cannot reach {name!r} in {arguments[0]} memory.")
            getattr(binding, method)(name, *map(own_value, arguments))
        session.run_with_iobinding(binding, options)
        pairs = zip(self._outputs.values(), binding.get_outputs(), strict=True)
        self._results = [self._their_result(call, value.numpy()) for call, value in pairs]
        self._real = None

    def _their_result(self, call: _Call, result: Any) -> Any:
        method, arguments = call
        if method == "bind_ortvalue_output":
            return arguments[0]
        has_memory = len(arguments) > 2
        return (their_view if has_memory else their_copy)(self._onnxruntime, result)

    def _run_on_onnxruntime(self, session: Any, options: Any) -> None:
        binding = session.io_binding()
        for name, (method, arguments) in (*self._inputs.items(), *self._outputs.items()):
            if method == "bind_output" and arguments[0] == "webgpu":  # which pyweb has offered
                arguments = ()
            getattr(binding, method)(name, *arguments)
        session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        self._real, self._results = binding, binding.get_outputs()


@functools.cache
def served_binding_class(real: type) -> type:
    return type(real.__name__, (ServedBinding, real), {})
