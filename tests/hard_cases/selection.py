"""TopK, NonMaxSuppression and RoiAlign, at the sizes where each changes its method."""

import numpy as np

from tests.graphs import ints, noise
from tests.hard_cases import hard_case

TOP_K = {"outputs": ["y", "indices"], "axes": {"x": ["rows", "n"]}}
SUPPRESS = "y = NonMaxSuppression(boxes, scores, most, overlap, least)"
SUPPRESS_AXES = {"boxes": [None, "n", 4], "scores": [None, None, "n"]}


def boxes(*shape, canvas=100, largest=40, seed=0):
    random = np.random.default_rng([seed, *shape])
    starts = random.uniform(0, canvas, (*shape, 2))
    ends = starts + random.uniform(1, largest, (*shape, 2))
    return np.concatenate([starts, ends], -1).astype(np.float32)


def detections(count, images=1, classes=1):
    return {"boxes": boxes(images, count), "scores": noise(images, classes, count)}


def limits(most, overlap=0.5, least=-10):
    return {"most": ints(most), "overlap": np.float32([overlap]), "least": np.float32([least])}


def top_k_cases():
    tied = np.round(noise(2, 1003))
    tied[0, -1] = 9  # after the last whole block
    yield hard_case(
        "the top of rows with ties, and of a row that is all one value",
        "y, indices = TopK(x, k)",
        [{"x": x} for x in (tied, np.zeros((2, 1001), np.float32), tied[:, :400], tied[:, :7])],
        {"k": ints(7)},
        **TOP_K,
    )
    yield hard_case(
        "the least int64 values, of which the high words are equal",
        "y, indices = TopK <largest = 0> (x, k)",
        [{"x": noise(1, 300, dtype=np.int64) - 2**40}],
        {"k": ints(3)},
        **TOP_K,
    )


def suppression_cases():
    yield hard_case(
        "suppression in one window, for several images and classes",
        SUPPRESS,
        [detections(count, images=2, classes=3) for count in (30, 1)],
        limits(8, least=0),
        axes=SUPPRESS_AXES,
    )
    # Each box overlaps only its neighbours, so every choice depends on the one before it.
    steps = np.arange(600, dtype=np.float32)
    chain = np.stack([0 * steps, steps, 0 * steps + 1, steps + 4], 1)[None]
    yield hard_case(
        "suppression along a chain that crosses windows",
        SUPPRESS,
        [{"boxes": chain, "scores": scores[None, None]} for scores in (-steps / 100, 0 * steps)],
        limits(290),
    )
    # With few candidates all classes form one list. With more, each has its own.
    crowded = detections(70, images=2, classes=12)
    crowded["boxes"] = boxes(2, 70, canvas=30)
    crowded["scores"] = np.round(crowded["scores"], 1)
    crowded["scores"][1, 4] += 3
    yield hard_case(
        "suppression of many classes, of which no score, a few or most pass the threshold",
        SUPPRESS,
        [crowded | {"least": np.float32([least])} for least in (9, 1.5, -0.5)],
        {"most": ints(5), "overlap": np.float32([0.3])},
    )


def roi_align_cases():
    rois = np.float32(
        [[1, 2, 3, 3], [0, 0, 40, 30], [-9, -9, 5, 5], [30, 20, 60, 50], [4, 4, 4, 4]]
    )
    feeds = {"x": noise(2, 5, 30, 40), "rois": rois, "images": ints(0, 1, 1, 0, 1)}
    node = "y = RoiAlign <output_height = 2, output_width = 3, {}> (x, rois, images)"
    yield hard_case(
        "boxes of every size, of which one has more samples than an invocation takes",
        node.format('mode = "avg"'),
        [feeds, feeds | {"rois": np.concatenate([rois[:4], np.float32([[-99, -99, 200, 130]])])}],
    )
    yield hard_case(
        "the largest weighted neighbour in each bin",
        node.format('mode = "max", coordinate_transformation_mode = "output_half_pixel"'),
        [feeds],
    )


def cases():
    yield from top_k_cases()
    yield from suppression_cases()
    yield from roi_align_cases()
