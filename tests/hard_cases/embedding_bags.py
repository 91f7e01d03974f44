"""Loops that slice by data, as PyTorch's two exporters write EmbeddingBag."""

import numpy as np

from tests.graphs import ints, noise
from tests.hard_cases import hard_case

CONSTANTS = {"table": noise(20, 3), "yes": np.array(True), "zero": ints(0), "one": ints(1)}
CONSTANTS |= {"two": ints(2), "end": ints(2**63 - 1), "flat": ints(-1), "unit": np.int64(1)}
CONSTANTS |= {"first": np.int64(0), "nothing": np.zeros((1, 3), np.float32)}
AXES = {"x": ["n"], "factors": ["n"], "offsets": ["bags"]}
TORCHSCRIPT = """
    size = Shape(x) starts = Concat <axis = 0> (offsets, size) ends = Slice(starts, one, end, zero)
    count = Size(ends) y = Loop(count, yes) <body = b (int64 i, bool c) => (bool d, float[3] bag) {
        start = Gather(starts, i) stop = Gather(ends, i)
        low = Unsqueeze(start, zero) high = Unsqueeze(stop, zero)
        own = Slice(x, low, high, zero) rows = Gather(table, own)
        f = Slice(factors, low, high, zero) column = Unsqueeze(f, one) scaled = Mul(rows, column)
        bag = REDUCE <keepdims = 0> (scaled, zero) d = Cast <to = 9> (yes) }>"""
DYNAMO = """
    size = Shape(x) starts = Concat <axis = 0> (offsets, size) count = Size(offsets)
    all = Gather(table, x) none = SequenceEmpty()
    k, bags = Loop(, yes, first, none) <body = b (int64 t, bool c, int64 i, seq(float[1, 3]) s)
        => (bool d, int64 j, seq(float[1, 3]) longer) {
        at = Reshape(i, flat) like = CastLike(unit, at) next = Add(at, like) after = Add(at, two)
        low = Slice(starts, at, next) high = Slice(starts, next, after) is_empty = Equal(low, high)
        bag = If(is_empty) <then_branch = e () => (float[1, 3] z) { z = Identity(nothing) },
            else_branch = f () => (float[1, 3] r) {
                rows = Slice(all, low, high) r = REDUCE(rows, zero) }>
        longer = SequenceInsert(s, bag) step = CastLike(unit, i) j = Add(i, step)
        d = Less(j, count) }>
    y = ConcatFromSequence <axis = 0> (bags)"""


def bags(count, *offsets):
    indices = noise(count, dtype=np.int64) % 20
    return {"x": indices, "factors": noise(count), "offsets": ints(*offsets)}


# There are empty bags, and offsets that fall, are negative, or lie beyond the end.
RUNS = [bags(90, 0, 0, 3, 4, 80, 90), bags(7, 2), bags(12, 5, 2, -3, 40)]


def cases():
    for name, body, reduction in [
        ("TorchScript", TORCHSCRIPT, "ReduceMean"),
        ("dynamo", DYNAMO, "ReduceMax"),
    ]:
        body = body.replace("REDUCE", reduction)
        yield hard_case(f"{reduction} of bags from {name}", body, RUNS, CONSTANTS, axes=AXES)
