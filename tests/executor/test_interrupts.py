"""Ctrl-C always arrives, and the runs after it are right.

Each line is interrupted the first and the last time that a run reaches it. PYWEB_INTERRUPTS=all
adds the lines of the front end, the compiler and wgpu.
"""

import os
import signal
from typing import NamedTuple

import numpy as np
import pytest
import wgpu

from tests.frontend.test_control_flow import INDEXED, iterations, loop_model
from tests.graphs import assert_close, model_of, noise, ort, session_of
from tests.interrupts import PYWEB, WGPU, interrupt, lines_of

STATEFUL = tuple(f"{PYWEB}/{x}" for x in ("_waiting", "api", "devices", "loader", "executor"))
FOLDERS = (PYWEB, WGPU) if os.environ.get("PYWEB_INTERRUPTS") == "all" else STATEFUL


def rows(count):
    return {"x": noise(count, 8)}


COUNTED = model_of("r = Relu(x) y = NonZero(r)", rows(1), axes={"x": ["n", 8]})
WEIGHTED = model_of(
    "p = MatMul(x, w) y = Softmax <axis = 0> (p)", rows(1), {"w": noise(8, 8)}, axes={"x": ["n", 8]}
)


class Story(NamedTuple):
    model: object
    before: list  # the feeds of the runs before the interrupted one
    cut: dict
    after: list
    is_repeatable: bool  # whether one session can go through it again and again


STORIES = {
    "a size that data decides": Story(
        COUNTED, [rows(409)], cut=rows(300), after=[rows(385), rows(300)], is_repeatable=True
    ),
    "a recorded loop": Story(
        loop_model(INDEXED),
        [iterations(5)],
        cut=iterations(9),
        after=[iterations(5)],
        is_repeatable=True,
    ),
    "the first run": Story(WEIGHTED, [], cut=rows(9), after=[rows(9)], is_repeatable=False),
    "the pool grows": Story(
        WEIGHTED, [rows(9)], cut=rows(15), after=[rows(9), rows(15)], is_repeatable=False
    ),
}


def steps_to_try(lines):
    steps = list(enumerate(lines))
    first, last = ({line: step for step, line in order} for order in (steps[::-1], steps))
    return sorted({*first.values(), *last.values()})


@pytest.mark.slow
@pytest.mark.parametrize("name", STORIES)
def test_the_runs_after_an_interrupt_are_right(name):
    story = STORIES[name]
    expected, shared = [ort(story.model, feeds) for feeds in story.after], session_of(story.model)

    def prepared():
        session = shared if story.is_repeatable else session_of(story.model)
        for feeds in story.before:
            session.run(None, feeds)
        return session, lambda: session.run(None, story.cut)

    prepared()[1]()  # so that all sessions find their programs compiled
    lines = lines_of(prepared()[1], FOLDERS)
    steps, arrived = steps_to_try(lines), 0
    for step in steps:
        session, run = prepared()
        arrived += interrupt(run, step, FOLDERS)
        try:
            assert not session.device._gpu.exclusive()._is_owned(), "other threads would hang"
            for feeds, outputs in zip(story.after, expected, strict=True):
                assert_close(session.run(None, feeds), outputs)
        except Exception as error:
            error.add_note(f"after an interrupt at {lines[step]}")
            raise
    assert arrived > 0.9 * len(steps) > 200
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_in_a_finalizer_still_arrives(monkeypatch):
    session, finalize, presses = session_of(WEIGHTED), wgpu.GPUObjectBase.__del__, [signal.SIGINT]
    session.run(None, rows(9))

    def pressed_meanwhile(self):
        finalize(self)
        if presses:
            signal.raise_signal(presses.pop())

    monkeypatch.setattr(wgpu.GPUObjectBase, "__del__", pressed_meanwhile)
    with pytest.raises(KeyboardInterrupt):
        session.run(None, rows(90))  # which replaces buffers
    np.testing.assert_allclose(session.run(None, rows(9))[0].sum(0), 1, rtol=1e-5)


def test_ctrl_c_in_a_callback_still_arrives(monkeypatch):
    session, presses = session_of(WEIGHTED), [signal.SIGINT]

    class Pressed(dict):
        def __setitem__(self, key, value):
            if presses:
                signal.raise_signal(presses.pop())
            super().__setitem__(key, value)

    monkeypatch.setattr("pyweb.devices.native.queue._statuses", Pressed())
    with pytest.raises(KeyboardInterrupt):
        session.run(None, rows(9))
    np.testing.assert_allclose(session.run(None, rows(9))[0].sum(0), 1, rtol=1e-5)
