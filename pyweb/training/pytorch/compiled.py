"""Runs one of AOTAutograd's graphs: on the GPU, and in eager where pyweb lacks an operator."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from pyweb._waiting import block
from pyweb.api.device import Device
from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.executor.arrays import DeviceArray, memory_of
from pyweb.frontend.graph import Call, FunctionGraph, Signature, ValueInfo
from pyweb.frontend.torch.arrays import array_of, tensor_of
from pyweb.frontend.torch.interpreter import (
    Interpreter,
    LackingOperator,
    base_of,
    example_of,
    is_assertion,
    is_number,
    labels_of,
    memory_order,
)
from pyweb.frontend.torch.symbols import Symbols, bind, evaluate, symbols_in
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import Tensor
from pyweb.loader.engine import Engine
from pyweb.loader.settings import Settings
from pyweb.training.pytorch import resident
from pyweb.training.pytorch.stages import GpuStage, Stages


class OutOfRange(InputError, IndexError, RuntimeError):
    """A bad index. It has both built-in bases, since eager raises either, by the operator."""


@dataclass(frozen=True, kw_only=True)
class Backend:
    device: Device | None
    settings: Settings
    notice: Callable[[Sequence[Node]], None]  # is told of the nodes that run in eager


class _Values:
    """The values of one call's nodes."""

    def __init__(self) -> None:
        self.symbols: Symbols = {}
        self.on_host: dict[Node, Any] = {}
        self.on_gpu: dict[Node, DeviceArray | Array] = {}

    def add(self, node: Node, value: Any) -> None:
        bind(self.symbols, example_of(node), value)
        self.on_host[node] = value

    def for_eager(self, node: Node) -> Any:
        if node not in self.on_host:
            if node.op == "get_attr":
                return operator.attrgetter(node.target)(node.graph.owning_module)
            if is_number(node):
                return evaluate(example_of(node), self.symbols)
            self.run(node)  # a view
        if isinstance(self.on_host[node], resident.Saved):
            self.on_host[node] = self.on_host[node].read_back()
        return self.on_host[node]

    def run(self, node: Node) -> None:
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), self.for_eager)
        self.add(node, node.target(*arguments, **keywords))


class _OnGpu:
    """A stage as a function of lazy tensors, with its plans."""

    def __init__(self, stage: GpuStage, backend: Backend) -> None:
        self._stage, device = stage, backend.device
        read = {x for node in stage.nodes for x in (node, *node.all_input_nodes)}
        self._symbols = sorted(symbols_in(list(map(example_of, read))), key=str)
        inputs = [ValueInfo(x.name, shape=labels_of(example_of(x))) for x in stage.inputs]
        # A number is fed as the sizes of an empty array: its positive part, and its negative one.
        inputs += [ValueInfo(f"size {x}", shape=(str(x), None, 0)) for x in self._symbols]
        on_host = tuple(f"read {x.name}" for x in stage.on_host)
        on_gpu = tuple(f"kept {x.name}" for x in stage.on_gpu)
        signature = Signature(inputs=tuple(inputs), outputs=tuple(map(ValueInfo, on_host + on_gpu)))
        graph = FunctionGraph(name="a PyTorch graph", signature=signature, function=self._trace)
        self._engine = Engine.of(graph, device._programs if device else None, backend.settings)
        call = Call(fed=tuple(x.name for x in inputs), on_host=on_host, on_device=on_gpu)
        self._entry = self._engine.compiler.entry(call)
        self._orders = [memory_order(example_of(x)) for x in stage.on_host]
        # PyTorch's own generator decides the random numbers, so `manual_seed` works.
        self._engine.executor.entropy = map(_draw, itertools.repeat(2))

    def _trace(self, *inputs: Tensor) -> list[Tensor]:
        stage = self._stage
        sizes = (x.shape[0] - x.shape[1] for x in inputs[len(stage.inputs) :])
        interpreter = Interpreter(
            dict(zip(stage.inputs, inputs, strict=False)),
            dict(zip(self._symbols, sizes, strict=True)),
        )
        interpreter.run(stage.nodes)
        return [interpreter.values[x] for x in (*stage.on_host, *stage.on_gpu)]

    def _fed(self, node: Node, values: _Values) -> DeviceArray | Array:
        if node in values.on_gpu:
            return values.on_gpu[node]
        x, gpu = values.on_host[node], self._engine.gpu
        if isinstance(x, resident.Saved):
            transfer.check_alive(x.array)
            return x.array
        return resident.uploaded(x, gpu) if gpu and resident.is_weight(x) else array_of(x)

    def run(self, values: _Values) -> None:
        stage = self._stage
        block(self._engine.executor.recover())
        feeds = {x.name: self._fed(x, values) for x in stage.inputs}
        for symbol in self._symbols:
            n = values.symbols[symbol]
            feeds[f"size {symbol}"] = np.empty((max(n, 0), max(-n, 0), 0), np.uint8)
        try:
            results = block(self._engine.execute(self._entry, feeds))
        except InputError as error:
            if "an index is outside" not in str(error):
                raise
            raise OutOfRange(
                "an index or a label is out of range, or an integer is divided by zero."
            ) from None
        for node, order, array in zip(stage.on_host, self._orders, results, strict=False):
            values.on_host[node] = tensor_of(array, order).to(example_of(node).device)
        given = set(map(memory_of, feeds.values()))  # a weight's memory is written again
        for node, array in zip(stage.on_gpu, results[len(stage.on_host) :], strict=True):
            values.on_gpu[node] = transfer.copy(array) if memory_of(array) in given else array


def _draw(words: int) -> Array:
    return np.asarray(torch.randint(2**31, (words,), device="cpu").numpy(), np.uint32)


class CompiledGraph:
    """A compiled graph.

    Its results from the index `saved_from` on are only for the backward pass.
    """

    def __init__(
        self,
        module: torch.fx.GraphModule,
        backend: Backend,
        *,
        saved_from: int | None = None,
        is_backward: bool = False,
    ) -> None:
        self._module, self._backend, self._is_backward = module, backend, is_backward
        self._inputs = list(module.graph.find_nodes(op="placeholder"))
        results = list(module.graph.find_nodes(op="output")[0].args[0])
        self._returned, self._saved = results[:saved_from], results[len(results[:saved_from]) :]
        self._refused: set[Node] = set()
        self._cut()

    def _cut(self) -> None:
        returned, saved = (
            [x for x in y if isinstance(x, Node)] for y in (self._returned, self._saved)
        )
        stages = Stages(self._module.graph, returned=returned, saved=saved, refused=self._refused)
        self._stages = [
            _OnGpu(x, self._backend) if isinstance(x, GpuStage) else x for x in stages.listed()
        ]
        self._orders = {x: memory_order(example_of(x)) for x in stages.kept}
        self._backend.notice(
            [x for x in stages.eager if x.target is not operator.getitem and not is_assertion(x)]
        )

    def __call__(self, *given: Any) -> list[Any]:
        while True:  # the graph changes nothing, so it can be run again
            try:
                values = self._run(given)
                break
            except LackingOperator as error:
                self._refused.add(error.node)
                self._cut()
        return [*self._results(values), *(self._for_backward(x, values) for x in self._saved)]

    def _run(self, given: Sequence[Any]) -> _Values:
        values = _Values()
        for pair in zip(self._inputs, given, strict=True):
            values.add(*pair)
        for stage in self._stages:
            if isinstance(stage, _OnGpu):
                stage.run(values)
            else:
                for node in stage:
                    values.run(node)
        return values

    def _results(self, values: _Values) -> list[Any]:
        """Returns results that share no memory with the inputs, and gradients that share none.

        Where a result is to view an input, AOTAutograd takes that view itself, unless it is one of
        several, as from `split`.
        """
        results, shared = [], set[Node]()
        for node in self._returned:
            x = values.for_eager(node) if isinstance(node, Node) else node
            if isinstance(x, torch.Tensor):
                base = base_of(node)
                is_part = node.target is operator.getitem and not self._is_backward
                is_given = base.op == "get_attr" or (base.op == "placeholder" and not is_part)
                x = x.clone() if is_given or base in shared else x
                if self._is_backward:
                    shared.add(base)
            results.append(x)
        return results

    def _for_backward(self, node: Node, values: _Values) -> Any:
        if node not in self._orders:
            return values.on_host[node] if node.op == "placeholder" else values.for_eager(node)
        array, order = values.on_gpu[node], self._orders[node]
        if not isinstance(array, DeviceArray):
            return tensor_of(array, order)
        saved = resident.Saved(array, order)
        # A hook on saved tensors may do anything with them, such as writing their memory to disk.
        return (
            saved.read_back()
            if torch._C._autograd._top_saved_tensors_default_hooks(True)
            else saved
        )
