"""Checks that both trainers follow one loss curve, and then times their steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import pyweb
from pyweb.training import AdamW, Trainer

from ...text import table
from ..measure import Timing, stopwatch, time_in_turn
from .networks import Task

_RATE = 1e-4
_CHECKED_STEPS = 4  # which also warm up: tinygrad compiles in its first two
_TOLERANCE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One task's results.

    `timings` has "step", the "peer"'s step, and a session's "forward" run.
    """

    name: str
    timings: dict[str, Timing]
    gpu_bytes: int

    def ratio(self, slower: str, faster: str) -> float:
        return self.timings[slower].median / self.timings[faster].median


def compare(
    name: str, task: Task, *, device: pyweb.Device, options: pyweb.SessionOptions, repeats: int
) -> Outcome:
    from . import peer

    trainer = Trainer(task.model, train="*", optimizer=AdamW(_RATE), device=device, options=options)
    steps = {
        "step": lambda: float(trainer.step(task.feeds, task.labels)),
        "peer": peer.stepper(task, trained=list(trainer.weights()), rate=_RATE),
    }
    ours, theirs = ([step() for _ in range(_CHECKED_STEPS)] for step in steps.values())
    if not np.allclose(ours, theirs, rtol=_TOLERANCE, atol=0):
        raise pyweb.Error(f"{name}: pyweb's losses are {ours}, but tinygrad's are {theirs}.")
    session = pyweb.InferenceSession(task.model, options, device=device)
    runs = {runner: stopwatch(step) for runner, step in steps.items()}
    timings = time_in_turn(runs | {"forward": stopwatch(session.run, None, task.feeds)}, repeats)
    return Outcome(name=name, timings=timings, gpu_bytes=trainer.stats.gpu_bytes)


def report(outcomes: Sequence[Outcome]) -> str:
    rows = [
        [
            x.name,
            x.timings["step"],
            x.timings["peer"],
            f"{x.ratio('peer', 'step'):.1f}×",
            x.timings["forward"],
            f"{x.ratio('step', 'forward'):.1f}×",
            f"{x.gpu_bytes / 1e6:.1f}",
        ]
        for x in outcomes
    ]
    headers = ["pyweb", "tinygrad", "ratio", "a forward run", "as long", "peak GPU memory, MB"]
    return table(rows, ["", *headers], colalign=["left", *["right"] * len(headers)])
