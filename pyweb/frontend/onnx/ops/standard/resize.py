"""Resize, one axis at a time.

A source coordinate is an exact fraction of integers, so that ties fall as the specification says.
An output size is what float32 arithmetic gives, because exporters compute their scales for that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pyweb.frontend.onnx.ops.context import known, known_sizes, leave_out
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.dims import Dim, Size, maximum, same
from pyweb.ir.ops import along, clip, iota, reduce, stored, take, where
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.scaled_size import scaled_size

Ratio = tuple[Size, Size]  # numerator and denominator


def cubic_weight(distance: Tensor, a: float = -0.75) -> Tensor:
    """Returns the weight of a pixel at `distance` in Keys's cubic convolution."""
    d = abs(distance)
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return where(d <= 1, inner, where(d < 2, outer, 0))


def _simple_fraction(value: float) -> Fraction:
    """Returns the fraction that a rounded float32 stands for, such as 3/5 for 0.6."""
    simple = Fraction(value).limit_denominator(4096)
    if math.isclose(simple, value, rel_tol=1e-7):
        return simple
    return Fraction(value).limit_denominator(2**24)


def _coordinate_map(
    mode: str, old: Size, new: Size, *, scale: Ratio, roi: Sequence[Fraction]
) -> tuple[Size, Size, Size]:
    """Returns (a, b, c) such that output i of an axis lies at (a i + b) / c in the input."""
    up, down = scale
    if mode == "align_corners":
        return old - 1, 0, maximum(new - 1, 1)
    if mode == "tf_crop_and_resize":
        unit = math.lcm(*(end.denominator for end in roi))
        start, end = (int(x * unit) * (old - 1) for x in roi)
        if new > 1:
            return end - start, start * (new - 1), unit * (new - 1)
        return 0, start + end, 2 * unit
    if mode == "pytorch_half_pixel" and new == 1:
        return 0, 0, 1
    shifts = {
        "asymmetric": 0,
        "tf_half_pixel_for_nn": down,
        "half_pixel": down - up,
        "pytorch_half_pixel": down - up,
        "half_pixel_symmetric": down - up + old * up - new * down,
    }
    one_of("coordinate_transformation_mode", mode, *shifts)
    return 2 * down, shifts[mode], 2 * up


@dataclass(frozen=True)
class _Filter:
    """The attributes that say how to interpolate."""

    mode: str
    nearest_mode: str
    antialias: bool
    cubic_a: float
    exclude_outside: bool

    def sample(
        self, x: Tensor, axis: int, coordinates: Tensor, *, unit: Size, scale: Ratio
    ) -> Tensor:
        """Interpolates one axis of `x` at the coordinates `coordinates` / `unit`."""
        if self.mode == "nearest":
            offsets = {
                "floor": 0,
                "ceil": 2 * unit - 1,
                "round_prefer_ceil": unit,
                "round_prefer_floor": unit - 1,
            }
            one_of("nearest_mode", self.nearest_mode, *offsets)
            nearest = apply("max", 2 * coordinates + offsets[self.nearest_mode], 0) / (2 * unit)
            return take(x, nearest.cast(dtypes.INT32), axis, clamped=True)
        # Antialiasing widens the filter by as much as the axis shrinks.
        shrink = min(int(scale[0]) / int(scale[1]), 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / shrink)
        rest, taps = coordinates % unit, (iota(2 * reach) + 1 - reach).unsqueeze(1)
        index = ((coordinates - rest) / unit).cast(dtypes.INT32) + taps
        distance = (taps.cast(x.dtype) - rest.cast(x.dtype) / unit) * shrink
        weights = (
            apply("max", 1 - abs(distance), 0)
            if self.mode == "linear"
            else cubic_weight(distance, self.cubic_a)
        )
        if self.exclude_outside:
            weights = where((index >= 0) & (index < x.shape[axis]), weights, 0)
        if self.exclude_outside or self.antialias:
            weights = weights / reduce("add", weights, [0])
        index, weights = stored(index), stored(weights)
        first, *others = (
            take(x, index.entry(0, tap), axis, clamped=True)
            * along(weights.entry(0, tap), axis, x.rank)
            for tap in range(2 * reach)
        )
        return sum(others, first)


def _output_sizes(
    olds: Sequence[Size],
    scales: Tensor | Sequence[float] | None,
    sizes: Tensor | None,
    *,
    policy: str,
) -> list[tuple[Size, Ratio]]:
    """Returns each resized axis's new size and scale, from `sizes` or else from `scales`."""
    one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    if sizes is not None and not sizes.is_empty:
        pairs = list(zip(known_sizes(sizes), olds, strict=True))
        if policy == "stretch":
            return [(new, (new, old)) for new, old in pairs]
        wanted = [Fraction(int(new), int(old)) for new, old in pairs]
        common = min(wanted) if policy == "not_larger" else max(wanted)
        lengths = (float(np.float32(common) * np.float32(int(old))) for old in olds)
        return [(math.floor(length + 0.5), common.as_integer_ratio()) for length in lengths]
    factors = known(scales).tolist() if isinstance(scales, Tensor) else scales
    if not factors or len(factors) != len(olds) or min(factors) <= 0:
        raise OperandError(f"the scales {factors} do not suit axes of {list(olds)}")
    # Beyond that, each width of a product in bits would need plans of its own.
    scaled = [(x, y) for x, y in zip(olds, factors, strict=True) if isinstance(x, Dim) and y != 1]
    leave_out(lambda: any(x > int(2**23 / max(y, 1)) for x, y in scaled), "that floats round in")
    return [
        (scaled_size(old, factor), _simple_fraction(factor).as_integer_ratio())
        for old, factor in zip(olds, factors, strict=True)
    ]


@op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    one_of("mode", mode, "nearest", "linear", "cubic")
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    olds = [x.shape[axis] for axis in chosen]
    targets = _output_sizes(olds, scales, sizes, policy=keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    box = [Fraction(0)] * len(chosen) + [Fraction(1)] * len(chosen)
    if crops and roi is not None and not roi.is_empty:
        box = list(map(_simple_fraction, known(roi).tolist()))
    interpolation = _Filter(
        mode=mode,
        nearest_mode=nearest_mode,
        antialias=bool(antialias),
        cubic_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
    )
    y = x if mode == "nearest" or x.dtype is dtypes.FLOAT64 else x.cast(dtypes.FLOAT32)
    outside = []
    for index, (axis, (new, scale)) in enumerate(zip(chosen, targets, strict=True)):
        old, ends = x.shape[axis], box[index :: len(chosen)]
        # An axis that a fed size leaves as it is gets one guard, and no work.
        is_unscaled = same(*scale) or (axis < 2 and scale[0] == scale[1])
        if ends == [0, 1] and is_unscaled and new == old:
            continue
        step, start, unit = _coordinate_map(
            coordinate_transformation_mode, old, new, scale=scale, roi=ends
        )
        coordinates = iota(new).cast(dtypes.INT64) * step + start
        y = interpolation.sample(y, axis, coordinates, unit=unit, scale=scale)
        outside.append(along((coordinates < 0) | (coordinates > (old - 1) * unit), axis, x.rank))
    if crops:
        for mask in outside:
            y = where(mask, extrapolation_value, y)
    if x.dtype.is_integer and y.dtype.is_float:
        y = clip(apply("round", y), *x.dtype.extremes)
    return y.cast(x.dtype)


@op("Upsample", since=7)
@op("Resize", since=10)
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    factors = known(scales).tolist() if isinstance(scales, Tensor) else scales
    for axis, factor in enumerate(factors):
        x = resize(
            x,
            scales=[factor],
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode="floor" if factor >= 1 else "ceil",
        )
    return x
