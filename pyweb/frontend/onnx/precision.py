"""Computes a float16 model in float32 between its nodes, as onnxruntime's CPU provider does.

A node's operator is given float32. Each result is cast back to float16, so that every value has
the type that the model says, but the nodes that read it are given the float32 from before that
cast. The cast is therefore computed only where the type matters: for an output, a key-value cache,
the item of a loop's sequence, or a BitCast. A Cast to float16 rounds for all its readers.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.frontend.onnx.ops.registry import build, keeps_types
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.float16 import Narrowed, as_float16
from pyweb.ir.tensor import Tensor, make, set_origin
from pyweb.ir.traversal import replace, walk
from pyweb.ir.values import Items, OpenItems, Slices, Value, tensors_in

_Given = TypeVar("_Given", Value, Value | None)

_COMPUTED = (dtypes.FLOAT16, dtypes.FLOAT32)
# The results that are float32 in a float16 model too: the statistics of a norm.
_STATISTICS = dict.fromkeys(
    (f"{skip}{kind}LayerNormalization" for skip in ("", "Skip") for kind in ("", "Simplified")),
    slice(1, 3),
)
_TYPE_ATTRIBUTES = ("dtype", "output_dtype")  # which give a result's type, whatever the inputs'


class Precision:
    """Builds the nodes of one trace. Without `widen`, each computes in its inputs' own types."""

    def __init__(self, *, widen: bool) -> None:
        self.widen = widen
        self._wide: dict[Tensor, Tensor] = {}  # the float32 that a float16 tensor's readers get
        self._rounded: set[Tensor] = set()  # those that are a rounding of that float32
        self._narrowed: Narrowed = {}

    def build(
        self,
        node: Node,
        inputs: Sequence[Value | None],
        *,
        is_returned: bool = False,
        is_differentiated: bool = False,
    ) -> dict[str, Value]:
        """Returns a node's outputs, by name.

        A node that `is_returned` computes an output of the model, and so may write its cache. One
        that `is_differentiated` never rounds, since gradients would underflow in float16.
        """
        if not self.widen or keeps_types(node) or any(isinstance(x, OpenItems) for x in inputs):
            return build(node, inputs)
        if is_differentiated:
            outputs = build(node, list(map(self.widened, inputs)))
            return {name: self.widened(x) for name, x in outputs.items()}
        if not node.domain and node.op_type in ("Cast", "CastLike"):
            return self._cast(node, inputs)
        outputs = build(node, list(map(self.widened, inputs)))
        if is_returned and any(x.dtype is dtypes.FLOAT16 for x in tensors_in(list(inputs))):
            outputs = self._with_float16_caches(outputs)
        if not _yields_float16(node, inputs):
            return outputs
        statistics = node.outputs[_STATISTICS.get(node.op_type, slice(0))]
        return {k: x if k in statistics else self.narrowed(x) for k, x in outputs.items()}

    def widened(self, value: _Given) -> _Given:
        """Returns a value with float32 for each float16 tensor in it."""
        return _mapped(self._widened, value) if self.widen else value

    def narrowed(self, value: Value) -> Value:
        """Returns a value with float16 for each float32 tensor in it. `widened` undoes this."""
        return _mapped(self._narrowed_tensor, value)

    def is_rounded(self, value: Value) -> bool:
        """Returns whether a value would lose precision if it were passed on as float16."""
        return not self._rounded.isdisjoint(tensors_in(value))

    def _widened(self, x: Tensor) -> Tensor:
        if x.dtype is not dtypes.FLOAT16:
            return x
        if x not in self._wide:
            with set_origin(x.origin):
                if x.is_constant and isinstance(x.op, p.View):  # a weight's views share its buffer
                    wide = make(x.op, [self._widened(x.inputs[0])], x.shape, dtypes.FLOAT32)
                else:
                    wide = x.cast(dtypes.FLOAT32)
            self._wide[x] = wide
        return self._wide[x]

    def _narrowed_tensor(self, x: Tensor) -> Tensor:
        if x.dtype is not dtypes.FLOAT32:
            return x
        if (exact := as_float16(x, self._narrowed)) is not None:
            return exact
        rounded = x.cast(dtypes.FLOAT16)
        self._wide[rounded] = x
        self._rounded.add(rounded)
        return rounded

    def _cast(self, node: Node, inputs: Sequence[Value | None]) -> dict[str, Value]:
        """Builds a Cast or a CastLike. A cast to a string sees the rounded float16 value."""
        own_types = (dtypes.FLOAT16, dtypes.STRING)
        likes = [x.dtype.code for x in tensors_in(list(inputs[1:]))]
        if any(x.code in (node.attributes.get("to"), *likes) for x in own_types):
            return build(node, inputs)
        return build(node, [*map(self.widened, inputs[:1]), *inputs[1:]])

    def _with_float16_caches(self, outputs: dict[str, Value]) -> dict[str, Value]:
        """Rounds the rows that an output adds to a float16 cache, for every reader of that cache.

        Otherwise attention would need a float32 copy of the whole cache at every step.
        """
        tensors = {name: x for name, x in outputs.items() if isinstance(x, Tensor)}
        caches = {}
        for x in tensors.values():
            if x.dtype is dtypes.FLOAT32 and isinstance(x.op, p.Concat | p.Update):
                past = as_float16(x.inputs[0], self._narrowed)
                if past is not None and _is_fed(past):
                    rows = [y.cast(past.dtype) if y.dtype is x.dtype else y for y in x.inputs[1:]]
                    present = Tensor(x.op, [past, *rows], x.shape, past.dtype, origin=x.origin)
                    caches[x] = self._widened(present)
        return outputs | dict(zip(tensors, replace(list(tensors.values()), caches), strict=True))


def returning_nodes(graph: Graph, outputs: Iterable[str]) -> set[Node]:
    """Returns the nodes whose results are these outputs, also through Identity and If."""
    names, found = set(outputs), set[Node]()
    for node in reversed(graph.nodes):
        indices = [index for index, name in enumerate(node.outputs) if name in names]
        if not indices:
            continue
        found.add(node)
        if node.op_type == "Identity":
            names.update(node.inputs)
        elif node.op_type == "If":
            for arm in node.subgraphs.values():
                returned = (x.name for index, x in enumerate(arm.outputs) if index in indices)
                found |= returning_nodes(arm, returned)
        elif node.op_type == "Traced":  # a function around the whole model
            body = node.subgraphs["body"]
            found |= returning_nodes(body, (x.name for x in body.outputs))
    return found


def _yields_float16(node: Node, inputs: Sequence[Value | None]) -> bool:
    """Returns whether a node's floats are float16. They have the type of its first float input."""
    if any(node.attributes.get(name) for name in _TYPE_ATTRIBUTES):
        return False
    floats = (x.dtype for x in tensors_in(list(inputs)) if x.dtype in _COMPUTED)
    return next(floats, None) is dtypes.FLOAT16


def _is_fed(past: Tensor) -> bool:
    """Returns whether a tensor is an input of the run, or part of one, or one that is padded."""
    below = walk([past], stop=lambda x: not isinstance(x.op, p.View | p.Concat))
    return any(isinstance(x.op, p.Input) for x in below)


def _mapped(change: Callable[[Tensor], Tensor], value: _Given) -> _Given:
    if isinstance(value, Items):
        return Items(_mapped(change, item) for item in value)
    if isinstance(value, Slices):
        return dataclasses.replace(value, tensor=change(value.tensor))
    return change(value) if isinstance(value, Tensor) else value
