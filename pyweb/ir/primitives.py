"""The primitives that every operator is written in, each with its meaning in NumPy.

That meaning folds constants, serves the types that WebGPU lacks, is `device="cpu"`, and is the
oracle for the kernels. `evaluate` takes the result's shape and the inputs; the caller converts what
it returns to the result's dtype. Primitives compare by identity, since comparing dimensions
records guards.
"""

import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from pyweb.errors import InputError, UnsupportedError, index_out_of_range
from pyweb.ir import recurrences
from pyweb.ir.dims import Shape, same
from pyweb.ir.dtypes import FLOAT16, UINT32, Array, DType
from pyweb.ir.gguf_blocks import BLOCK_TYPES, codes_for, scales_for
from pyweb.ir.quantized import Format
from pyweb.ir.scalars import FUNCTIONS

Extents = tuple[int, ...]


class Primitive:
    """An operation on tensors. A subclass is a frozen dataclass of the operation's attributes."""

    @property
    def is_foldable(self) -> bool:
        """Whether the result is a constant if all the inputs are."""
        return True

    @property
    def sizes(self) -> Shape:
        """The attributes that may be symbolic."""
        return ()

    def with_static_sizes(self) -> "Primitive":
        """Returns the primitive with each symbolic attribute fixed at its traced value."""
        return self

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Input(Primitive):
    """An array that exists before the function runs. `number` is unique within the function."""

    number: int
    on_host: bool

    @property
    def is_foldable(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A known array. A weight's name is unique in its model, and identifies its content."""

    array: Array = field(repr=False)
    name: str | None = None

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return self.array


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array whose bytes are outside the address space, and are read when they are needed."""

    dtype: np.dtype[Any]
    shape: Extents
    read: Callable[[int, int], Awaitable[memoryview]]


@dataclass(frozen=True, eq=False)
class Deferred(Primitive):
    """A weight that must be fetched before it is computed with."""

    data: LazyArray = field(repr=False)
    name: str | None

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        raise UnsupportedError(f"a shape depends on the content of the large weight {self.name!r}")


@dataclass(frozen=True, eq=False)
class Sizes(Primitive):
    """A small array of integers and symbolic dimensions, such as the result of Shape."""

    array: Array

    @property
    def is_foldable(self) -> bool:
        return False

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.array([int(size) for size in self.array.flat], np.int64).reshape(shape)


@dataclass(frozen=True, eq=False)
class Iota(Primitive):
    """0, 1, 2 and so on. What is computed from a `live` one is never folded into a weight."""

    live: bool

    @property
    def is_foldable(self) -> bool:
        return not self.live

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.arange(shape[0], dtype=np.int32)


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive):
    """A scalar function, "cast" or "bitcast", over inputs that broadcast."""

    function: str

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return FUNCTIONS[self.function](*inputs) if self.function in FUNCTIONS else inputs[0]


@dataclass(frozen=True, eq=False)
class Store(Primitive):
    """The identity. Its input is computed once, and is not fused into what follows.

    `resident` keeps a constant as it is in GPU memory: what follows is then computed in every run.
    Any further inputs only order the work: they are computed along with the first.
    """

    resident: bool = False

    @property
    def is_foldable(self) -> bool:
        return not self.resident

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return inputs[0]


class View(Primitive):
    """A primitive that only picks and arranges the elements of its one input."""


@dataclass(frozen=True, eq=False)
class Reshape(View):
    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return inputs[0].reshape(shape)


@dataclass(frozen=True, eq=False)
class Permute(View):
    order: tuple[int, ...]

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True, eq=False)
class Expand(View):
    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], shape)


@dataclass(frozen=True, eq=False)
class Stretch(View):
    """An `Expand` of symbolic axes, which are 1 in some runs and stay as they are in others."""

    def with_static_sizes(self) -> Expand:
        return Expand()

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], shape)


@dataclass(frozen=True, eq=False)
class Slice(View):
    """Every `steps[axis]`-th element from `starts[axis]` on. The result's shape says how many."""

    starts: Shape
    steps: tuple[int, ...]

    @property
    def sizes(self) -> Shape:
        return self.starts

    def with_static_sizes(self) -> "Slice":
        return replace(self, starts=tuple(map(int, self.starts)))

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        walks = (slice(int(a), None, b) for a, b in zip(self.starts, self.steps, strict=True))
        return inputs[0][tuple(walks)][tuple(map(slice, shape))]


@dataclass(frozen=True, eq=False)
class Concat(Primitive):
    axis: int

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True, eq=False)
class Gather(Primitive):
    """`data[i, j, ...]`: index tensors of one shape address the leading axes of the data.

    A negative index counts from the end, and one out of range is an error. If `clamped`, any index
    outside the axis is moved to its nearer end instead. A gather that only checks some other
    condition has the `complaint` that its error gives.
    """

    clamped: bool = False
    complaint: str = ""

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        data, *indices = inputs
        if self.clamped:
            indices = [np.clip(i, 0, n - 1) for i, n in zip(indices, data.shape, strict=False)]
        for index, size in zip(indices, data.shape, strict=False):
            if ((index < -size) | (index >= size)).any():
                raise InputError(self.complaint or index_out_of_range(size))
        return np.asarray(data[tuple(indices)], data.dtype)


@dataclass(frozen=True, eq=False)
class Scan(Primitive):
    """The running "add", "mul", "min" or "max" along an axis, for elements of at least 32 bits.

    A second input is an int32 vector of keys along that axis, in which equal ones are neighbours.
    The scan then starts anew at each new key.
    """

    function: str
    axis: int

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        fold, x = FUNCTIONS[self.function], _precise(inputs[0]).swapaxes(0, self.axis)
        assert isinstance(fold, np.ufunc)
        segments = np.split(x, np.flatnonzero(np.diff(inputs[1])) + 1) if inputs[1:] else [x]
        totals = np.concatenate([fold.accumulate(part, dtype=x.dtype) for part in segments])
        return totals.swapaxes(0, self.axis)


@dataclass(frozen=True, eq=False)
class Argsort(Primitive):
    """The order that sorts each row of [rows, n]. It is stable, and NaN is the largest value."""

    descending: bool = False

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        if not self.descending:
            return np.argsort(inputs[0], kind="stable")
        return shape[1] - 1 - np.argsort(inputs[0][:, ::-1], kind="stable")[:, ::-1]


@dataclass(frozen=True, eq=False)
class Search(Primitive):
    """For each query of [rows, m], counts the sorted keys [rows, n] that are <= the query."""

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.array([np.searchsorted(a, b, "right") for a, b in zip(*inputs, strict=True)])


@dataclass(frozen=True, eq=False)
class Greedy(Primitive):
    """Greedy suppression: keeps each candidate of a row that no earlier kept one rules out.

    Candidates are nonzero in int32 [rows, n]. In uint32 [rows, n, n / 32], each has a bit for every
    other that it rules out, lowest first. A row of the result lists the kept indices, and then -1s.
    """

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        kept, words = inputs[0] != 0, np.ascontiguousarray(inputs[1])
        rules_out = np.unpackbits(words.view(np.uint8), axis=2, bitorder="little").view(bool)
        for i in range(shape[1]):
            kept[:, i + 1 :] &= ~(kept[:, i, None] & rules_out[:, i, i + 1 :])
        indices = np.argsort(~kept, kind="stable")
        return np.where(np.take_along_axis(kept, indices, 1), indices, -1)


@dataclass(frozen=True, eq=False)
class SampleCells(Primitive):
    """RoiAlign's core: reduces bilinear samples of images [N, H, W, C] to [cells, C].

    `function` is "add" or "max". A cell of [cells, 4] is (top, left, height, width), and is sampled
    at the centres of a grid. A row of int32 [cells, 5] has its image, the grid's rows and columns,
    and the start and the end of the samples to reduce, counted row by row. "max" is taken over each
    sample's four weighted neighbours, and a sample more than a pixel outside the image is zero.
    """

    function: str

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        images, cells, grids = inputs
        total = np.full(shape, 0 if self.function == "add" else -np.inf, images.dtype)
        size = np.array(images.shape[1:3], images.dtype)
        for step in range((grids[:, 4] - grids[:, 3]).max()):
            active = grids[:, 3] + step < grids[:, 4]
            cell, grid = cells[active], grids[active]
            centre = np.stack(np.divmod(grid[:, 3] + step, grid[:, 2]), 1).astype(size.dtype) + 0.5
            point = cell[:, :2] + centre * cell[:, 2:] / grid[:, 1:3].astype(size.dtype)
            is_inside = ((point >= -1) & (point <= size)).all(1, keepdims=True)
            rest, low = np.modf(np.where(is_inside, np.clip(point, 0, size - 1), 0))
            for corner in itertools.product([False, True], repeat=2):
                pixel = np.minimum(low + corner, size - 1).astype(np.int32)
                weight = np.where(corner, rest, 1 - rest).prod(1, keepdims=True)
                term = np.where(is_inside, images[grid[:, 0], *pixel.T] * weight, 0)
                total[active] = FUNCTIONS[self.function](total[active], term)
        return total


@dataclass(frozen=True, eq=False)
class Reduce(Primitive):
    """Reduces `axes` by "add", "mul", "min" or "max". They are kept, with size 1."""

    function: str
    axes: tuple[int, ...]

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        fold = FUNCTIONS[self.function]
        assert isinstance(fold, np.ufunc)
        return np.asarray(fold.reduce(_precise(inputs[0]), self.axes, keepdims=True))


@dataclass(frozen=True, eq=False)
class Normalize(Primitive):
    """Scales to unit mean square over `axes`. With `centre`, it removes the mean first."""

    axes: tuple[int, ...]
    epsilon: float
    centre: bool

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        x = _precise(inputs[0])
        if self.centre:
            x = x - x.mean(self.axes, keepdims=True)
        return np.asarray(x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon))


@dataclass(frozen=True, eq=False)
class Softmax(Primitive):
    axes: tuple[int, ...]
    log: bool = False

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        x = _precise(inputs[0])
        x = x - x.max(self.axes, keepdims=True)
        # The largest term is 1. Leaving it out of the sum keeps the small terms' precision for
        # log1p.
        rest = np.where(x == 0, 0, np.exp(x)).sum(self.axes, keepdims=True)
        rest += (x == 0).sum(self.axes, keepdims=True) - 1
        return np.asarray(x - np.log1p(rest) if self.log else np.exp(x) / (1 + rest))


@dataclass(frozen=True, eq=False)
class MatMul(Primitive):
    """Multiplies [..., M, K] by [..., K, N]. The leading axes broadcast."""

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.asarray(_wide(inputs[0]) @ _wide(inputs[1]))


@dataclass(frozen=True, eq=False)
class ExpertMatMul(Primitive):
    """Multiplies each row of [rows, K] by one expert's matrix, which int32 [rows] selects.

    The matrices are a constant [K, experts × N], in which they lie side by side. An expert's index
    is clamped to their range.
    """

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        x, matrices, chosen = _wide(inputs[0]), _wide(inputs[1]), inputs[2]
        matrices = matrices.reshape(len(matrices), -1, shape[1])
        chosen, result = np.clip(chosen, 0, matrices.shape[1] - 1), np.empty(shape, x.dtype)
        for expert in np.unique(chosen):
            result[chosen == expert] = x[chosen == expert] @ matrices[:, expert]
        return result


class Blockwise(Primitive):
    """A primitive that turns each block of a constant's last axis into a block of its result."""

    @property
    def block_sizes(self) -> tuple[int, int]:
        """The number of elements in an input block, and in a result block."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Words(Blockwise):
    """Reads rows of bytes as rows of uint32."""

    @property
    def block_sizes(self) -> tuple[int, int]:
        return 4, 1

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return np.ascontiguousarray(inputs[0]).view(np.uint32)


@dataclass(frozen=True, eq=False)
class Repack(Blockwise):
    """Extracts the "codes" or the "scales" from rows of GGUF blocks, laid out in their `Format`."""

    block_type: str
    part: str

    @property
    def dtype(self) -> DType:
        is_words = self.part == "codes" or BLOCK_TYPES[self.block_type].format.group
        return UINT32 if is_words else FLOAT16

    @property
    def block_sizes(self) -> tuple[int, int]:
        kind = BLOCK_TYPES[self.block_type]
        return kind.size, kind.repacked_size(self.part) * 8 // self.dtype.bits

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        kind = BLOCK_TYPES[self.block_type]
        data = kind.repacked(inputs[0].reshape(-1, kind.size), self.part)
        return data.view(self.dtype.numpy).reshape(shape)


@dataclass(frozen=True, eq=False)
class Quantize(Blockwise):
    """Quantizes rows of floats as GGUF's Q4_0 or Q8_0 does, and gives the "codes" or "scales"."""

    bits: int
    part: str

    @property
    def dtype(self) -> DType:
        return UINT32 if self.part == "codes" else FLOAT16

    @property
    def block_sizes(self) -> tuple[int, int]:
        return 32, self.bits if self.part == "codes" else 1

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        blocks = inputs[0].reshape(-1, 32).astype(np.float32, copy=False)
        scales = scales_for(blocks, self.bits)
        result = codes_for(blocks, scales, self.bits) if self.part == "codes" else scales
        return result.reshape(shape)


@dataclass(frozen=True, eq=False)
class Dequantize(Primitive):
    """A constant matrix [K, N], which kernels compute as they read it and never store.

    Its inputs are the codes, the scales and any zeros of its `format`. If it `permits_int8` or
    `permits_float16`, a product may round its other factor to that type.
    """

    format: Format
    permits_int8: bool = False
    permits_float16: bool = False

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return self.format.widened(*inputs)


@dataclass(frozen=True, eq=False)
class Update(Primitive):
    """A copy of a cache [B, H, T, D], with rows [B, H, S, D] written at each batch's offset.

    The rows must fit. Where the cache is a function's state, the compiler avoids the copy.
    """

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        cache, rows, starts = inputs
        result = cache.copy()
        for batch, start in enumerate(np.broadcast_to(starts, len(cache))):
            result[batch, :, start : start + rows.shape[2]] = rows[batch]
        return result


@dataclass(frozen=True, eq=False)
class Custom(Primitive):
    """A user's WGSL, which computes one element. It has no meaning in NumPy."""

    MAX_INPUTS: ClassVar[int] = 6  # what one dispatch can bind

    name: str
    source: str
    constants: tuple[tuple[str, int | float], ...]

    @property
    def is_foldable(self) -> bool:
        return False

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        raise UnsupportedError(f"{self.name} is written in WGSL, and cannot run on the CPU.")


@dataclass(frozen=True, eq=False)
class Attention(Primitive):
    """Computes softmax(q kᵀ × scale + bias) v, for q [..., S, D], k [..., T, D], v [..., T, E].

    With `zero_masked`, a query with all its keys at -inf attends to nothing. With `zero_nan`, so
    does one whose softmax is NaN for any reason. A `cap` bounds the scaled products, by tanh.
    """

    scale: float
    zero_masked: bool
    zero_nan: bool = False
    cap: float = 0.0

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        q, k, v, bias = map(_wide, inputs)
        scores = q @ k.swapaxes(-1, -2) * self.scale
        scores = (self.cap * np.tanh(scores / self.cap) if self.cap else scores) + bias
        weights = Softmax((-1,)).evaluate((), scores)
        if self.zero_masked:
            weights = np.where(scores.max(-1, keepdims=True) == -np.inf, 0, weights)
        if self.zero_nan:
            weights = np.where(np.isnan(weights), 0, weights)
        return np.asarray(weights.astype(v.dtype) @ v)


@dataclass(frozen=True, eq=False, kw_only=True)
class Recurrence(Primitive):
    """Runs the `cell` "RNN", "GRU" or "LSTM" over T steps of B sequences, in D directions.

    Its inputs are the projected steps with their biases [T, B, D, gates, H], the recurrent weights
    [D, gates, H, H], the first state [parts, D, B, H] and the lengths [B]. The gates are in ONNX's
    order, and an LSTM's second part is its cell state. A fifth input [D, n, H] holds an LSTM's
    peepholes, or the bias of a GRU that applies its reset gate after the product.

    The result [T + parts, D, B, H] has each step's hidden state, which is zero beyond a sequence's
    length, and then the last state.
    """

    cell: str
    backwards: tuple[bool, ...]  # for each direction
    activations: tuple[tuple[recurrences.Activation, ...], ...]  # likewise
    clip: float  # the bound on the activations' inputs, or 0 for none
    input_forget: bool

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return recurrences.recurrence(self, *inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearAttention(Primitive):
    """Adds each token's key × value to a state, which the token's queries then multiply.

    Its inputs are q [B, T, H, queries, K], k [B, T, H, K], v [B, T, H, V] and the first state
    [B, H, K, V]. If it `decays`, factors [B, T, H, K or 1] follow, which scale the state first. If
    it `corrects`, rates [B, T, H, 1] come last, and it adds rate × (value - key · state) instead.

    The result has rows of V: those of the last state, then of the outputs [B, T, H, queries, V],
    and then, if it `keeps_history`, of every token's state [B, T, H, K, V].
    """

    scale: float
    decays: bool
    corrects: bool
    keeps_history: bool

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        return recurrences.linear_attention(self, *map(_wide, inputs))


@dataclass(frozen=True, eq=False)
class LinearRecurrence(Primitive):
    """Runs T linear steps on a state (a, b), and returns every state, as [T + 1, 2, B, H].

    Its inputs are the first state [2, B, H], what each step first adds to a [T, B, H], factors [T,
    B, G + 2, 2, H] and, unless G is 0, weights [G, H, H]. Each pair of factors gives an elementwise
    linear form of a and b. The last two are the next a and b. The others are multiplied by their
    weights, and added to the next a. This is the backward pass of a `Recurrence`.
    """

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        first, added, factors, *weights = inputs
        states = [first]
        for more, own in zip(added, factors, strict=True):
            forms = (
                own[:, :, 0] * (states[-1][0] + more)[:, None]
                + own[:, :, 1] * states[-1][1][:, None]
            )
            fed_back = np.tensordot(forms[:, :-2], weights[0], 2) if weights else 0
            states.append(np.stack([forms[:, -2] + fed_back, forms[:, -1]]))
        return np.stack(states)


@dataclass(frozen=True, eq=False)
class Window:
    """A window sliding over the spatial axes of [N, C, ...], with padding before and after."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def is_padded(self) -> bool:
        return not all(same(pad, 0) for pad in self.before + self.after)

    def positions(self, sizes: Shape) -> Shape:
        """Returns how many times the window fits along each axis."""
        axes = zip(sizes, self.before, self.after, self.spans, self.strides, strict=True)
        return tuple((size + a + b - span) // stride + 1 for size, a, b, span, stride in axes)

    def taps(self, x: Array, counts: Extents, fill: float) -> Iterator[Array]:
        """Yields, for each element of the window, what it covers at every position."""
        pads = [(int(a), int(b)) for a, b in zip(self.before, self.after, strict=True)]
        x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield x[:, :, *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)]


@dataclass(frozen=True, eq=False)
class Windowed(Primitive):
    """A primitive that slides a window over its first input."""

    window: Window

    @property
    def sizes(self) -> Shape:
        return self.window.before + self.window.after

    def with_static_sizes(self) -> "Windowed":
        before, after = (tuple(map(int, x)) for x in (self.window.before, self.window.after))
        return replace(self, window=replace(self.window, before=before, after=after))


@dataclass(frozen=True, eq=False)
class Conv(Windowed):
    """Correlates x [N, C, ...] with weights [O, C / groups, ...]."""

    groups: int

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        x, w = map(_wide, inputs)
        w = w.reshape(self.groups, len(w) // self.groups, w.shape[1], -1)
        total = sum(
            np.ascontiguousarray(w[..., tap]) @ seen.reshape(len(x), self.groups, w.shape[2], -1)
            for tap, seen in enumerate(self.window.taps(x, shape[2:], 0))
        )
        return np.reshape(total, shape)


@dataclass(frozen=True, eq=False)
class Pool(Windowed):
    """Reduces each window by "add" or "max". Padding is ignored."""

    function: str

    def evaluate(self, shape: Extents, *inputs: Array) -> Array:
        fill = 0 if self.function == "add" else -np.inf
        total, *others = self.window.taps(_wide(inputs[0]), shape[2:], fill)
        for seen in others:
            total = FUNCTIONS[self.function](total, seen)
        return total


def _wide(x: Array) -> Array:
    """Returns `x` for BLAS: float16 as float32, and aligned, which a mapped file may not be."""
    return np.require(x, np.float32 if x.dtype == np.float16 else None, "A")


def _precise(x: Array) -> Array:
    """Returns floats as float64, so that a long sum can serve as an oracle."""
    return x.astype(np.float64) if x.dtype.kind == "f" else x
