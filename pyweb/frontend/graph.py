"""`Graph` is what every producer of models returns, and all that the engine knows of a model.

A graph is a signature, weights by name, and a function to trace. `FunctionGraph` makes one of a
Python function on tensors. An ONNX model is another, whose function may also wait for a value.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pyweb.errors import Error, InputError, UnsupportedError
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.entropy import ENTROPY
from pyweb.ir.function import Callee, Exit, Function, Origin, Refusal, Return, State
from pyweb.ir.inputs import Declared, Inputs
from pyweb.ir.origins import set_origin
from pyweb.ir.primitives import LazyArray
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.sources.source import Source

if TYPE_CHECKING:
    from pyweb.frontend.decoder import Decoder

Weights = Mapping[str, Array | LazyArray]
Traceable = Callable[..., Sequence[Any]]  # from tensors in a signature's order to its outputs


_ORIGINS: ContextVar[list[Origin] | None] = ContextVar("origins", default=None)


@contextlib.contextmanager
def named_part(kind: str, name: str) -> Iterator[None]:
    """Names what a `FunctionGraph`'s function builds within the block, for explain and errors."""
    if (origins := _ORIGINS.get()) is not None:
        origins.append(Origin(((kind, name),)))
    with set_origin(len(origins) - 1 if origins else None):
        yield


def private_name(name: str) -> str:
    """Returns a name that cannot clash with a model's: decoded text has no lone surrogate."""
    return "\ud800" + name


@dataclass(frozen=True)
class ValueInfo:
    """The declared type of a graph's input or output.

    An axis of `shape` is a size, a name, or None if it is unknown. `shape` itself is None if the
    rank is unknown. `containers` are what the tensor lies in, outermost first: "optional", "seq",
    or "map" with the type of its keys, as in "map(int64".
    """

    name: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    containers: tuple[str, ...] = ()
    denotations: tuple[str, ...] = ()  # of the axes, such as "DATA_BATCH"

    def __str__(self) -> str:
        axes = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        tensor = f"{self.dtype} " + ("of any shape" if self.shape is None else f"[{axes}]")
        return self.type if self.containers else tensor

    @property
    def type(self) -> str:
        """Returns the type as ONNX spells it, such as "seq(tensor(float))"."""
        text = f"tensor({self.dtype.onnx_name if self.dtype else 'undefined'})"
        for container in reversed(self.containers):
            is_map = "(" in container
            text = f"{container},{text})" if is_map else f"{container}({text})"
        return text

    @property
    def declared(self) -> Declared:
        """What a trace may assume of the axes. The items of a sequence may differ in shape."""
        return Declared(None if "seq" in self.containers else self.shape)


@dataclass(frozen=True, kw_only=True)
class Signature:
    """A graph's inputs and outputs.

    All `inputs` but the `optional` ones must be fed, and `overridable` weights may be.

    `metadata` is ONNX's.
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable: tuple[ValueInfo, ...] = ()
    optional: frozenset[str] = frozenset()
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Call:
    """One way to call a graph: the inputs that are fed, and where each wanted output goes.

    A run returns the outputs `on_host`, and then those `on_device`. `state` pairs each input that
    is updated in place with the output that replaces it.
    """

    fed: tuple[str, ...]
    on_host: tuple[str, ...] = ()
    on_device: tuple[str, ...] = ()
    state: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Mode:
    """What a graph is traced for.

    With `for_numpy`, all sizes are fixed and nothing lies on a GPU. With `ahead_of_time`, as for an
    export, a branch fixes no value, and a function that fails ends in a `Refusal`.
    """

    for_numpy: bool = False
    ahead_of_time: bool = False


class Graph(ABC):
    """A model from any producer.

    A function uses a weight as `constant(array, name)`, and plans refer to it by that name. The
    array is as the file stores it: mapped or lazy, and still packed if it is quantized.
    """

    name: str  # for messages
    signature: Signature
    weights: Weights
    source: Source | None  # the files that the weights lie in

    @abstractmethod
    def entry(self, call: Call, mode: Mode) -> Callee:
        """Returns the function to trace for a call. Equal calls give callees of one name."""

    @abstractmethod
    def within(self, name: str, signature: Signature, function: Traceable) -> Graph:
        """Returns the graph of `function(this_graph, *inputs)`, which can call this one on tensors.

        It has the same weights. `name` must tell it from the other graphs that share them.
        """

    @property
    def weight_bytes(self) -> int:
        """The least memory that its weights take on a GPU."""
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in self.weights.values())

    def decoder(self) -> Decoder:
        """Returns the graph as a language model, or raises `UnsupportedError`."""
        raise UnsupportedError(f"generate needs a language model, and {self.name} is none.")

    # The rest serves messages and diagnostics. A graph without named inner values needs none of it.

    @property
    def node_count(self) -> int:
        return 1

    def evident_host_work(self) -> Iterator[str]:
        """Yields the work that needs the host whatever the inputs. The rest shows in a plan."""
        for x in (*self.signature.inputs, *self.signature.overridable, *self.signature.outputs):
            if x.dtype in dtypes.ON_HOST:
                yield f"{x.name!r} is {x.dtype}, which WebGPU lacks"

    def observable_values(self) -> dict[str, Origin]:
        """Returns the inner values that a call may ask for, in the order they are computed in."""
        return {}

    def rewritten_values(self) -> list[str]:
        """Returns the observable values that a rewrite computes, in place of the model's nodes."""
        return []

    def with_inputs_for(self, given: Mapping[str, DType]) -> tuple[Graph, dict[str, str]]:
        """Returns the graph with some observable values fed, and its new names for them."""
        return self, {}

    def as_reference(self, outputs: Sequence[str], *, widen: bool, rewrites: bool) -> Graph:
        """Returns the graph that `check` runs on NumPy, with these among its outputs.

        With `widen`, float16 is computed and returned as float32.
        """
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionGraph(Graph):
    """The graph of a Python function on tensors. It is called again for each new plan."""

    name: str
    signature: Signature
    function: Traceable
    weights: Weights = field(default_factory=dict)
    source: Source | None = None

    def entry(self, call: Call, mode: Mode) -> Callee:
        return _FunctionEntry(self, call, mode)

    def within(self, name: str, signature: Signature, function: Traceable) -> Graph:
        return FunctionGraph(
            name=name,
            signature=signature,
            function=lambda *inputs: function(self.function, *inputs),
            weights=self.weights,
            source=self.source,
        )


@dataclass(frozen=True, eq=False)
class _FunctionEntry:
    graph: FunctionGraph
    call: Call
    mode: Mode

    @cached_property
    def name(self) -> str:
        identity = ascii((self.graph.name, self.graph.signature.inputs, self.call)).encode()
        return f"function@0:{hashlib.blake2b(identity, digest_size=10).hexdigest()}"

    def trace(self, examples: Mapping[str, Any]) -> Function:
        inputs, draws = Inputs(symbolic=not self.mode.for_numpy), itertools.count(1)
        origins = [Origin((("Function", self.graph.name),))]
        exit: Exit
        with dims.recording() as guards, set_origin(0):
            token = ENTROPY.set(lambda: (inputs.entropy(), next(draws)))
            naming = _ORIGINS.set(origins)
            try:
                exit, state = self._returned(inputs, examples)
            except (Error, OperandError) as error:
                refusal = error if isinstance(error, Error) else InputError(str(error))
                if not self.mode.ahead_of_time:
                    raise refusal.with_traceback(error.__traceback__) from error.__cause__
                exit, state = Refusal(refusal), ()
            finally:
                ENTROPY.reset(token)
                _ORIGINS.reset(naming)
        return inputs.function(
            self.name, exit, state=state, guards=tuple(guards.values()), origins=tuple(origins)
        )

    def _returned(
        self, inputs: Inputs, examples: Mapping[str, Any]
    ) -> tuple[Return, tuple[State, ...]]:
        signature, call = self.graph.signature, self.call
        given = [inputs.add(x.name, examples.get(x.name), x.declared) for x in signature.inputs]
        names = [x.name for x in signature.outputs]
        outputs = dict(zip(names, self.graph.function(*given), strict=True))
        exit = Return(
            on_host=tuple(outputs[name] for name in call.on_host),
            on_device=tuple(outputs[name] for name in call.on_device),
        )
        state = []
        for name, output in call.state:
            before, after = inputs.named[name], outputs[output]
            assert isinstance(before, Tensor)
            if (after.dtype, after.shape) != (before.dtype, before.shape):
                raise InputError(f"output {output!r} is {after}, but is bound to {before}.")
            state.append(State(before, after))
        return exit, tuple(state)
