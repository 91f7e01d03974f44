"""Non-maximum suppression, for every image and class at once.

A row is one class of one image. Its candidates are sorted by score, and decided a window at a time:
first against the boxes chosen so far, and then against each other. Lists of boxes hold indices,
with -1 where there is none.

A score threshold usually leaves few candidates, so those are found first and only they are sorted.
If they are very few, those of all rows form one list, and a box has its row as a fifth coordinate.
"""

import math

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import known_size, known_sizes, recur, settled
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.standard.ordering import true_indices
from pyweb.ir import dtypes
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, maximum, minimum
from pyweb.ir.ops import (
    along,
    concat,
    eq,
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
from pyweb.library.compaction import PackedMask
from pyweb.library.nms import greedy
from pyweb.library.sort import argsort, count_at_most, top_k

_NARROW, _MEDIUM, _WIDE = 32, 128, 512  # the boxes in a window
_PAIRS_AN_ITERATION = 2**22
_LONGEST_JOINT_LIST = 1024


def _corners_of(corners: Tensor, boxes: Tensor) -> Tensor:
    """Returns [sides, rows, n] for lists [rows, n], from `corners` [images, boxes, sides]."""
    rows = boxes.shape[0]
    image = along(iota(rows, live=True) / (rows // corners.shape[0]), 0, 2)
    side = along(iota(corners.shape[2], live=True), 0, 3)
    return stored(gather(corners, image, boxes, side, clamped=True))


def _overlaps(first: Tensor, second: Tensor, threshold: Tensor) -> Tensor:
    """Returns bool [rows, m, n]: which of the boxes [sides, rows, m] and [.., n] overlap."""
    a = [first.entry(0, side).unsqueeze(2) for side in range(first.shape[0])]
    b = [second.entry(0, side).unsqueeze(1) for side in range(first.shape[0])]
    height, width = (apply("min", a[i + 2], b[i + 2]) - apply("max", a[i], b[i]) for i in range(2))
    area_a, area_b = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    shared = height * width
    overlaps = (height > 0) & (width > 0) & (shared / (area_a + area_b - shared) > threshold)
    return overlaps & eq(a[4], b[4]) if len(a) > 4 else overlaps


def _entries(lists: Tensor, indices: Tensor) -> Tensor:
    """Returns the entries of lists [rows, n] at `indices`, or -1 for an index outside them."""
    indices = indices.expand(lists.shape[0], 1)
    is_within = (indices >= 0) & (indices < lists.shape[1])
    return where(is_within, take_along(lists, indices, 1, clamped=True), -1)


def _survivors(window: Tensor, boxes: Tensor, is_free: Tensor, threshold: Tensor) -> Tensor:
    """Returns the boxes of a window that are `is_free`, and that no better survivor overlaps."""
    return _entries(window, greedy(is_free, _overlaps(boxes, boxes, threshold)))


@op("Suppress", domain=INTERNAL, outputs=2)
def suppress(
    iteration: Tensor,
    chosen: Tensor,
    ranking: Tensor,
    corners: Tensor,
    threshold: Tensor,
    *,
    width: int,
) -> list[Tensor]:
    """Suppresses within one window of `ranking`.

    Returns whether to go on, and the chosen so far.
    """
    start = iteration.cast(dtypes.INT32) * width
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
        if at_most_for_speed(count, width) or not at_most_for_speed(pairs, _PAIRS_AN_ITERATION):
            return width
    return _WIDE


def _ranking(scores: Tensor, is_candidate: Tensor) -> Tensor:
    """Returns the list of each row's candidates, the best first."""
    _, order = top_k(where(is_candidate, scores, -math.inf), scores.shape[1])
    return where(take_along(is_candidate, order, 1, clamped=True), order, -1)


def _chosen(ranking: Tensor, corners: Tensor, threshold: Tensor, most: Size) -> Tensor:
    """Returns the list of each row's chosen boxes, with at most `most` in a row."""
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


def _kept(chosen: Tensor, rows: Tensor | None = None) -> list[Tensor]:
    """Returns the row and the box of each valid entry of `chosen`.

    A joint list needs its `rows`.
    """
    flat, given = chosen.reshape(chosen.size), [] if rows is None else [rows]
    found, _, *columns = true_indices(flat >= 0, *given, flat)
    columns = [take(x, found, 0, clamped=True) for x in columns]
    return columns if given else [found / chosen.shape[1], *columns]


def _among_few(
    scores: Tensor, is_candidate: Tensor, corners: Tensor, threshold: Tensor, most: Size
) -> list[Tensor]:
    """Returns the kept rows and boxes, after reading back how many candidates there are."""
    mask = PackedMask.of(is_candidate)
    firsts, ends = mask.row_ranges
    counts = [reduce("max", x, [0]).reshape(1) for x in (ends - firsts, ends)]
    windows, *packed = settled(apply("max", concat(counts, 0) - 1, 0) / _NARROW + 1, *mask)
    longest, total = (size * _NARROW for size in known_sizes(windows))
    mask = PackedMask(*packed)
    if not at_most_for_speed(scores.shape[0], 1) and total <= _LONGEST_JOINT_LIST:
        total = minimum(total, _LONGEST_JOINT_LIST)  # this bound saves sorting passes
        return _in_one_list(scores, mask, corners, threshold, most=most, length=total)
    firsts, ends = mask.row_ranges
    numbers = firsts + iota(minimum(longest, scores.shape[1]), live=True)
    boxes = stored(mask.find(numbers)[1])
    order = _ranking(take_along(scores, boxes, 1, clamped=True), stored(numbers < ends))
    return _kept(_chosen(_entries(boxes, order), corners, threshold, most))


def _in_one_list(
    scores: Tensor,
    mask: PackedMask,
    corners: Tensor,
    threshold: Tensor,
    *,
    most: Size,
    length: Size,
) -> list[Tensor]:
    """Returns the kept rows and boxes, for at most `length` candidates in all rows together."""
    count, numbers = scores.shape[0], iota(length, live=True)
    rows, boxes = mask.find(numbers)
    rows, boxes = stored(where(numbers < mask.total, rows, count)), stored(boxes)
    order = argsort(gather(scores, rows, boxes, clamped=True), descending=True)
    order = take(order, argsort(take(rows, order, 0, clamped=True)), 0, clamped=True)
    own = gather(corners, rows / (count // corners.shape[0]), boxes, clamped=True)
    own = concat([own, rows.cast(own.dtype).unsqueeze(1)], 1).unsqueeze(0)
    ranking = where(numbers < mask.total, order, -1).unsqueeze(0)
    rows, boxes = (stored(x.unsqueeze(0)) for x in (rows, boxes))
    chosen = _chosen(ranking, own, threshold, length)
    # They are in the order of their rows, so a search finds how many of its row precede each.
    rows = stored(where(chosen >= 0, _entries(rows, chosen), count))
    is_allowed = numbers - count_at_most(rows, rows - 1) < minimum(most, length)
    return _kept(where(is_allowed, _entries(boxes, chosen), -1), rows.reshape(length))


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
    scores, threshold = scores.reshape(images * classes, count), threshold.cast(corners.dtype)
    if score_threshold is None:
        is_candidate = ~apply("isnan", scores)
    else:
        is_candidate = scores > score_threshold.reshape()
    if score_threshold is None or at_most_for_speed(scores.size, _WIDE):
        row, box = _kept(_chosen(_ranking(scores, is_candidate), corners, threshold, limit))
    else:
        row, box = _among_few(scores, is_candidate, corners, threshold, limit)
    return stack([row / classes, row % classes, box], 1).cast(dtypes.INT64)
