"""Runs the nodes of an FX graph of ATen operators on lazy tensors."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from pyweb.errors import UnsupportedError
from pyweb.frontend.torch import shapes, table
from pyweb.frontend.torch.arrays import TYPES, array_of
from pyweb.frontend.torch.symbols import SYMBOLIC, Symbols, evaluate, symbols_in
from pyweb.ir import dtypes
from pyweb.ir.dims import Size
from pyweb.ir.tensor import OperandError, Tensor, constant

# These use PyTorch's own decompositions, in addition to those into its core operators.
_SPELLED_OUT = """native_layer_norm native_layer_norm_backward native_group_norm
    native_group_norm_backward native_batch_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    embedding_dense_backward upsample_nearest2d upsample_bilinear2d empty_like
    linalg_vector_norm"""
_OF_MEMORY = ("as_strided.default", "as_strided_scatter.default")
_OF_SIZES = ("sym_size", "sym_stride", "sym_numel", "sym_storage_offset")


class LackingOperator(UnsupportedError):
    def __init__(self, node: Node, reason: object = "") -> None:
        super().__init__(f"pyweb lacks {node.target}" + (f" where {reason}." if reason else "."))
        self.node = node


def decompositions() -> dict[Any, Any]:
    """Returns the decompositions that PyTorch must apply before it hands over a graph."""
    spelled_out = get_decompositions([getattr(torch.ops.aten, x) for x in _SPELLED_OUT.split()])
    return {
        op: _unless_integers(spell) if name_of(op).startswith("linspace.") else spell
        for op, spell in {**core_aten_decompositions(), **spelled_out}.items()
    }


def _unless_integers(spell: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves a `linspace` of integers to eager, which truncates its ends before it divides."""

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        dtype = kwargs.get("dtype") or torch.float32
        return spell(*args, **kwargs) if dtype.is_floating_point else NotImplemented

    return decomposition


def example_of(node: Node) -> Any:
    """Returns a node's value as PyTorch has traced it: with types and sizes, but no data."""
    return node.meta.get("val")


def name_of(target: Any) -> str:
    """Returns "add.Tensor" for that operator of ATen's, and "" for any other function."""
    is_aten = isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
    return str(target).removeprefix("aten.") if is_aten else ""


def is_number(node: Node) -> bool:
    """Returns whether a node computes a number from sizes and other numbers."""
    if node.op != "call_function" or not isinstance(example_of(node), (*SYMBOLIC, int, float)):
        return False
    reads_a_tensor = any(
        isinstance(x, torch.Tensor)
        for y in node.all_input_nodes
        for x in tree_leaves(example_of(y))
    )
    return not reads_a_tensor or name_of(node.target).startswith(_OF_SIZES)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(name_of(node.target)) and bool(node.target.is_view)


def is_assertion(node: Node) -> bool:
    return name_of(node.target).startswith(("_assert", "_functional_assert", "sym_constrain"))


def has_operator(node: Node) -> bool:
    """Returns whether a call is in the table, and has only types that pyweb has."""
    if node.target is operator.getitem:
        return has_operator(node.args[0])
    name, examples = name_of(node.target), list(map(example_of, [node, *node.all_input_nodes]))
    return (name in table.OPERATORS or name in _OF_MEMORY) and is_supported(examples)


def is_supported(examples: Any) -> bool:
    tensors = (x for x in tree_leaves(examples) if isinstance(x, torch.Tensor))
    return all(x.dtype in TYPES and x.layout == torch.strided for x in tensors) and all(
        x.is_integer for x in symbols_in(examples)
    )


def labels_of(example: torch.Tensor) -> tuple[int | str, ...]:
    """Returns a tensor's sizes, or for a symbolic one a name that equal ones share."""
    return tuple(n if isinstance(n, int) else str(n) for n in example.shape)


def memory_order(example: torch.Tensor) -> list[int]:
    """Returns a tensor's axes as they are nested in memory, outermost first."""
    strides, sizes = (
        [x.node.hint or 2**20 if isinstance(x, torch.SymInt) else x for x in numbers]
        for numbers in (example.stride(), example.shape)
    )
    return sorted(range(example.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1))


def apply_operator(name: str, arguments: Sequence[Any], keywords: Any, example: Any) -> Any:
    """Returns an operator's results, in the types of PyTorch's."""
    first = next((x for x in tree_leaves(example) if isinstance(x, torch.Tensor)), None)
    result = dtypes.FLOAT32 if first is None else TYPES[first.dtype]
    return _like(table.call(name, arguments, keywords, result), example)


def _like(value: Any, example: Any) -> Any:
    if isinstance(example, list | tuple):
        return list(map(_like, value, example))
    if value is None or not isinstance(example, torch.Tensor):
        return value
    pairs = zip(example.shape, value.shape, strict=False)
    if value.rank != example.ndim or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise OperandError(f"its result is {list(example.shape)}, and not {value}")
    return value.cast(TYPES[example.dtype])


class Interpreter:
    """Evaluates FX nodes. `values` starts with the given nodes, and gains the computed ones."""

    def __init__(self, values: dict[Node, Any], symbols: Symbols) -> None:
        self.values, self._symbols = values, symbols

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            try:
                self.values[node] = self._value(node)
            except (UnsupportedError, OperandError) as error:
                raise LackingOperator(node, str(error).rstrip(".")) from error

    def value_of(self, node: Node) -> Any:
        example = example_of(node)
        if isinstance(example, (*SYMBOLIC, int, float)):
            return evaluate(example, self._symbols)
        if node.op == "get_attr" and node not in self.values:
            tensor = operator.attrgetter(node.target)(node.graph.owning_module)
            self.values[node] = constant(array_of(tensor).copy())
        return self.values[node]

    def _value(self, node: Node) -> Any:
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), self.value_of)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        if (name := name_of(node.target)) not in _OF_MEMORY:
            return apply_operator(name, arguments, keywords, example_of(node))
        base = base_of(node.args[0])
        memory, is_scatter = self._memory(base), name == "as_strided_scatter.default"
        shape, strides, *rest = arguments[1 + is_scatter :]
        offset = rest[0] if rest else None
        if offset is None:
            offset = evaluate(example_of(node.args[0]).storage_offset(), self._symbols)
        if not is_scatter:
            return shapes.strided(memory, shape, strides, offset)
        memory = shapes.with_strided(memory, arguments[1], shape, strides, offset)
        own = example_of(node.args[0])
        start = evaluate(own.storage_offset(), self._symbols)
        return shapes.strided(memory, arguments[0].shape, self._strides(own), start)

    def _strides(self, example: torch.Tensor) -> list[Size]:
        return [evaluate(x, self._symbols) for x in example.stride()]

    def _memory(self, node: Node) -> Tensor:
        """Returns the elements of a dense tensor, in memory order."""
        example, x = example_of(node), self.value_of(node)
        order = memory_order(example)
        strides, size = self._strides(example), 1
        for axis in reversed(order):
            if x.shape[axis] != 1 and strides[axis] != size:
                raise UnsupportedError("a tensor has gaps in its memory")
            size *= x.shape[axis]
        stored = example.untyped_storage().nbytes()
        if evaluate(stored, self._symbols) != size * example.element_size():
            raise UnsupportedError("a tensor is part of a larger one")
        memory: Tensor = x.permute(*order).reshape(size)
        return memory


def base_of(node: Node) -> Node:
    """Returns the node whose memory a node's value views."""
    while node.op == "call_function" and is_view(node):
        node = node.args[0]
    return node
