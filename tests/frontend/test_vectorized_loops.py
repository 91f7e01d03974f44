"""Loops whose iterations are computed at once. `hard_cases/embedding_bags.py` has their values."""

import numpy as np
import pytest

import pyweb
from tests.graphs import assert_close, model_of, ort, session_of
from tests.hard_cases.embedding_bags import AXES, CONSTANTS, DYNAMO, TORCHSCRIPT, bags

FEEDS = bags(300, *range(0, 300, 3))


def model(body, feeds=FEEDS):
    return model_of(body.replace("REDUCE", "ReduceMean"), feeds, CONSTANTS, axes=AXES)


@pytest.mark.parametrize("body", [TORCHSCRIPT, DYNAMO], ids=["TorchScript", "dynamo"])
def test_bags_read_back_only_the_longest_length(body):
    session = session_of(model(body))
    assert_close(session.run(None, FEEDS), ort(model(body), FEEDS))
    assert session.stats.readbacks == 2


def test_other_offsets_need_no_other_plan():
    session = session_of(model(TORCHSCRIPT))
    plans = []
    for feeds in (bags(9, 0, 2, 5), bags(11, 0, 1, 3, 8), bags(30, 0, 7)):
        assert_close(session.run(None, feeds), ort(model(TORCHSCRIPT), feeds))
        plans.append(session.stats.plans_built)
    assert plans[0] == plans[-1]


def test_only_an_index_in_a_bag_is_checked():
    feeds = bags(9, 2, 5)
    session = session_of(model(TORCHSCRIPT, feeds))
    feeds["x"][0] = 99
    assert_close(session.run(None, feeds), ort(model(TORCHSCRIPT, feeds), feeds))
    feeds["x"][8] = 99
    with pytest.raises(pyweb.InputError, match=r"Gather node 'rows'.*\[-20, 19\]"):
        session.run(None, feeds)


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        (TORCHSCRIPT, "d = Cast <to = 9> (yes)", "d = Less(i, unit)"),
        (TORCHSCRIPT, "Slice(x, low, high, zero)", "Slice(x, low, high, zero, one)"),
        (TORCHSCRIPT, "Slice(factors, low, high, zero)", "Slice(factors, zero, one, zero)"),
        (DYNAMO, "j = Add(i, step)", "m = Add(i, step) j = Add(m, step)"),
        (DYNAMO, "SequenceInsert(s, bag)", "SequenceInsert(s, bag, first)"),
    ],
    ids=["an early end", "a step", "one factor", "a stride", "inserting at the front"],
)
def test_loops_that_only_look_like_bags(body, old, new):
    feeds = bags(9, 0, 2, 5, 6) | {"factors": np.arange(9, dtype=np.float32) + 1}
    changed = model(body.replace(old, new), feeds)
    assert_close(session_of(changed).run(None, feeds), ort(changed, feeds))
