"""One workload on pyweb and on onnxruntime's two providers."""

from dataclasses import dataclass, field
from typing import Any

import pyweb

from . import peer
from .measure import Run, Timing, error_of, time_in_turn, tolerance_for


@dataclass
class Outcome:
    """By runner: "pyweb", "peer" or "cpu". A runner that fails its check is not timed."""

    name: str
    errors: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        if "pyweb" not in self.timings or "peer" not in self.timings:
            return None
        return self.timings["peer"].median / self.timings["pyweb"].median


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def compare(
    name: str,
    model: bytes | str,
    session: pyweb.InferenceSession,
    feeds: dict[str, Any],
    repeats: int,
) -> Outcome:
    outcome = Outcome(name)
    results = {"pyweb": session.run(None, feeds)}
    # onnxruntime's errors share no narrower base than Exception.
    try:
        oracle = peer.on_cpu(model)
        expected = oracle.run(None, feeds)
    except Exception as error:
        raise pyweb.Error(f"onnxruntime cannot check {name}: {_first_line(error)}") from None
    runs: dict[str, Run] = {"pyweb": lambda: session.run(None, feeds)}
    try:
        other = peer.on_webgpu(model)
        results["peer"] = other.run(None, feeds)
        runs["peer"] = lambda: other.run(None, feeds)
    except Exception as error:
        outcome.problems["peer"] = f"does not run: {_first_line(error)}"
    for runner, outputs in results.items():
        wrong_by = error_of(outputs, expected)
        if wrong_by > tolerance_for(expected):
            outcome.problems[runner] = f"is wrong by {wrong_by:.2g} of the largest output"
            del runs[runner]
        else:
            outcome.errors[runner] = wrong_by
    outcome.timings = time_in_turn(runs | {"cpu": lambda: oracle.run(None, feeds)}, repeats)
    return outcome
