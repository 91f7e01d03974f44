"""A `torch.nn.Module` as a `Trainable`."""

import functools
import inspect
import operator
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from pyweb import autodiff
from pyweb.api.values import OrtValue
from pyweb.errors import InputError, UnsupportedError
from pyweb.executor.arrays import DeviceArray
from pyweb.frontend.graph import FunctionGraph, Signature, ValueInfo
from pyweb.frontend.patterns import matching
from pyweb.frontend.torch.arrays import TYPES, array_of, tensor_of
from pyweb.frontend.torch.capture import INSTEAD, LOSS_GRADIENT, Capture, capture
from pyweb.frontend.torch.interpreter import (
    Interpreter,
    example_of,
    has_operator,
    is_assertion,
    is_number,
    labels_of,
    name_of,
)
from pyweb.frontend.torch.symbols import Symbols, bind
from pyweb.frontend.torch.table import unless
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import Tensor, as_tensor, constant
from pyweb.loader.feeds import as_array
from pyweb.training import files
from pyweb.training.trainable import Choices, Differentiated, Forward, LossOf, Operands, Trainable

_DYNAMIC_AXES = 2  # of a feed, at first. Any other becomes dynamic once it has had two sizes.


class _Forward(Forward):
    def __init__(self, captured: Capture, owner: "TorchModule") -> None:
        self.captured, self._constants = captured, owner.graph.weights
        examples = {name: example_of(x) for name, x in captured.feeds.items()}
        self.inputs = tuple(ValueInfo(k, TYPES[x.dtype], labels_of(x)) for k, x in examples.items())
        self.outputs, self.updated = (
            tuple(map(ValueInfo, captured.outputs)),
            tuple(captured.updated),
        )
        self.output_index = owner.choices.objective.index_among(list(captured.outputs))
        calls = [x for x in captured.module.graph.nodes if x.op == "call_function"]
        self._conditions = [
            x.args[0] for x in calls if name_of(x.target).startswith("_assert_async")
        ]
        self._nodes = [x for x in calls if not (is_number(x) or is_assertion(x))]
        lacking = {
            str(x.target)
            for x in self._nodes
            if x.target is not operator.getitem and not has_operator(x)
        }
        if lacking := lacking - {str(LOSS_GRADIENT)}:
            raise UnsupportedError(
                f"the module needs {sorted(lacking)}, which pyweb lacks. {INSTEAD}"
            )
        for name, node in captured.updated.items():
            old, new = example_of(captured.tensors[name]), node and example_of(node)
            if name not in owner.buffers or new is None or str(new.shape) != str(old.shape):
                raise UnsupportedError(f"the module's forward pass replaces {name!r}. {INSTEAD}")

    def _interpreter(self, operands: Operands) -> Interpreter:
        captured, given, symbols = (
            self.captured,
            {**operands.weights, **operands.buffers},
            Symbols(),
        )
        values = dict(zip(captured.feeds.values(), operands.feeds, strict=True))
        for node, x in values.items():
            bind(symbols, example_of(node), x)
        for name, node in captured.tensors.items():
            values[node] = (
                given[name] if name in given else f.widened(constant(self._constants[name], name))
            )
        return Interpreter(values, symbols)

    def __call__(self, operands: Operands) -> Sequence[Any]:
        interpreter = self._interpreter(operands)
        interpreter.run(self._nodes)
        return [interpreter.value_of(x) for x in self.captured.outputs.values()]

    def differentiate(self, operands: Operands, loss_of: LossOf) -> Differentiated:
        interpreter = self._interpreter(operands)
        middle, call = next(x for x in enumerate(self._nodes) if x[1].target is LOSS_GRADIENT)
        interpreter.run(self._nodes[:middle])
        output = interpreter.value_of(call.args[0])
        stand_in = autodiff.variable(output)
        loss = loss_of(output, stand_in=stand_in)
        (seed,) = autodiff.vjp([loss], [as_tensor(1, loss.dtype)], [stand_in])
        if seed is None:
            raise UnsupportedError("the loss has no gradient for the module's output.")
        interpreter.values[call] = seed
        interpreter.run(self._nodes[middle + 1 :])
        for node in self._conditions:
            loss = unless(~interpreter.value_of(node).reshape().cast(dtypes.BOOL), loss)

        def value_of(node: Node | None) -> Tensor | None:
            return node and interpreter.value_of(node)

        buffers = {k: interpreter.value_of(x) for k, x in self.captured.updated.items()}
        return Differentiated(
            loss=loss,
            gradients={name: value_of(x) for name, x in self.captured.gradients.items()},
            buffers={name: x.cast(operands.buffers[name].dtype) for name, x in buffers.items()},
        )


class TorchModule(Trainable):
    """Trains a copy of a module's tensors. The module's modes are read at each step."""

    def __init__(self, module: torch.nn.Module, choices: Choices) -> None:
        if choices.lora:
            raise UnsupportedError("for LoRA on a module, pass peft.get_peft_model(module, ...).")
        module = getattr(module, "_orig_mod", module)  # within what torch.compile returns
        self._module, self.choices = module, choices
        parameters, buffers = dict(module.named_parameters()), dict(module.named_buffers())
        tensors = parameters | buffers
        for name, x in tensors.items():
            is_double = x.dtype == torch.float64 and name in parameters
            if is_double or x.dtype not in TYPES or x.is_meta or torch.nn.parameter.is_lazy(x):
                raise UnsupportedError(
                    f"{name!r} must have data, in a type that WebGPU has. For float64, pass"
                    " module.float()."
                )
        arrays = {name: array_of(x).copy() for name, x in tensors.items()}
        self._shapes = {name: x.shape for name, x in arrays.items()}
        chosen = _chosen(module, choices.patterns)
        self.weights = {name: arrays[name] for name, x in parameters.items() if id(x) in chosen}
        self.buffers = {k: arrays[k] for k, x in buffers.items() if x.dtype != torch.float64}
        self.frozen = {name: arrays[name].shape for name in parameters if name not in self.weights}
        self._constants = {k: x for k, x in arrays.items() if k not in self.weights | self.buffers}
        self.graph = FunctionGraph(
            name=type(module).__name__,
            signature=Signature(inputs=(), outputs=()),
            function=tuple,  # each kind of feeds has a function of its own
            weights=self._constants,
        )
        self._passes: dict[Hashable, list[_Forward]] = {}
        self._sizes: dict[Hashable, list[set[int]]] = {}

    def prepare(self, feeds: Any, *, training: bool) -> tuple[Forward, dict[str, Any]]:
        if not isinstance(feeds, Mapping):
            names = list(inspect.signature(self._module.forward).parameters)
            raise InputError(f"the inputs are a {type(feeds).__name__}. Pass a dict of {names}.")
        plain = {
            k: x
            for k, x in sorted(feeds.items())
            if x is None or type(x) in (bool, int, float, str)
        }
        arrays = {k: _feed(k, x) for k, x in sorted(feeds.items()) if k not in plain}
        examples = {
            name: torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device="cpu")
            for name, x in arrays.items()
        }
        modes = training and tuple(x.training for x in self._module.modules())
        kind = modes, repr(plain), tuple((k, x.dtype, x.ndim) for k, x in examples.items())
        passes = self._passes.setdefault(kind, [])
        found = next((x for x in passes if x.captured.takes(list(examples.values()))), None)
        if not found:
            captured = capture(
                self._module,
                self._present_tensors(),
                plain | examples,
                dynamic={name: self._dynamic_axes(name, x) for name, x in examples.items()},
                trained=list(self.weights) if training else (),
                index_among=self.choices.objective.index_among,
            )
            passes.append(found := _Forward(captured, self))
        return found, arrays

    def _present_tensors(self) -> dict[str, torch.Tensor]:
        """Returns what the module has under each name now. PyTorch may have replaced a buffer."""
        now = dict(self._module.named_parameters()) | dict(self._module.named_buffers())
        if {name: x.shape for name, x in now.items()} != self._shapes:
            raise InputError("the module's parameters or buffers have changed. Make a new trainer.")
        return now

    def _dynamic_axes(self, name: str, x: torch.Tensor) -> list[bool]:
        seen = self._sizes.setdefault((name, x.ndim), [set() for _ in x.shape])
        for sizes, size in zip(seen, x.shape, strict=True):
            sizes.add(size)
        return [axis < _DYNAMIC_AXES or len(sizes) > 1 for axis, sizes in enumerate(seen)]

    def as_public_weights(self, values: dict[str, Array]) -> dict[str, Any]:
        """Returns the module's `state_dict()`, with the trainer's tensors in place of its own."""
        arrays = self._constants | values
        own = {id(x): arrays[name] for name, x in self._present_tensors().items()}
        state = self._module.state_dict(keep_vars=True)
        for name, x in state.items():
            if id(x) in own:
                state[name] = tensor_of(own[id(x)])
        return state  # type: ignore[no-any-return]

    @functools.cached_property
    def _hash(self) -> str:
        return files.hash_of(self._constants, repr(self._shapes))

    async def identity(self) -> dict[str, str]:
        return {"model": self._hash}

    async def export(self, path: Path, values: Mapping[str, Array]) -> None:
        raise UnsupportedError(
            "a module has no file to write. Call module.load_state_dict(trainer.weights()), and"
            " save or export that."
        )


def _chosen(module: torch.nn.Module, patterns: Sequence[str]) -> set[int]:
    """Returns the identities of the parameters to train. A tied one has several names."""
    named = module.named_parameters(remove_duplicate=False)
    floats = {name: x for name, x in named if x.is_floating_point()}
    if patterns:
        return {id(floats[name]) for name in matching(patterns, floats, "parameter")}
    if not (chosen := {id(x) for x in floats.values() if x.requires_grad}):
        raise InputError("nothing is to be trained, as no parameter has requires_grad.")
    return chosen


def _feed(name: str, given: Any) -> Array | DeviceArray:
    """Returns a feed as an array. Floats become float32, in which the module is traced."""
    if isinstance(given, OrtValue) and isinstance(given._value, DeviceArray):
        return given._value
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.is_floating_point() else given).detach().cpu()
    array = as_array(f"input {name!r}", given._value if isinstance(given, OrtValue) else given)
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    if getattr(torch, array.dtype.name, None) not in TYPES:
        raise InputError(f"input {name!r} is {array.dtype}. Pass floats, signed integers or bools.")
    return array
