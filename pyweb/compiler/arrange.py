"""Arranges the operands of each heavy primitive as its kernel expects them, and launches it.

Windows work channels-last. Their results stay that way, as views, so a network transposes at most
once on the way in and once on the way out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from pyweb.compiler.steps import Steps, cast, natural_order
from pyweb.compiler.weights import Weights
from pyweb.ir import primitives as p
from pyweb.ir.dims import prod, same
from pyweb.ir.tensor import Tensor
from pyweb.kernels.choice import Preferences
from pyweb.kernels.expr import Declined, Expr, Operand, Storage
from pyweb.kernels.layout import Layout, varies
from pyweb.kernels.products import stretches
from pyweb.kernels.step import Step

_FEW_CHANNELS = 8  # fewer, as in an image, are read where they lie


def node_of(tensor: Tensor) -> frozenset[int]:
    merged = tensor.op.merged if isinstance(tensor.op, p.MatMul) else ()
    return frozenset(node for node in (tensor.origin, *merged) if node is not None)


def follows_a_kernel(x: Operand) -> bool:
    """Then storing it is free: it becomes that kernel's epilogue."""
    return not x.is_direct and any(storage.is_result for storage in x.expr.storages)


def _can_be_an_epilogue(x: Operand) -> bool:
    results = [storage for storage, _ in x.expr.loads if storage.is_result]
    return len(results) == 1 and same(results[0].size, prod(x.shape))


def _result(tensor: Tensor, storage: Storage, order: Sequence[int] | None = None) -> Operand:
    return cast(Operand.of(storage, tensor.shape, Layout.dense(tensor.shape, order)), tensor.dtype)


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


class Arranger:
    def __init__(
        self, steps: Steps, weights: Weights, operand: Callable[[Tensor], Operand], gpu: Preferences
    ) -> None:
        self._gpu = gpu
        self._steps = steps
        self._weights = weights
        self._operand = operand
        self._transposed: dict[Tensor, Operand] = {}

    def _direct(self, tensor: Tensor) -> Operand:
        return self._steps.direct(self._operand(tensor))

    def _inlined(self, x: Operand, passes: int) -> Operand:
        """An operand that a kernel evaluates inside its loops, `passes` times over."""
        costly = follows_a_kernel(x) or any(part.picks for part in x.expr.parts)
        return self._steps.direct(x) if x.expr.has_loop or (passes > 1 and costly) else x

    def _matrix(self, x: Tensor) -> Operand:
        return self._weights.packed(x.reshape(1, *x.shape[-2:]))

    def matmul(self, tensor: Tensor, op: p.MatMul) -> Operand:
        left, right, *others = tensor.inputs
        *batch, rows, columns = tensor.shape
        depth = right.shape[-2]
        leading = range(len(batch))
        m, n = len(batch), len(batch) + 1
        a = self._direct(left).expand((*batch, rows, depth))
        more = {"gain": self._direct(others[0])} if others else {}
        for up in others[1:]:
            parts = up.inputs if isinstance(up.op, p.Dequantize) else [up]
            more |= zip(["up_b", "up_scales"], map(self._matrix, parts), strict=False)
        attributes: dict[str, Any] = {"epsilon": op.epsilon and float(op.epsilon)}
        if isinstance(right.op, p.Dequantize):
            b, *parameters = map(self._matrix, right.inputs)
            more |= zip(["scales", "zeros"], parameters, strict=False)
            attributes |= {"bits": right.op.bits, "block": right.op.block}
        elif right.is_constant and all(same(size, 1) for size in right.shape[:-2]):
            b = self._matrix(right)
        else:
            b = self._direct(right).expand((*batch, depth, columns)).group(leading, [m], [n])
        assert b.expr.layout
        if varies(b.expr.layout.axes[0]):
            a = a.group(leading, [m], [n])
        else:  # one matrix for the whole batch, whose rows then fill the same tiles
            a, b = a.group([], [*leading, m], [n]), b.narrow(0, 0, 1)
        if not more and (split := self._split_product(tensor, a, b)):
            return _result(tensor, split)
        shape, operands = (*a.shape[:2], columns), {"a": a, "b": b} | more
        storage = self._steps.launch(
            "matmul", shape, tensor.dtype, operands, node_of(tensor), None, **attributes
        )
        return _result(tensor, storage)

    def _split_product(self, tensor: Tensor, a: Operand, b: Operand) -> Storage | None:
        """Stretches of a long K as a batch of products, and then their sum."""
        (batches, rows, depth), columns = a.shape, b.shape[2]
        parts = stretches(rows, depth, columns, self._gpu) if same(batches, 1) else 1
        if parts == 1:
            return None
        try:
            a = a.reshape((rows, parts, depth // parts)).permute((1, 0, 2))
            b = b.reshape((parts, depth // parts, columns))
        except Declined:
            return None
        launch = functools.partial(self._steps.launch, dtype=tensor.dtype, node=node_of(tensor))
        partial = launch("matmul", (parts, rows, columns), operands={"a": a, "b": b})
        terms = {"x": Operand.of(partial, (parts, rows * columns)).permute((1, 0))}
        return launch("reduce", (rows * columns,), operands=terms, function="add")

    def _image(self, x: Tensor, transposed: bool) -> Operand:
        """[batch, channels, spatial axes] as a view of a buffer, channels-last if asked."""
        image = self._transposed.get(x) or self._direct(x)
        assert image.expr.layout
        channels = image.expr.layout.axes[1]
        if transposed and channels and not same(channels[-1].stride, 1):
            image = self._transposed[x] = self._steps.dense(image, _channels_last(x.rank))
        return image

    def _filters(self, w: Tensor, groups: int, depthwise: bool) -> Operand:
        """[groups, taps × channels in, channels out]."""
        outputs, channels, *kernel = w.shape
        split = (groups, outputs // groups, channels, math.prod(map(int, kernel)))
        if not w.is_constant:
            filters = self._steps.viewed(self._operand(w), lambda x: x.reshape(split))
            return self._steps.dense(filters.group([0], [3, 2], [1]))
        matrices = w.reshape(*split).permute(0, 3, 2, 1)
        matrices = matrices.reshape(groups, split[3] * channels, split[1])
        return self._weights.packed(matrices, panels=not depthwise)

    def conv(self, tensor: Tensor, op: p.Conv) -> Operand:
        x, w = tensor.inputs
        window, order = op.window, _channels_last(x.rank)
        outputs, channels = w.shape[:2]
        pixels = tensor.size // outputs
        depthwise = op.groups > 1 and same(channels, 1)
        few = isinstance(channels, int) and channels < _FEW_CHANNELS
        image = self._image(x, transposed=depthwise or not few).permute(order)
        b = self._filters(w, 1 if depthwise else op.groups, depthwise)
        attributes: dict[str, Any] = {"window": window, "channels": channels}
        if depthwise:  # each channel is repeated for every output that it feeds
            axes = [[axis] for axis in range(x.rank)]
            repeated = image.group(*axes, []).expand((*image.shape, outputs // op.groups))
            a = repeated.group(*axes[:-1], [x.rank - 1, x.rank])
            kernel, shape = "depthwise", [pixels, outputs]
        elif op.groups == math.prod(window.kernel) == 1 and not window.is_padded:
            for axis, (count, stride) in enumerate(
                zip(tensor.shape[2:], window.strides, strict=True)
            ):
                if stride > 1:
                    image = self._steps.narrowed(image, 1 + axis, 0, count, stride)
            a = image.group([], range(x.rank - 1), [x.rank - 1])
            kernel, shape, attributes = "matmul", [1, pixels, outputs], {}
        else:
            a, kernel, shape = image, "conv", [pixels, op.groups, outputs // op.groups]
        storage = self._steps.launch(
            kernel,
            tuple(shape),
            tensor.dtype,
            {"a": a, "b": b},
            node_of(tensor),
            **attributes,
        )
        return _result(tensor, storage, order)

    def pool(self, tensor: Tensor, op: p.Pool) -> Operand:
        order, channels = _channels_last(tensor.rank), tensor.shape[1]
        storage = self._steps.launch(
            "pool",
            (tensor.size // channels, channels),
            tensor.dtype,
            {"a": self._image(tensor.inputs[0], transposed=False).permute(order)},
            node_of(tensor),
            window=op.window,
            function=op.function,
        )
        return _result(tensor, storage, order)

    def attention(self, tensor: Tensor, op: p.Attention) -> Operand:
        *batch, queries, width = tensor.shape
        rank = tensor.rank
        groups = (range(rank - 3), range(rank - 2)[-1:], [rank - 2], [rank - 1])
        q = self._inlined(self._operand(tensor.inputs[0]), passes=1)
        q = self._steps.direct(q) if _can_be_an_epilogue(q) else q
        k, v = map(self._direct, tensor.inputs[1:3])
        q, k, v = (x.expand((*batch, *x.shape[-2:])) for x in (q, k, v))
        bias = self._inlined(self._operand(tensor.inputs[3]), passes=1)
        q, k, v, bias = self._steps.fitted([q, k, v, bias])
        bias = bias.expand((*batch, queries, k.shape[-2]))
        named = {"q": q, "k": k, "v": v, "bias": bias}
        operands = {name: x.group(*groups) for name, x in named.items()}
        # Heads that were split from one projection are joined again by the next. Keep them so.
        nesting = natural_order(operands["q"])
        order = (0, 2, 1, 3) if nesting.index(2) < nesting.index(1) else (0, 1, 2, 3)
        storage = self._steps.launch(
            "attention",
            (*operands["q"].shape[:3], width),
            tensor.dtype,
            operands,
            node_of(tensor),
            order,
            scale=float(op.scale),
            zero_masked=op.zero_masked,
            zero_nan=op.zero_nan,
            cap=float(op.cap) or None,
        )
        return _result(tensor, storage, [axis for group in order for axis in groups[group]])

    def update(self, tensor: Tensor) -> Operand:
        cache, rows, starts = map(self._operand, tensor.inputs)
        starts = starts.expand(tensor.shape[:1]).group([0], [])
        rows, starts = self._steps.fitted([self._inlined(rows, passes=1), starts])
        output = Storage(tensor.dtype, tensor.size, overwrites=cache.expr.storage)
        nodes, result = node_of(tensor) | rows.nodes, Expr("result", tensor.dtype)
        operands = {"x": rows, "starts": starts}
        step = Step("update", tensor.shape, (0, 1, 2, 3), result, output, nodes, operands)
        self._steps.steps.append(step)
        return Operand.of(output, tensor.shape)

    def custom(self, tensor: Tensor, op: p.Custom) -> Operand:
        dense = (self._steps.dense(self._operand(x)).group(range(x.rank)) for x in tensor.inputs)
        storage = self._steps.launch(
            "custom",
            (tensor.size,),
            tensor.dtype,
            {f"operand{place}": x for place, x in enumerate(dense)},
            node_of(tensor),
            op=op,
            shapes=[x.shape for x in (tensor, *tensor.inputs)],
        )
        return _result(tensor, storage)

    def bisection(self, tensor: Tensor) -> Operand:
        keys, other = tensor.inputs
        if isinstance(tensor.op, p.Merge):
            kernel, attributes = "merge", vars(tensor.op)
            operands = {"keys": self._direct(keys), "order": self._direct(other)}
        else:
            kernel, attributes = "search", {}
            fitted = self._steps.fitted([self._direct(keys), self._operand(other)])
            operands = dict(zip(["keys", "queries"], fitted, strict=True))
        node = node_of(tensor)
        storage = self._steps.launch(
            kernel, tensor.shape, tensor.dtype, operands, node, **attributes
        )
        return _result(tensor, storage)

    def rows(self, tensor: Tensor, op: p.Reduce | p.Normalize | p.Softmax) -> Operand:
        x = self._inlined(self._operand(tensor.inputs[0]), 1 if isinstance(op, p.Reduce) else 3)
        nesting = natural_order(x)
        kept = [axis for axis in nesting if axis not in op.axes]
        folded = [axis for axis in nesting if axis in op.axes]
        x = x.group(kept, folded)
        attributes: dict[str, object]
        if isinstance(op, p.Reduce):
            kernel, shape, attributes = "reduce", x.shape[:1], {"function": op.function}
        elif isinstance(op, p.Softmax):
            kernel, shape, attributes = "softmax", x.shape, {"log": op.log}
        else:
            kernel, shape = "normalize", x.shape
            attributes = {"epsilon": float(op.epsilon), "centre": op.centre}
        storage = self._steps.launch(
            kernel, shape, tensor.dtype, {"x": x}, node_of(tensor), None, **attributes
        )
        return _result(tensor, storage, kept + folded)
