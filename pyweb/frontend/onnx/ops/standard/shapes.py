"""Operators that rearrange, cut, join and pad."""

from collections.abc import Sequence

from pyweb.frontend.onnx.ops.context import known_ints, known_sizes
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes, ops
from pyweb.ir.dims import ceil_div, prod, same
from pyweb.ir.tensor import OperandError, Tensor, TensorLike, stretched
from pyweb.library.indexing import extended, sliced

Ints = Tensor | Sequence[int]


@op("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = known_sizes(shape)
    if not allowzero:
        wanted = [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    free = [axis for axis, size in enumerate(wanted) if size == -1]
    if len(free) == 1 and (others := -prod(wanted)) > 0:
        wanted[free[0]] = x.size // others  # `others` is the product without the -1
    return x.reshape(*wanted)


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    dropped = set() if axes is None else {x.axis(axis) for axis in known_ints(axes)}
    if not dropped:
        return x.reshape(*(size for size in x.shape if size != 1))
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dropped))


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    added, shape = known_ints(axes), list(x.shape)
    for axis in sorted(x.axis(axis, len(added)) for axis in added):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(*(reversed(range(x.rank)) if perm is None else map(x.axis, perm)))


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    x, other = stretched([x, ops.full(tuple(known_sizes(shape)), 0, dtypes.INT32)])
    return x.expand(*other.shape)


@op("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(known_sizes(repeats), x.shape, strict=True))
    spread = x.reshape(*(n for _, size in pairs for n in (1, size)))
    return spread.expand(*(n for pair in pairs for n in pair)).reshape(*map(prod, pairs))


@op("Concat", since=4)
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    return ops.concat([first, *others], axis)


@op("Split", since=2, outputs=None)
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    axis = x.axis(axis)
    total = x.shape[axis]
    counts = [] if split is None else known_sizes(split)
    if not counts:
        each = ceil_div(total, outputs)
        counts = [each] * (outputs - 1) + [total - each * (outputs - 1)]
    if sum(counts) != total or any(count < 0 for count in counts):
        raise OperandError(f"axis {axis} of {x} cannot be split into {counts}")
    return [x.narrow(axis, sum(counts[:i]), count) for i, count in enumerate(counts)]


@op("Slice")
def slice_(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    firsts, lasts = known_sizes(starts), known_sizes(ends)
    chosen = range(len(firsts)) if axes is None else known_ints(axes)
    strides = [1] * len(firsts) if steps is None else known_ints(steps)
    for axis, start, end, step in zip(map(x.axis, chosen), firsts, lasts, strides, strict=True):
        x = sliced(x, axis, start, end, step)
    return x


@op("Pad", since=2)
def pad(
    x: Tensor,
    pads: Ints,
    value: TensorLike = 0,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    one_of("mode", mode, "constant", "edge", "reflect", "wrap")
    amounts = known_sizes(pads)
    chosen = range(x.rank) if axes is None else known_ints(axes)
    if len(amounts) != 2 * len(chosen):
        raise OperandError(f"the pads {amounts} do not suit {x}")
    for axis, before, after in zip(
        map(x.axis, chosen), amounts, amounts[len(chosen) :], strict=False
    ):
        head, tail = (-amount if amount < 0 else 0 for amount in (before, after))
        before, after = before + head, after + tail
        if mode == "constant":  # negative pads may cut into the padding of the other end
            x = ops.pad(x, axis, before=before, after=after, value=value, always=True)
        size = x.shape[axis] - head - tail
        x = x.narrow(axis, head, size)
        if mode != "constant" and not same(before + after, 0):
            x = extended(x, axis, before=before, after=after, mode=mode)
    return x


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape(n, b, b, c // b**2, h, w).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c // b**2, b, b, h, w).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // b**2, h * b, w * b)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    one_of("mode", mode, "DCR", "CRD")
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(n, c, h // b, b, w // b, b).permute(*order)
    return blocks.reshape(n, c * b**2, h // b, w // b)


@op("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    for axis, wanted in zip(map(x.axis, axes or range(x.rank)), known_sizes(shape), strict=True):
        extra = wanted - x.shape[axis]
        if extra < 0:
            x = x.narrow(axis, -extra // 2, wanted)
        else:
            x = ops.pad(x, axis, before=extra // 2, after=extra - extra // 2, value=0)
    return x
