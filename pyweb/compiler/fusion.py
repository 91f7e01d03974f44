"""Turns primitives into steps. Elementwise work and views stay expressions for as long as they can.

An expression is stored when a kernel needs a buffer, when several kernels would each compute it,
when a broadcast would repeat real work, when many slices would each repeat its code, or when it
outgrows one dispatch.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pyweb.compiler.cache_writes import merge_cache_writes
from pyweb.compiler.epilogues import merge_epilogues
from pyweb.compiler.overwriting import overwrite, updates_among
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, same, same_shape
from pyweb.ir.dtypes import DType
from pyweb.ir.float16 import as_stored
from pyweb.ir.tensor import Tensor, replaced
from pyweb.ir.traversal import walk
from pyweb.kernels.blocks import blocked
from pyweb.kernels.builder import Builder, origins_of
from pyweb.kernels.catalog import LOWERINGS
from pyweb.kernels.core.expr import Expr, Operand, Pick, Storage
from pyweb.kernels.core.layout import Layout, varies
from pyweb.kernels.core.step import MAX_INPUTS, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.matmul import Projection

_MOST_SLICES = 8  # an expression with more is stored, since each slice copies its code
_LIGHT_PARTS, _SCALAR_PARTS = 32, 8
_LIGHT = frozenset(
    {"literal", "size", "position", "load", "cast", "where", "add", "sub", "mul", "neg", "abs"}
    | {"min", "max", "lt", "le", "eq", "and", "or", "xor", "not"}
)
_FUSIBLE = p.Elementwise | p.View | p.Concat | p.Gather


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fusion:
    """The fused steps, with the storages of their inputs, their weights and their outputs."""

    steps: list[Step]
    inputs: Mapping[Tensor, Storage]
    weights: Mapping[str, Storage]  # by fingerprint
    results: list[Storage]


def fuse(outputs: Sequence[Tensor], target: Target, *, state: Mapping[int, int]) -> Fusion:
    """Returns the steps that compute the outputs.

    `state` maps the index of an output to the number of the input that it may overwrite.
    """
    order = walk(outputs, stop=_is_weight)
    inputs = {x: Storage(x.dtype, x.size) for x in order if isinstance(x.op, p.Input)}
    order = [x for x in order if x not in inputs]
    computing = {y for x in order if not isinstance(x.op, p.View) for y in origins_of(x)}
    fuser = _Fuser(inputs, computing, target)
    shared, sliced = _shared(order, outputs), _much_sliced(order)
    for tensor in order:
        if isinstance(tensor.op, p.MatMul | Projection):
            fuser.share_table(tensor.inputs[1])
    for tensor in order:
        if not tensor.is_constant:
            fuser.lower(tensor, is_shared=tensor in shared, is_sliced=tensor in sliced)
    builder = fuser.builder
    numbered = {x.input_number: storage for x, storage in inputs.items()}
    olds = {index: numbered[number] for index, number in state.items() if number in numbered}
    results = []
    for index, x in enumerate(map(fuser.operand, outputs)):
        is_update = olds.get(index) in x.expr.storages
        results.append(builder.dense(x, copy_weights=True, pointwise=is_update).expr.storages[0])
    old_of = {results[index]: old for index, old in olds.items() if old not in results}
    updates = updates_among(builder.steps, old_of)
    steps = merge_epilogues(builder.steps, results, apart=updates)
    steps = merge_cache_writes(steps, target)
    steps = overwrite(steps, {new: old_of[new] for new in updates})
    steps = [blocked(step, target) for step in steps]
    return Fusion(steps=steps, inputs=inputs, weights=builder.weights.storages, results=results)


def _is_weight(tensor: Tensor) -> bool:
    """Returns whether a tensor is uploaded. A view of a constant reads that constant instead."""
    return tensor.is_constant and not isinstance(tensor.op, p.View | p.Iota)


def _shared(order: Sequence[Tensor], outputs: Sequence[Tensor]) -> set[Tensor]:
    """Returns the tensors that several dispatches would compute if they were not stored."""
    sinks: dict[Tensor, set[Tensor | None]] = defaultdict(set, {x: {None} for x in outputs})
    shared = set()
    for tensor in reversed(order):
        if len(sinks[tensor]) > 1 and not isinstance(tensor.op, p.View):
            shared.add(tensor)
        inlined = isinstance(tensor.op, _FUSIBLE) and tensor not in shared
        for x in tensor.inputs:
            sinks[x] |= sinks[tensor] if inlined else {tensor}
    return shared


def _much_sliced(order: Sequence[Tensor]) -> set[Tensor]:
    """Returns the tensors that are read through many slices, directly or under other views."""
    slices: Counter[Tensor] = Counter()
    for tensor in reversed(order):
        if isinstance(tensor.op, p.View):
            slices[tensor.inputs[0]] += max(slices[tensor], isinstance(tensor.op, p.Slice))
    return {x for x, n in slices.items() if n > _MOST_SLICES and not isinstance(x.op, p.View)}


def _is_light(x: Operand) -> bool:
    """Returns whether recomputing an operand costs less than storing it."""
    parts = x.expr.parts
    cheap = len(parts) <= _LIGHT_PARTS and all(part.op in _LIGHT for part in parts)
    return cheap and not x.follows_a_kernel


def _is_scalar_arithmetic(x: Operand) -> bool:
    """Returns whether an operand is a short formula of scalar inputs, not worth a dispatch."""
    parts = x.expr.parts
    is_short = len(parts) <= _SCALAR_PARTS and all(y.op in _LIGHT or y.op == "div" for y in parts)
    return not x.shape and is_short and not x.follows_a_kernel and not x.expr.has_loop


def _is_sparse(x: Operand) -> bool:
    """Returns whether an operand is larger than all that it reads, as a mask is."""
    axes = sum(not same(size, 1) for size in x.shape)
    return all(sum(map(varies, layout.axes)) < axes for _, layout in x.expr.loads)


def _number(size: Size, dtype: DType = dtypes.INT32) -> Expr:
    if isinstance(size, int):
        return Expr("literal", dtype, literal=np.array(size).astype(dtype.numpy).tobytes())
    return Expr("size", dtype, size=size)


def _chosen(index: Expr, ends: Sequence[Size], choices: Sequence[Expr]) -> Expr:
    """Returns the choice for the segment that contains `index`. Segment i ends at `ends[i]`."""
    result = choices[-1]
    for end, choice in zip(ends[-2::-1], choices[-2::-1], strict=True):
        within = Expr("lt", dtypes.BOOL, (index, _number(end)))
        result = Expr("where", choice.dtype, (within, choice, result))
    return result


def _position(shape: Shape) -> Operand:
    return Operand(Expr("position", dtypes.INT32, layout=Layout.dense(shape)), shape)


def _origins(operands: Sequence[Operand]) -> frozenset[int]:
    return frozenset[int]().union(*(x.origins for x in operands))


class _Fuser:
    """Lowers each tensor to an operand.

    `computing` has the origins of the nodes that do arithmetic, and are not just views.
    """

    def __init__(
        self, inputs: Mapping[Tensor, Storage], computing: set[int], target: Target
    ) -> None:
        self.builder = Builder(target, self.operand)
        self._computing = computing
        self._operands = {x: Operand.of(storage, x.shape) for x, storage in inputs.items()}
        self._tables: dict[Tensor, Tensor] = {}

    def operand(self, tensor: Tensor) -> Operand:
        """Returns a tensor's operand.

        Constants get theirs lazily, since a kernel may pack them in its own layout.
        """
        if tensor not in self._operands:
            if _is_weight(tensor):
                self._operands[tensor] = self.builder.weights.plain(tensor)
            else:
                self.lower(tensor)
        return self._operands[tensor]

    def share_table(self, matrix: Tensor) -> None:
        """Records a product's weights, so that an embedding table tied to them is stored once."""
        if matrix.is_constant and matrix.rank == 2 and isinstance(matrix.op, p.Permute):
            table = matrix.inputs[0]
            self._tables[table] = self._tables[as_stored(table)] = matrix

    def lower(self, tensor: Tensor, *, is_shared: bool = False, is_sliced: bool = False) -> None:
        x = self._lowered(tensor)
        # A node is attributed to the dispatch that computes it, not to those that read its views.
        is_incidental = isinstance(tensor.op, p.View) and tensor.origin in self._computing
        if isinstance(tensor.op, _FUSIBLE) and not tensor.is_constant and not is_incidental:
            x = dataclasses.replace(x, origins=x.origins | origins_of(tensor))
        if is_sliced or (is_shared and not (_is_light(x) and _is_sparse(x))):
            x = self.builder.stored(x)
        self._operands[tensor] = x

    def _lowered(self, tensor: Tensor) -> Operand:
        op, shape = tensor.op, tensor.shape
        match op:
            case p.Iota():
                return _position(shape)
            case p.Sizes():
                sizes = [_number(size, tensor.dtype) for size in op.array.flat]
                ends = range(1, len(sizes) + 1)
                return Operand(_chosen(_position(shape).expr, ends, sizes), shape)
            case p.Elementwise():
                args = self.builder.fitted(
                    [self._before_broadcast(shape, x) for x in tensor.inputs]
                )
                exprs = tuple(self._expanded(x, shape).expr for x in args)
                return Operand(Expr(op.function, tensor.dtype, exprs), shape, _origins(args))
            case p.Store():
                return self.builder.stored(self.operand(tensor.inputs[0]))
            case p.View():
                return self._view(tensor)
            case p.Concat():
                parts = [self.operand(x) for x in tensor.inputs]
                return self._concat(parts, op.axis, shape)
            case p.Gather():
                return self._gather(tensor, op)
        return LOWERINGS[type(op)](self.builder, tensor, op)

    def _before_broadcast(self, shape: Shape, tensor: Tensor) -> Operand:
        """Returns a tensor's operand, stored first if a broadcast to `shape` would repeat work."""
        x = self.operand(tensor)
        repeated = any(
            same(own, 1) and not same(size, 1)
            for own, size in zip((1,) * (len(shape) - tensor.rank) + x.shape, shape, strict=True)
        )
        if repeated and not _is_light(x) and not _is_scalar_arithmetic(x):
            x = self._operands[tensor] = self.builder.direct(x)
        return x

    @staticmethod
    def _expanded(x: Operand, shape: Shape) -> Operand:
        """Broadcasts only if it must, so that a value that is used twice stays one expression."""
        return x if same_shape(x.shape, shape) else x.expand(shape)

    def _view(self, tensor: Tensor) -> Operand:
        op, shape, (source,) = tensor.op, tensor.shape, tensor.inputs
        if isinstance(op, p.Expand):
            return self._before_broadcast(shape, source).expand(shape)
        x = self.operand(source)
        if isinstance(op, p.Stretch):
            x = x if _is_light(x) else self.builder.direct(x)
            return self.builder.viewed(x, lambda x: x.stretch(shape))
        if isinstance(op, p.Permute):
            return x.permute(op.order)
        if not isinstance(op, p.Slice):
            return self.builder.viewed(x, lambda x: x.reshape(shape))
        for axis, (start, count, step) in enumerate(zip(op.starts, shape, op.steps, strict=True)):
            if not (same(start, 0) and same(count, x.shape[axis])):
                x = self.builder.narrowed(x, axis, start, count=count, step=step)
        return x

    def _concat(self, parts: list[Operand], axis: int, shape: Shape) -> Operand:
        """Concatenates by reading every part at each index, and selecting the right one."""
        while len(parts) > MAX_INPUTS:
            groups = (parts[i : i + MAX_INPUTS] for i in range(0, len(parts), MAX_INPUTS))
            parts = [self.builder.direct(self._concat(group, axis, shape)) for group in groups]
        # A part is also evaluated outside its own range, where its index checks must not fire.
        parts = [
            x if _is_light(x) and not x.expr.checks_indices else self.builder.direct(x)
            for x in parts
        ]
        parts = self.builder.fitted(parts)
        shape = replaced(shape, axis, sum(x.shape[axis] for x in parts))
        ends: list[Size] = [0]
        choices = []
        for x in parts:
            count = x.shape[axis]
            x = x.expand(replaced(shape, axis, count))
            choices.append(self.builder.narrowed(x, axis, -ends[-1], count=shape[axis]).expr)
            ends.append(ends[-1] + count)
        index = _position(replaced((1,) * len(shape), axis, shape[axis])).expand(shape)
        return Operand(_chosen(index.expr, ends[1:], choices), shape, _origins(parts))

    def _stacked(self, indices: list[Operand]) -> list[Operand]:
        """Returns the same indices as views of one buffer, which saves bindings."""
        shape = indices[0].shape
        rows = [x.cast(dtypes.INT64).group([], range(len(shape))) for x in indices]
        stack = self.builder.dense(self._concat(rows, 0, rows[0].shape))
        return [stack.narrow(0, row, 1).reshape(shape) for row in range(len(rows))]

    def _gather(self, tensor: Tensor, op: p.Gather) -> Operand:
        source, *others = tensor.inputs
        if source in self._tables:
            matrix = self._tables[source]
            data = self.builder.weights.packed(matrix.reshape(1, *matrix.shape)).group([2], [1])
        else:
            data = self.builder.buffer_of(source)
        indices = list(map(self.operand, others))
        if len(indices) >= MAX_INPUTS:
            indices = self._stacked(indices)
        data, *indices = self.builder.fitted([data, *indices])
        load, picked = data.expr, len(indices)
        assert load.layout
        picks = tuple(
            Pick(size, modes, clamped=op.clamped, origin=tensor.origin, complaint=op.complaint)
            for size, modes in zip(data.shape, load.layout.axes[:picked], strict=False)
        )
        entry = data.shape[picked:]
        layout = Layout(load.layout.axes[picked:], load.layout.offset).expanded(entry, tensor.shape)
        groups: list[list[int]] = [[axis] for axis in range(tensor.rank - len(entry))]
        args = tuple(
            x.group(*groups, *[[]] * len(entry)).expand(tensor.shape).expr for x in indices
        )
        expr = dataclasses.replace(load, args=args, layout=layout, picks=picks)
        return Operand(expr, tensor.shape, _origins([data, *indices])).cast(tensor.dtype)
