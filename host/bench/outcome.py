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
    """By runner: "pyweb", "peer" or "cpu". A runner that fails its check is not timed."""

    name: str
    errors: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # by their heading

    @property
    def ratio(self) -> float | None:
        if "pyweb" not in self.timings or "peer" not in self.timings:
            return None
        return self.timings["peer"].median / self.timings["pyweb"].median

    def passes(self, runner: str, outputs: Sequence[Any], expected: Sequence[Any]) -> bool:
        outputs, expected = _arrays(outputs), _arrays(expected)
        wrong_by = error_of(outputs, expected)
        if wrong_by > tolerance_for(expected):
            self.problems[runner] = f"is wrong by {wrong_by:.2g} of the largest output"
            return False
        self.errors[runner] = wrong_by
        return True

    def failed(self, runner: str, error: Exception) -> None:
        self.problems[runner] = f"does not run: {_brief(error)}"


def _arrays(outputs: Sequence[Any]) -> list[Any]:
    named = flattened({str(place): output for place, output in enumerate(outputs)})
    return [named[name] for name in sorted(named)]


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]


def oracle_for(model: bytes | str, feeds: dict[str, Any]) -> tuple[Any, list[Any]]:
    try:
        session = peer.on_cpu(model)
        return session, session.run(None, feeds)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise pyweb.Error(f"onnxruntime cannot check the results: {_brief(error)}") from None
