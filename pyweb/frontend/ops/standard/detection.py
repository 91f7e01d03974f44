"""Non-maximum suppression. Each turn chooses one box for every image and class at once."""

import math

from pyweb.frontend.graph import INTERNAL
from pyweb.frontend.ops.context import known_size, recur
from pyweb.frontend.ops.registry import op
from pyweb.frontend.ops.standard.ordering import true_indices
from pyweb.frontend.ops.standard.reductions import arg_extreme
from pyweb.ir import dtypes
from pyweb.ir.dims import minimum
from pyweb.ir.functions import along, eq, full, gather, iota, reduce, stack, take, where
from pyweb.ir.tensor import Tensor, apply


def _area(low: Tensor, high: Tensor) -> Tensor:
    """Returns the areas of boxes with these corners [..., 2], or zero where they are inverted."""
    sides = apply("max", high - low, 0)
    return sides.entry(-1, 0) * sides.entry(-1, 1)


@op("Suppress", domain=INTERNAL, outputs=3)
def suppress(
    turn: Tensor, candidates: Tensor, scores: Tensor, low: Tensor, high: Tensor, threshold: Tensor
) -> list[Tensor]:
    """Chooses the best candidate of each image and class, and drops those that overlap it.

    `candidates` is bool [images, classes, boxes], and the corners `low` and `high` are
    [images, boxes, 2]. Returns whether any candidate is left, those that are, and the index of each
    chosen box, or -1.
    """
    top = reduce("max", where(candidates, scores, -math.inf), [2])
    is_top = (candidates & eq(scores, top)).cast(dtypes.INT32)
    best = arg_extreme("max", is_top, axis=2).cast(dtypes.INT32)
    images = along(iota(candidates.shape[0]), 0, 3)
    best_low, best_high = (gather(x, images, best, clamped=True) for x in (low, high))
    low, high = low.unsqueeze(1), high.unsqueeze(1)
    intersection = _area(apply("max", low, best_low), apply("min", high, best_high))
    union = _area(low, high) + _area(best_low, best_high) - intersection
    overlaps = (intersection > 0) & (intersection / union > threshold)
    remaining = candidates & ~(eq(iota(candidates.shape[2]), best) | overlaps)
    chosen = where(reduce("max", candidates, [2]), best, -1)
    return [reduce("max", remaining, range(3)).reshape(), remaining, chosen]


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
    if center_point_box:
        low, high = a - b / 2, a + b / 2
    else:
        low, high = apply("min", a, b), apply("max", a, b)
    if score_threshold is None:
        candidates = ~apply("isnan", scores)
    else:
        candidates = scores > score_threshold.reshape()
    threshold = full((), 0, boxes.dtype) if iou_threshold is None else iou_threshold.reshape()
    _, chosen = recur(
        "Suppress",
        turns,
        states=[candidates],
        captured=[scores, low, high, threshold],
        entries=1,
        stops=True,
    )
    # The output lists the chosen boxes by image, then by class, then by turn.
    turns, flat = chosen.shape[0], chosen.move(0, -1).reshape(chosen.size)
    found, _ = true_indices(flat >= 0)
    image, label = found / (turns * classes), found / turns % classes
    return stack([image, label, take(flat, found, 0, clamped=True)], 1).cast(dtypes.INT64)
