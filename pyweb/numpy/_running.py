"""Runs a Python function on arrays: it is traced and compiled once for a kind of arguments.

Arrays and numbers among the arguments are the inputs of its plans. An integer becomes a symbolic
size, so it can be an index or a length. Everything else is static, and has plans of its own.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyweb.api.device import Device, default_device
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray
from pyweb.executor.executor import Controls
from pyweb.executor.plan_cache import Match, PlanCache
from pyweb.frontend.graph import FunctionGraph, Signature
from pyweb.ir import dims, dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dtypes import DType
from pyweb.ir.equal_sizes import with_equal_sizes_merged
from pyweb.ir.function import Function, Origin, Return
from pyweb.ir.inputs import Inputs
from pyweb.ir.origins import set_origin
from pyweb.ir.tensor import Tensor
from pyweb.loader.engine import Engine
from pyweb.loader.settings import Settings
from pyweb.numpy._array import Array
from pyweb.numpy._errors import ArrayTypeError, ArrayValueError
from pyweb.numpy._tracing import Trace, escaped, held, number_kind, tensor_of, tracing
from pyweb.numpy._trees import Branch, rebuilt, structure_of

_SMALL_WORK = 2**24  # operations and bytes of a dispatch that costs little more than its launch

_numbers = itertools.count()


class Static(NamedTuple):
    """An argument that is part of the key. Its type tells 1 from 1.0 and True."""

    kind: type
    value: Any


class Fed(NamedTuple):
    """An argument that is an input: an "array", a "float", an "int" or a "negative" int."""

    kind: str
    dtype: DType | None = None
    rank: int = 0


_FLOAT, _INT, _NEGATIVE = Fed("float"), Fed("int"), Fed("negative")


class Arguments:
    """A call's arguments, taken apart into a hashable `structure` and the `values` of its inputs.

    `static` names the arguments, by position or keyword, whose numbers are constants. Without
    `has_sizes`, every integer is.
    """

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        static: Collection[int | str],
        *,
        has_sizes: bool = True,
    ) -> None:
        self.values: list[Any] = []
        self.has_float64, self._has_sizes = False, has_sizes
        self._devices: set[Device | None] = set()
        self._float64_devices: set[Device | None] = set()
        self._floats: list[int] = []
        items = [
            structure_of(x, self._constant if key in static else self._leaf)
            for key, x in itertools.chain(enumerate(args), kwargs.items())
        ]
        self.structure = Branch(dict, (*range(len(args)), *kwargs), tuple(items))
        if self._floats:
            dtype = np.float64 if self.has_float64 else np.float32
            with np.errstate(over="ignore"):
                for index in self._floats:
                    self.values[index] = np.array(self.values[index], dtype)

    def _constant(self, x: Any) -> Static | Fed:
        return Static(type(x), x) if isinstance(x, int | float | np.generic) else self._leaf(x)

    def _leaf(self, x: Any) -> Static | Fed:
        if isinstance(x, Array):
            if isinstance(x._value, Tensor):
                raise escaped()
            if isinstance(x._value, DeviceArray):
                transfer.check_alive(x._value)
            devices = self._float64_devices if x._type is dtypes.FLOAT64 else self._devices
            devices.add(x._device)
            return self._array(x._value)
        kind = number_kind(x)
        if kind is float:
            self._floats.append(len(self.values))
            self.values.append(x)
            return _FLOAT
        if kind is int and self._has_sizes and abs(int(x)) <= dims.MAX_SIZE:
            self.values.append(np.array(abs(int(x)), np.int64))
            return _INT if x >= 0 else _NEGATIVE
        if not kind and hasattr(type(x), "__array__"):
            return self._array(held(np.asanyarray(x)))
        self.has_float64 |= x is dtypes.FLOAT64
        return Static(type(x), x)

    def _array(self, value: DeviceArray | dtypes.Array) -> Fed:
        dtype = dtypes.of(value.dtype)
        self.has_float64 |= dtype is dtypes.FLOAT64
        self.values.append(value)
        return Fed("array", dtype, len(value.shape))

    @property
    def device(self) -> Device | None:
        """The device of the arrays, or else the default one. float64 goes with any device."""
        devices = self._devices or self._float64_devices - {None} or self._float64_devices
        if len(devices) > 1:
            raise ArrayValueError("the arrays lie on different devices. Move one with to_device.")
        return next(iter(devices)) if devices else default_device()

    @property
    def feeds(self) -> dict[str, Any]:
        return {str(index): value for index, value in enumerate(self.values)}


def call_traced(
    function: Callable[..., Any], structure: Branch, trace: Trace, supply: Callable[[Fed], Any]
) -> tuple[list[Tensor], Any]:
    """Calls a function on traced arguments. Returns its tensors, and the structure around them.

    `supply` returns the tensor of each input in turn, or for an integer its size.
    """

    def argument(leaf: Static | Fed) -> Any:
        if isinstance(leaf, Static):
            return leaf.value
        value = supply(leaf)
        if not isinstance(value, Tensor):
            return -value if leaf.kind == "negative" else value
        array = trace.array(value, is_number=leaf.kind == "float")
        array._is_view = True  # the caller's array would miss an assignment
        return array

    def result(x: Any) -> Static | None:
        if x is None or isinstance(x, str):
            return Static(type(x), x)
        outputs.append(tensor_of(x))
        return None

    outputs: list[Tensor] = []
    with tracing(trace):
        given = rebuilt(structure, argument)
        args = [given.pop(key) for key in structure.keys if isinstance(key, int)]
        return outputs, structure_of(function(*args, **given), result)


class _Entry:
    """The `Callee` of a function for one structure of arguments.

    Plans may differ in the structure of their results, so `results` has it by the plan's name.
    """

    def __init__(self, device: Device | None, function: Callable[..., Any], structure: Branch):
        self.name = f"function {next(_numbers)}"
        self.results: dict[str, Any] = {}
        self._device, self._function, self._structure = device, function, structure

    def trace(self, examples: Mapping[str, Any]) -> Function:
        inputs, names = Inputs(symbolic=self._device is not None), iter(examples)

        def supply(leaf: Fed) -> Any:
            name = next(names)
            tensor = inputs.add(name, examples[name])
            assert isinstance(tensor, Tensor)
            if leaf.kind in ("array", "float"):
                return tensor
            size = inputs.content(tensor).op
            assert isinstance(size, p.Sizes | p.Constant)
            return size.array.item()

        origins = [Origin((("function", name_of(self._function)),))]
        with dims.recording() as guards, set_origin(0):
            trace = Trace(self._device, origins)
            outputs, structure = call_traced(self._function, self._structure, trace, supply)
        known = (name for name, x in self.results.items() if x == structure)
        name = next(known, f"{self.name}:{len(self.results)}")
        self.results[name] = structure
        exit = Return(on_device=tuple(with_equal_sizes_merged(outputs, guards.values())))
        return inputs.function(name, exit, guards=tuple(guards.values()), origins=tuple(origins))


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


class _Plans(PlanCache):
    """A cache that accepts any valid plan for a small call, where tiling makes no difference."""

    def find(self, key: Hashable, values: Mapping[str, Any]) -> Match | None:
        match = super().find(key, values)
        if not match or match.is_best:
            return match
        dispatches = (x for stage in match.plan.gpu_stages for x in stage.dispatches)
        work = (match.registers[x.operations] + match.registers[x.traffic] for x in dispatches)
        return match._replace(misses=0) if max(work, default=0) < _SMALL_WORK else match


class Runner:
    """Runs functions on one device, and keeps up to `plans` plans and their pool of buffers."""

    def __init__(self, name: str, device: Device | None, *, plans: int, settings: Settings) -> None:
        nothing = Signature(inputs=(), outputs=())
        graph = FunctionGraph(name=name, signature=nothing, function=tuple)
        self.device = device
        self.engine = Engine.of(graph, device._programs if device else None, settings)
        self.engine.executor.plans = _Plans(plans)
        self._entry = functools.lru_cache(plans)(functools.partial(_Entry, device))

    def entry(self, function: Callable[..., Any], arguments: Arguments) -> _Entry:
        try:
            return self._entry(function, arguments.structure)
        except TypeError as error:
            raise ArrayTypeError(
                f"{name_of(function)} takes arrays, numbers, hashable values, and dicts, lists and"
                f" tuples of these: {error}."
            ) from None

    async def run(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        entry, controls = self.entry(function, arguments), Controls()
        outputs = iter(await self.engine.execute(entry, arguments.feeds, controls=controls))
        (plan,) = controls.plans
        return rebuilt(
            entry.results[plan.name],
            lambda leaf: leaf.value if leaf else array_on(self.device, next(outputs)),
        )


def array_on(device: Device | None, value: DeviceArray | dtypes.Array) -> Array:
    """Returns an array that owns its memory. Only float64 and empty ones stay on the host."""
    if isinstance(value, np.ndarray):
        gpu = device._gpu if device and value.size and value.dtype != np.float64 else None
        value = transfer.copy(value, gpu)
    return Array._of(value, device)
