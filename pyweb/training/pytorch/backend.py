"""The backend "pyweb" of `torch.compile`.

AOTAutograd gives a forward and a backward graph of ATen operators. Each is traced as a function of
lazy tensors, and becomes a plan. What the forward one saves for the backward one stays on the GPU.
"""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from functorch.compile import default_partition, make_boxed_func
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd

from pyweb._waiting import block
from pyweb.api.device import Device, resolve
from pyweb.api.options import SessionOptions, settings_of
from pyweb.errors import InputError, UnsupportedError
from pyweb.frontend.graph import Call, FunctionGraph, Signature, ValueInfo
from pyweb.frontend.torch.table import OPERATORS
from pyweb.ir import dims, dtypes
from pyweb.ir.dtypes import Array, DType
from pyweb.ir.tensor import Tensor, constant, sizes
from pyweb.loader.engine import Engine
from pyweb.loader.settings import Settings

_SPELLED_OUT = """native_layer_norm native_layer_norm_backward native_group_norm
    native_group_norm_backward native_batch_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    embedding_dense_backward upsample_nearest2d upsample_bilinear2d empty_like
    linalg_vector_norm"""
_ON_SIZES: Mapping[Any, Callable[..., Any]] = {
    torch.sym_max: dims.maximum,
    torch.sym_min: dims.minimum,
    torch.sym_float: lambda size: float(int(size)),
    torch.sym_sum: sum,
    operator.truediv: lambda a, b: _number(a) / _number(b),
    math.floor: math.floor,
    math.ceil: math.ceil,
    **{x: x for x in (operator.getitem, operator.add, operator.sub, operator.mul, operator.neg)},
    **{x: x for x in (operator.floordiv, operator.mod, operator.eq, operator.lt, operator.le)},
}
# PyTorch saves a token in place of each tensor on the GPU, which lives as long as that does.
_saved: dict[int, Any] = {}


def _number(x: Any) -> Any:
    return int(x) if isinstance(x, dims.Dim) else x


def _dtype(own: torch.dtype) -> DType:
    return dtypes.BY_NAME[str(own).removeprefix("torch.")]


def _array(x: torch.Tensor) -> Array:
    x, dtype = x.detach().cpu(), _dtype(x.dtype)
    return np.asarray(
        x.view(torch.int16).numpy().view(dtype.numpy) if dtype.is_foreign else x.numpy()
    )


def _tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(array.view(np.int16) if array.dtype.names else array).view(dtype)


def _function_of(node: torch.fx.Node) -> Callable[..., Any] | None:
    packet = getattr(node.target, "overloadpacket", None)
    return OPERATORS.get(packet.__name__) if packet else _ON_SIZES.get(node.target)


def _typed(value: Any, example: Any) -> Any:
    """Returns a result in the types that PyTorch gives it."""
    if isinstance(value, list | tuple) and isinstance(example, list | tuple):
        return list(map(_typed, value, example))
    is_tensor = isinstance(value, Tensor) and isinstance(example, torch.Tensor)
    return value.cast(_dtype(example.dtype)) if is_tensor else value


class _Compiled:
    """One of AOTAutograd's graphs. Its outputs from the place `saved_from` on stay on the GPU."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        device: Device | None,
        settings: Settings,
        *,
        saved_from: int | None,
    ) -> None:
        self._graph = graph
        calls = (x for x in graph.graph.nodes if x.op == "call_function")
        if lacking := sorted({str(x.target) for x in calls if not _function_of(x)}):
            raise UnsupportedError(f"pyweb's backend for PyTorch lacks the operators {lacking}.")
        self._inputs = list(graph.graph.find_nodes(op="placeholder"))
        self._outputs = list(graph.graph.find_nodes(op="output")[0].args[0])
        computed = [
            (i, x) for i, x in enumerate(self._outputs) if x is not None and x not in self._inputs
        ]
        tensors = [(i, x) for i, x in computed if isinstance(x.meta.get("val"), torch.Tensor)]
        self._kept = {i: x for i, x in tensors if saved_from is not None and i >= saved_from}
        self._read = {i: x for i, x in computed if i not in self._kept}
        inputs = tuple(ValueInfo(x.name, shape=self._declared(x)) for x in self._inputs)
        read, kept = tuple(map(str, self._read)), tuple(map(str, self._kept))
        signature = Signature(inputs=inputs, outputs=tuple(map(ValueInfo, read + kept)))
        traced = FunctionGraph(name="a PyTorch graph", signature=signature, function=self._trace)
        self._engine = Engine.of(traced, device._programs if device else None, settings)
        self._entry = self._engine.compiler.entry(
            Call(fed=tuple(x.name for x in inputs), on_host=read, on_device=kept)
        )

    @staticmethod
    def _declared(node: torch.fx.Node) -> tuple[int | str, ...] | None:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt):
            return str(example), 0
        shape = getattr(example, "shape", None)
        return None if shape is None else tuple(n if isinstance(n, int) else str(n) for n in shape)

    def _trace(self, *inputs: Tensor) -> list[Tensor]:
        values: dict[torch.fx.Node, Any] = {
            node: x if isinstance(node.meta.get("val"), torch.Tensor) else x.shape[0]
            for node, x in zip(self._inputs, inputs, strict=True)
        }
        for node in self._graph.graph.nodes:
            if node.op == "get_attr":
                values[node] = constant(_array(operator.attrgetter(node.target)(self._graph)))
            elif node.op == "call_function" and (function := _function_of(node)):
                given, named = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = _typed(function(*given, **named), node.meta.get("val"))
        results = (values[x] for x in (*self._read.values(), *self._kept.values()))
        return [x if isinstance(x, Tensor) else sizes([x]) for x in results]

    @staticmethod
    def _fed(given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return np.empty((given, 0), np.uint8)  # a size, without data
        if given.data_ptr() in _saved:
            return _saved[given.data_ptr()]
        return _array(given)

    def __call__(self, *given: Any) -> list[Any]:
        feeds = {x.name: self._fed(y) for x, y in zip(self._inputs, given, strict=True)}
        # PyTorch's own generator decides the random numbers, so `manual_seed` works.
        self._engine.executor.entropy = map(_draw, itertools.repeat(2))
        results = block(self._engine.execute(self._entry, feeds))
        outputs = [
            given[self._inputs.index(x)] if x in self._inputs else None for x in self._outputs
        ]
        for (place, node), result in zip(self._read.items(), results, strict=False):
            example = node.meta["val"]
            outputs[place] = (
                _laid_out(_tensor(result, example.dtype), example)
                if isinstance(example, torch.Tensor)
                else int(result[0])
            )
        for (place, node), result in zip(
            self._kept.items(), results[len(self._read) :], strict=True
        ):
            outputs[place] = _token(result, node.meta["val"].dtype)
        return outputs


def _draw(words: int) -> Array:
    return np.asarray(torch.randint(2**31, (words,)).numpy(), np.uint32)


def _token(array: Any, dtype: torch.dtype) -> torch.Tensor:
    token = torch.empty((), dtype=dtype)
    _saved[token.data_ptr()] = array
    weakref.finalize(token.untyped_storage(), _saved.pop, token.data_ptr(), None)
    return token.expand(array.shape)


def _laid_out(x: torch.Tensor, example: torch.Tensor) -> torch.Tensor:
    """Returns a tensor with its axes nested in memory as PyTorch expects, which may view it so."""
    order = example.dim_order()
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(x.ndim)])


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`options` may have a "device", as a session takes it, and "session_options"."""
    if unknown := sorted((options or {}).keys() - {"device", "session_options"}):
        raise InputError(f'pyweb takes the options "device" and "session_options", not {unknown}.')
    device: Device | None = block(resolve((options or {}).get("device", "auto")))
    settings = settings_of((options or {}).get("session_options") or SessionOptions())
    forward_outputs: list[int] = []

    def partition(*given: Any, num_fwd_outputs: int, **named: Any) -> Any:
        forward_outputs.append(num_fwd_outputs)
        return default_partition(*given, num_fwd_outputs=num_fwd_outputs, **named)

    def compile_graph(graph: torch.fx.GraphModule, _: Any, *, saves: bool) -> Any:
        saved_from = forward_outputs[-1] if saves and device else None
        return make_boxed_func(_Compiled(graph, device, settings, saved_from=saved_from))

    spelled_out = get_decompositions(
        [getattr(torch.ops.aten, name) for name in _SPELLED_OUT.split()]
    )
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return aot_autograd(
            fw_compiler=functools.partial(compile_graph, saves=True),
            bw_compiler=functools.partial(compile_graph, saves=False),
            inference_compiler=functools.partial(compile_graph, saves=False),
            partition_fn=partition,
            decompositions={**core_aten_decompositions(), **spelled_out},
        )(graph, examples)
