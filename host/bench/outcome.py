"""One workload's results, and the oracle that they are checked against."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyweb

from ..arrays import flattened
from . import peer
from .measure import Timing, error_of, tolerance_for


@dataclass
class Outcome:
    """What was measured on one workload. A runner that fails its check is not timed.

    The dictionaries are keyed by the runner: "pyweb", "export", "peer" or "cpu".
    """

    name: str
    errors: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # by heading, then runner
    peer: str = "ort WebGPU"  # what that runner is
    is_stepwise: bool = False  # then there is no peer, and the CPU provider has one thread

    @property
    def ratio(self) -> float | None:
        """How many times faster pyweb is than the peer, if both were timed."""
        if "pyweb" not in self.timings or "peer" not in self.timings:
            return None
        return self.timings["peer"].median / self.timings["pyweb"].median

    @property
    def slowdown(self) -> float | None:
        """How many times longer pyweb takes than the CPU provider, if both were timed."""
        if "pyweb" not in self.timings or "cpu" not in self.timings:
            return None
        return self.timings["pyweb"].median / self.timings["cpu"].median

    def check(self, runner: str, outputs: Sequence[Any], expected: Sequence[Any]) -> bool:
        """Records the runner's error, and returns whether it is within the tolerance."""
        outputs, expected = _flat_arrays(outputs), _flat_arrays(expected)
        wrong_by = error_of(outputs, expected)
        if wrong_by > tolerance_for(expected):
            self.problems[runner] = f"is wrong by {wrong_by:.2g} of the largest output"
            return False
        self.errors[runner] = wrong_by
        return True

    def record_failure(self, runner: str, error: Exception) -> None:
        self.problems[runner] = f"does not run: {_one_line(error)}"


def _flat_arrays(outputs: Sequence[Any]) -> list[Any]:
    named = flattened({str(index): output for index, output in enumerate(outputs)})
    return [named[name] for name in sorted(named)]


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]


def oracle_for(
    model: bytes | str, feeds: dict[str, Any], *, threads: int = 0
) -> tuple[Any, list[Any]]:
    """Returns a session on onnxruntime's CPU provider, and its outputs for these feeds."""
    try:
        session = peer.on_cpu(model, threads=threads)
        return session, session.run(None, feeds)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise pyweb.Error(f"onnxruntime cannot check the results: {_one_line(error)}") from None
