"""Turns primitives into steps. Elementwise work and views stay expressions for as long as they can.

An expression is stored when a kernel needs a buffer, when several kernels would each compute it,
when a broadcast would repeat real work, or when it outgrows one dispatch.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pyweb.compiler.arrange import Arranger, follows_a_kernel, node_of
from pyweb.compiler.epilogues import merge_epilogues
from pyweb.compiler.steps import Steps, cast
from pyweb.compiler.weights import Weights
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, same, same_shape
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import Tensor, replaced, walk
from pyweb.kernels.choice import Preferences
from pyweb.kernels.expr import Expr, Operand, Pick, Storage
from pyweb.kernels.layout import Layout, varies
from pyweb.kernels.step import MAX_INPUTS, Step

_LIGHT_PARTS = 32
_LIGHT = frozenset(
    {"literal", "size", "position", "load", "cast", "where", "add", "sub", "mul", "neg", "abs"}
    | {"min", "max", "lt", "le", "eq", "and", "or", "xor", "not"}
)
_FUSIBLE = p.Elementwise | p.View | p.Concat | p.Gather


def fuse(
    outputs: Sequence[Tensor], given: Mapping[Tensor, Storage], weights: Weights, gpu: Preferences
) -> tuple[list[Step], list[Storage]]:
    """The steps that compute the outputs, and the storage that each output fills from its start."""
    order = walk(outputs, stop=_is_weight, skip=given)
    computing = {node for x in order if not isinstance(x.op, p.View) for node in node_of(x)}
    fuser = _Fuser(given, weights, computing, gpu)
    shared = _shared(order, outputs)
    for tensor in order:
        if isinstance(tensor.op, p.MatMul):
            fuser.share_table(tensor.inputs[1])
    for tensor in order:
        if not tensor.is_constant:
            fuser.lower(tensor, tensor in shared)
    results = [fuser.steps.dense(fuser.operand(x), own=True).expr.storages[0] for x in outputs]
    return merge_epilogues(fuser.steps.steps, results), results


def _is_weight(tensor: Tensor) -> bool:
    """A view of a constant is not: it reads the constant's buffer, or repeats a literal."""
    return tensor.is_constant and not isinstance(tensor.op, p.View | p.Iota)


def _shared(order: Sequence[Tensor], outputs: Sequence[Tensor]) -> set[Tensor]:
    """The tensors that would be computed in more than one dispatch if they were not stored."""
    sinks: dict[Tensor, set[Tensor | None]] = defaultdict(set, {x: {None} for x in outputs})
    shared = set()
    for tensor in reversed(order):
        if len(sinks[tensor]) > 1 and not isinstance(tensor.op, p.View):
            shared.add(tensor)
        inlined = isinstance(tensor.op, _FUSIBLE) and tensor not in shared
        for x in tensor.inputs:
            sinks[x] |= sinks[tensor] if inlined else {tensor}
    return shared


def _is_light(x: Operand) -> bool:
    parts = x.expr.parts
    cheap = len(parts) <= _LIGHT_PARTS and all(part.op in _LIGHT for part in parts)
    return cheap and not follows_a_kernel(x)


def _is_sparse(x: Operand) -> bool:
    """Whether it is larger than all that it reads, as a mask over queries and keys is."""
    axes = sum(not same(size, 1) for size in x.shape)
    return all(sum(map(varies, layout.axes)) < axes for _, layout in x.expr.loads)


def _number(size: Size, dtype: DType = dtypes.INT32) -> Expr:
    if isinstance(size, int):
        return Expr("literal", dtype, literal=np.array(size).astype(dtype.numpy).tobytes())
    return Expr("size", dtype, size=size)


def _chosen(place: Expr, ends: Sequence[Size], choices: Sequence[Expr]) -> Expr:
    """The first choice whose end lies beyond the place."""
    result = choices[-1]
    for end, choice in zip(ends[-2::-1], choices[-2::-1], strict=True):
        within = Expr("lt", dtypes.BOOL, (place, _number(end)))
        result = Expr("where", choice.dtype, (within, choice, result))
    return result


def _position(shape: Shape) -> Operand:
    return Operand(Expr("position", dtypes.INT32, layout=Layout.dense(shape)), shape)


def _nodes(operands: Sequence[Operand]) -> frozenset[int]:
    return frozenset[int]().union(*(x.nodes for x in operands))


class _Fuser:
    def __init__(
        self,
        given: Mapping[Tensor, Storage],
        weights: Weights,
        computing: set[int],
        gpu: Preferences,
    ) -> None:
        self.steps = Steps()
        self._computing = computing  # nodes that are more than views, and are credited for that
        self._weights = weights
        self._arranger = Arranger(self.steps, weights, self.operand, gpu)
        self._operands = {x: Operand.of(storage, x.shape) for x, storage in given.items()}
        self._tables: dict[Tensor, Tensor] = {}

    def operand(self, tensor: Tensor) -> Operand:
        """Constants are lowered on demand: one that a kernel packs is not also stored plain."""
        if tensor not in self._operands:
            if _is_weight(tensor):
                self._operands[tensor] = self._weights.plain(tensor)
            else:
                self.lower(tensor, shared=False)
        return self._operands[tensor]

    def share_table(self, matrix: Tensor) -> None:
        """An embedding table that is also the output projection is stored once, packed."""
        if matrix.is_constant and matrix.rank == 2 and isinstance(matrix.op, p.Permute):
            self._tables[matrix.inputs[0]] = matrix

    def lower(self, tensor: Tensor, shared: bool) -> None:
        x = self._lowered(tensor)
        incidental = isinstance(tensor.op, p.View) and tensor.origin in self._computing
        if isinstance(tensor.op, _FUSIBLE) and not tensor.is_constant and not incidental:
            x = dataclasses.replace(x, nodes=x.nodes | node_of(tensor))
        if shared and not (_is_light(x) and _is_sparse(x)):
            x = self.steps.direct(x)
        self._operands[tensor] = x

    def _lowered(self, tensor: Tensor) -> Operand:
        op, shape = tensor.op, tensor.shape
        match op:
            case p.Iota():
                return _position(shape)
            case p.Sizes():
                sizes = [_number(size, tensor.dtype) for size in op.array.flat]
                return Operand(
                    _chosen(_position(shape).expr, range(1, len(sizes) + 1), sizes), shape
                )
            case p.Elementwise():
                args = self.steps.fitted([self._for(shape, x) for x in tensor.inputs])
                exprs = tuple(self._expanded(x, shape).expr for x in args)
                return Operand(Expr(op.function, tensor.dtype, exprs), shape, _nodes(args))
            case p.Store(panels=True):
                return self._weights.packed(tensor.inputs[0].reshape(1, *shape)).group([1], [2])
            case p.Update():
                return self._arranger.update(tensor)
            case p.Custom():
                return self._arranger.custom(tensor, op)
            case p.Store():
                return self.steps.direct(self.operand(tensor.inputs[0]))
            case p.Merge() | p.Search():
                return self._arranger.bisection(tensor)
            case p.View():
                return self._view(tensor)
            case p.Concat():
                parts = [self.operand(x) for x in tensor.inputs]
                return self._concat(parts, op.axis, shape)
            case p.Gather():
                return self._gather(tensor, op)
            case p.MatMul():
                return self._arranger.matmul(tensor, op)
            case p.Conv():
                return self._arranger.conv(tensor, op)
            case p.Pool():
                return self._arranger.pool(tensor, op)
            case p.Attention():
                return self._arranger.attention(tensor, op)
        assert isinstance(op, p.Reduce | p.Normalize | p.Softmax)
        return self._arranger.rows(tensor, op)

    def _for(self, shape: Shape, tensor: Tensor) -> Operand:
        """A tensor that is about to be broadcast to a shape."""
        x = self.operand(tensor)
        repeated = any(
            same(own, 1) and not same(size, 1)
            for own, size in zip((1,) * (len(shape) - tensor.rank) + x.shape, shape, strict=True)
        )
        if repeated and not _is_light(x):
            x = self._operands[tensor] = self.steps.direct(x)
        return x

    @staticmethod
    def _expanded(x: Operand, shape: Shape) -> Operand:
        """Unchanged where it can be, so that a value that is used twice stays one expression."""
        return x if same_shape(x.shape, shape) else x.expand(shape)

    def _view(self, tensor: Tensor) -> Operand:
        op, shape, (source,) = tensor.op, tensor.shape, tensor.inputs
        if isinstance(op, p.Expand):
            return self._for(shape, source).expand(shape)
        x = self.operand(source)
        if isinstance(op, p.Permute):
            return x.permute(op.order)
        if not isinstance(op, p.Slice):
            return self.steps.viewed(x, lambda x: x.reshape(shape))
        for axis, (start, count, step) in enumerate(zip(op.starts, shape, op.steps, strict=True)):
            if not (same(start, 0) and same(count, x.shape[axis])):
                x = self.steps.narrowed(x, axis, start, count, step)
        return x

    def _concat(self, parts: list[Operand], axis: int, shape: Shape) -> Operand:
        """Every part is read at every place, and the one that belongs there is kept."""
        while len(parts) > MAX_INPUTS:
            groups = (parts[i : i + MAX_INPUTS] for i in range(0, len(parts), MAX_INPUTS))
            parts = [self.steps.direct(self._concat(group, axis, shape)) for group in groups]
        # Outside its own range a part would check indices that it has no use for.
        parts = [
            x if _is_light(x) and not x.expr.checks_indices else self.steps.direct(x) for x in parts
        ]
        parts = self.steps.fitted(parts)
        shape = replaced(shape, axis, sum(x.shape[axis] for x in parts))
        ends: list[Size] = [0]
        choices = []
        for x in parts:
            count = x.shape[axis]
            x = x.expand(replaced(shape, axis, count))
            choices.append(self.steps.narrowed(x, axis, -ends[-1], shape[axis]).expr)
            ends.append(ends[-1] + count)
        place = _position(replaced((1,) * len(shape), axis, shape[axis])).expand(shape)
        return Operand(_chosen(place.expr, ends[1:], choices), shape, _nodes(parts))

    def _stacked(self, indices: list[Operand]) -> list[Operand]:
        """The same indices, as views of one buffer."""
        shape = indices[0].shape
        rows = [cast(x, dtypes.INT64).group([], range(len(shape))) for x in indices]
        stack = self.steps.dense(self._concat(rows, 0, rows[0].shape))
        return [stack.narrow(0, row, 1).reshape(shape) for row in range(len(rows))]

    def _gather(self, tensor: Tensor, op: p.Gather) -> Operand:
        source, *others = tensor.inputs
        if source in self._tables:
            matrix = self._tables[source]
            data = self._weights.packed(matrix.reshape(1, *matrix.shape)).group([2], [1])
        else:
            data = self.steps.direct(self.operand(source))
        indices = list(map(self.operand, others))
        if len(indices) >= MAX_INPUTS:
            indices = self._stacked(indices)
        data, *indices = self.steps.fitted([data, *indices])
        load, picked = data.expr, len(indices)
        assert load.layout
        picks = tuple(
            Pick(size, modes, op.clamped, tensor.origin)
            for size, modes in zip(data.shape, load.layout.axes[:picked], strict=False)
        )
        entry = data.shape[picked:]
        layout = Layout(load.layout.axes[picked:], load.layout.offset).expanded(entry, tensor.shape)
        groups: list[list[int]] = [[axis] for axis in range(tensor.rank - len(entry))]
        args = tuple(
            x.group(*groups, *[[]] * len(entry)).expand(tensor.shape).expr for x in indices
        )
        expr = dataclasses.replace(load, args=args, layout=layout, picks=picks)
        return Operand(expr, tensor.shape, _nodes([data, *indices]))
