"""New lengths soon need no new plans, and what does need one is named."""

import logging

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from pyweb.host.cli import main

from tests.frontend.test_control_flow import beside_ort
from tests.graphs import assert_close, ints, model_of, noise, ort, session_of
from tests.hard_cases.loops import REPEAT_CONSTANTS, REPEAT_INTERLEAVE
from tests.hard_cases.sizes_as_integers import AS_FLOAT, THROUGH_FLOATS

LENGTHS = [{"x": noise(n)} for n in range(5, 105, 5)]
DYNAMIC = {"x": ["n"]}


@pytest.mark.parametrize("name", [name for name in THROUGH_FLOATS if "product is" not in name])
def test_a_size_that_goes_through_floats_stays_symbolic(name):
    body, constants = THROUGH_FLOATS[name]
    model = model_of(f"{AS_FLOAT} {body}", LENGTHS[0], constants, axes=DYNAMIC)
    assert beside_ort(model, LENGTHS).stats.plans_built == 1


def test_scans_and_scatters_share_a_plan_over_lengths():
    body = """c = CumSum(x, zero) r = Shape(x) i = Expand(zero, r)
              y = ScatterElements <reduction = "max"> (x, i, c)"""
    sweep = [{"x": noise(n).round()} for n in (3, 9, 70, 600, 4000, 300_000)]
    model = model_of(body, sweep[0], {"zero": np.int64(0)}, axes=DYNAMIC)
    assert beside_ort(model, sweep).stats.plans_built == 1


def test_a_mask_is_counted_once():
    body = """m = Greater(x, zero) a = NonZero(m) b = NonZero(m) s = Shape(x) e = Expand(m, s)
              c = NonZero(e) y = Concat <axis = 0> (a, b, c) w = Expand(m, wider) z = NonZero(w)"""
    constants = {"zero": np.float32(0), "wider": ints(2, 1)}
    model = model_of(body, LENGTHS[-1], constants, ["y", "z"])
    assert beside_ort(model, LENGTHS[-1:]).stats.readbacks == 3


def test_repeat_interleave_reads_back_one_sum():
    sweep = [
        {"x": noise(2, n, 4), "n": np.array(n), "counts": noise(n, dtype=np.int64) % 3 + 1}
        for n in (150, 99)
    ]
    axes = {"x": [2, "length", 4], "counts": ["length"]}
    stats = beside_ort(
        model_of(REPEAT_INTERLEAVE, sweep[0], REPEAT_CONSTANTS, axes=axes), sweep
    ).stats
    assert (stats.plans_built, stats.readbacks) == (2, 4)


UNSETTLED = model_of(
    """m = Greater(x, zero) ["where"] i = NonZero(m) s = Size(x) f = Cast <to = 1> (s)
       ["steps"] y = Range(zero, f, third)""",
    LENGTHS[0],
    {"zero": np.float32(0), "third": np.float32(0.375)},
    ["i", "y"],
    DYNAMIC,
)


def test_explain_names_what_forces_a_plan_or_a_readback(tmp_path, capsys):
    onnx.save(UNSETTLED, tmp_path / "model.onnx")
    assert main(["explain", str(tmp_path / "model.onnx"), "--dim", "n=100"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "NonZero node 'where' 'm'" in lines
    assert "Range node 'steps' axis 0 of 'x'" in lines


def test_a_session_that_keeps_planning_warns_once(caplog):
    with caplog.at_level(logging.WARNING):
        beside_ort(UNSETTLED, LENGTHS)
    (message,) = caplog.messages
    assert "keeps being planned, as Range node 'steps' needs to know axis 0 of 'x'" in message


@pytest.mark.models
def test_a_piper_voice_settles():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    session, random, plans = session_of(path), np.random.default_rng(0), []
    for length in (41, 27, 55, 45, 13, 83, 21, 35):
        ids = np.zeros((1, length), np.int64)  # Piper puts a blank between phonemes
        ids[0, ::2] = random.integers(14, 60, length // 2 + 1)
        feeds = {"input": ids, "input_lengths": ints(length), "scales": np.float32([0, 1, 0])}
        readbacks = session.stats.readbacks
        assert_close(session.run(None, feeds), ort(path, feeds), tolerance=1e-3)
        assert session.stats.readbacks - readbacks == 2  # the audio's length, and the audio
        plans.append(session.stats.plans_built)
    assert len(set(plans)) == 1
