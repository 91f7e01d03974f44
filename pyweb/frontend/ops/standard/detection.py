"""Non-maximum suppression. Each turn chooses one box for every image and class at once."""

import math

from pyweb.frontend.graph import INTERNAL
from pyweb.frontend.ops.context import known_size, recur
from pyweb.frontend.ops.registry import op
from pyweb.frontend.ops.standard.ordering import places_of
from pyweb.frontend.ops.standard.reductions import position_of
from pyweb.ir import dtypes
from pyweb.ir.dims import minimum
from pyweb.ir.functions import along, eq, full, gather, iota, reduce, stack, take, where
from pyweb.ir.tensor import Tensor, apply


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = apply("max", high - low, 0)
    return sides.entry(-1, 0) * sides.entry(-1, 1)


@op("Suppress", domain=INTERNAL, outputs=3)
def suppress(
    turn: Tensor, left: Tensor, scores: Tensor, low: Tensor, high: Tensor, threshold: Tensor
) -> list[Tensor]:
    """`left` [images, classes, boxes] marks the candidates; the corners are [images, boxes, 2]."""
    top = reduce("max", where(left, scores, -math.inf), [2])
    best = position_of("max", (left & eq(scores, top)).cast(dtypes.INT32), axis=2).cast(
        dtypes.INT32
    )
    images = along(iota(left.shape[0]), 0, 3)
    own_low, own_high = (gather(x, images, best, clamped=True) for x in (low, high))
    low, high = low.unsqueeze(1), high.unsqueeze(1)
    shared = _area(apply("max", low, own_low), apply("min", high, own_high))
    union = _area(low, high) + _area(own_low, own_high) - shared
    remaining = left & ~(
        eq(iota(left.shape[2]), best) | ((shared > 0) & (shared / union > threshold))
    )
    return [
        reduce("max", remaining, range(3)).reshape(),
        remaining,
        where(reduce("max", left, [2]), best, -1),
    ]


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    _, classes, count = scores.shape
    turns = 0 if most is None else minimum(known_size(most), count)
    if scores.is_empty or turns <= 0:
        return full((0, 3), 0, dtypes.INT64)
    a, b = boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 2)
    low, high = (
        (a - b / 2, a + b / 2) if center_point_box else (apply("min", a, b), apply("max", a, b))
    )
    left = (
        ~apply("isnan", scores) if score_threshold is None else scores > score_threshold.reshape()
    )
    threshold = full((), 0, boxes.dtype) if iou_threshold is None else iou_threshold.reshape()
    _, chosen = recur(
        "Suppress", turns, [left], [scores, low, high, threshold], entries=1, stops=True
    )
    turns, flat = chosen.shape[0], chosen.move(0, -1).reshape(chosen.size)
    found, _ = places_of(flat >= 0)
    columns = [
        found / (turns * classes),
        found / turns % classes,
        take(flat, found, 0, clamped=True),
    ]
    return stack(columns, 1).cast(dtypes.INT64)
