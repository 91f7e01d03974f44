"""A session's tuner, for the command line."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from pyweb._waiting import block
from pyweb.diagnostics.explain import Session
from pyweb.runtime.tuner import Trial, Tuner

__all__ = ["Trial", "tune"]


class _Session(Session, Protocol):
    _tuner: Tuner


def tune(
    session: _Session, feeds: Mapping[str, Any], report: Callable[[Trial], None], alias: str | None
) -> Mapping[str, str] | None:
    """The winners, if it can tune. `alias` is a second adapter to store them for."""
    tuner = session._tuner
    if not (tuner.seconds and tuner.path):
        return None
    block(tuner.tune(feeds, report))
    if alias:
        tuner.save(alias)
    return session._engine.tuned
