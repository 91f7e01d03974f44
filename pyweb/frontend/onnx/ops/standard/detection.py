"""Non-maximum suppression, for every image and class at once.

A row is one class of one image. Its candidates are sorted by score, and decided a window at a time:
first against the boxes chosen so far, and then against each other. Lists of boxes hold indices,
with -1 where there is none.
"""

import math

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import known_size, recur, settled
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.standard.ordering import true_indices
from pyweb.ir import dtypes
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, maximum, minimum
from pyweb.ir.ops import (
    along,
    concat,
    full,
    gather,
    iota,
    reduce,
    stack,
    stored,
    take,
    take_along,
    where,
    widened,
)
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.nms import greedy
from pyweb.library.sort import top_k

_NARROW, _MEDIUM, _WIDE = 32, 128, 512  # the boxes in a window
_PAIRS_A_TURN = 2**22


def _corners_of(corners: Tensor, boxes: Tensor) -> Tensor:
    """Returns [4, rows, n] for the lists `boxes` [rows, n], from `corners` [images, boxes, 4]."""
    rows = boxes.shape[0]
    image = along(iota(rows, live=True) / (rows // corners.shape[0]), 0, 2)
    side = along(iota(4, live=True), 0, 3)
    return stored(gather(corners, image, boxes, side, clamped=True))


def _overlaps(first: Tensor, second: Tensor, threshold: Tensor) -> Tensor:
    """Returns bool [rows, m, n]: which pairs of boxes [4, rows, m] and [4, rows, n] overlap."""
    a = [first.entry(0, side).unsqueeze(2) for side in range(4)]
    b = [second.entry(0, side).unsqueeze(1) for side in range(4)]
    height, width = (apply("min", a[i + 2], b[i + 2]) - apply("max", a[i], b[i]) for i in range(2))
    area_a, area_b = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    shared = height * width
    return (height > 0) & (width > 0) & (shared / (area_a + area_b - shared) > threshold)


def _entries(lists: Tensor, places: Tensor) -> Tensor:
    """Returns the entries of lists [rows, n] at `places`, or -1 for a place outside them."""
    places = places.expand(lists.shape[0], 1)
    is_within = (places >= 0) & (places < lists.shape[1])
    return where(is_within, take_along(lists, places, 1, clamped=True), -1)


def _survivors(window: Tensor, boxes: Tensor, is_free: Tensor, threshold: Tensor) -> Tensor:
    """Returns the list of the free boxes of a window that no better survivor overlaps."""
    return _entries(window, greedy(is_free, _overlaps(boxes, boxes, threshold)))


@op("Suppress", domain=INTERNAL, outputs=2)
def suppress(
    turn: Tensor, chosen: Tensor, ranking: Tensor, corners: Tensor, threshold: Tensor, *, width: int
) -> list[Tensor]:
    """Decides one window of the `ranking`. Returns whether to go on, and the longer lists."""
    start = turn.cast(dtypes.INT32) * width
    window = _entries(ranking, start + iota(width))
    boxes = _corners_of(corners, window)
    is_filled = chosen >= 0
    clashes = _overlaps(boxes, _corners_of(corners, chosen), threshold) & is_filled.unsqueeze(1)
    is_free = (window >= 0) & ~reduce("max", clashes, [2]).reshape(*window.shape)
    survivors = _survivors(window, boxes, is_free, threshold)
    filled = reduce("add", is_filled.cast(dtypes.INT32), [1])
    chosen = where(is_filled, chosen, _entries(survivors, iota(chosen.shape[1]) - filled))
    has_room = chosen.narrow(1, chosen.shape[1] - 1, 1) < 0
    is_waiting = (ranking >= 0) & (iota(ranking.shape[1]) >= start + width)
    return [reduce("max", has_room & reduce("max", is_waiting, [1]), [0]).reshape(), chosen]


def _window_width(rows: Size, count: Size, most: Size) -> int:
    """Returns the narrowest window that holds all candidates, or the widest that is affordable."""
    for width, wider in ((_NARROW, _MEDIUM), (_MEDIUM, _WIDE)):
        pairs = rows * wider * maximum(wider, most)
        if at_most_for_speed(count, width) or not at_most_for_speed(pairs, _PAIRS_A_TURN):
            return width
    return _WIDE


def _ranking(scores: Tensor, score_threshold: Tensor | None) -> Tensor:
    """Returns the list of each row's candidates, the best first."""
    count = scores.shape[1]
    if score_threshold is None:
        is_candidate = ~apply("isnan", scores)
    else:
        is_candidate = scores > score_threshold.reshape()
        if count > _WIDE:  # a threshold usually leaves few, and then no row need be sorted whole
            passed = reduce("max", reduce("add", is_candidate.cast(dtypes.INT32), [1]), [0])
            (windows,) = settled((passed - 1) / _MEDIUM + 1)
            count = minimum(maximum(known_size(windows), 1) * _MEDIUM, count)
    _, order = top_k(where(is_candidate, scores, -math.inf), count)
    return where(take_along(is_candidate, order, 1, clamped=True), order, -1)


def _chosen(ranking: Tensor, corners: Tensor, threshold: Tensor, most: Size) -> Tensor:
    """Returns the list of each row's chosen boxes, of which there are `most` at the most."""
    rows, count = ranking.shape
    most = minimum(most, count)
    width = _window_width(rows, count, most)
    if count <= width:
        window = _entries(ranking, iota(width))
        survivors = _survivors(window, _corners_of(corners, window), window >= 0, threshold)
        return survivors.narrow(1, 0, most)
    (chosen,) = recur(
        "Suppress",
        ceil_div(count, width),
        states=[full((rows, most), -1, dtypes.INT32)],
        captured=[ranking, corners, threshold],
        entries=0,
        stops=True,
        width=width,
    )
    assert isinstance(chosen, Tensor)
    return chosen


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
    images, classes, count = scores.shape
    if boxes.shape != (images, count, 4):
        raise OperandError(f"the boxes {boxes} do not suit the scores {scores}")
    limit = 0 if most is None else known_size(most)
    if scores.is_empty or limit <= 0:
        return full((0, 3), 0, dtypes.INT64)
    a, b = (widened(boxes).narrow(2, start, 2) for start in (0, 2))
    if center_point_box:
        corners = concat([a - b / 2, a + b / 2], 2)
    else:
        corners = concat([apply("min", a, b), apply("max", a, b)], 2)
    threshold = full((), 0 if iou_threshold is None else iou_threshold, corners.dtype)
    ranking = _ranking(scores.reshape(images * classes, count), score_threshold)
    chosen = _chosen(ranking, corners, threshold.cast(corners.dtype), limit)
    flat = chosen.reshape(chosen.size)
    found, _, flat = true_indices(flat >= 0, flat)
    row = found / chosen.shape[1]
    columns = [row / classes, row % classes, take(flat, found, 0, clamped=True)]
    return stack(columns, 1).cast(dtypes.INT64)
