"""Sends cases to wherever they run, and compares what comes back."""

import base64
import json
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, Literal

import numpy as np

from pyweb.api.cases import decode, encode

from .cases import Case

Runner = Callable[[str], str]  # JSON to JSON, as `pyweb.api.cases.run_cases`
Status = Literal["passed", "passed on the host", "known exception", "failed"]

_BATCH = 25
EXCEPTIONS = tomllib.loads(files(__package__).joinpath("exceptions.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""


def known_reason(name: str, in_browser: bool = False) -> str | None:
    for entry in EXCEPTIONS["exception"]:
        applies = in_browser or not entry.get("only_in_browsers")
        if applies and any(fnmatchcase(name, pattern) for pattern in entry["cases"]):
            return str(entry["reason"])
    return None


def verdicts(cases: Sequence[Case], run: Runner, device: str = "webgpu") -> Iterator[Verdict]:
    for start in range(0, len(cases), _BATCH):
        batch = cases[start : start + _BATCH]
        request = [
            {
                "model": base64.b64encode(case.model.SerializeToString()).decode(),
                "feeds": [{name: encode(x) for name, x in feeds.items()} for feeds, _ in case.runs],
                "variants": case.variants,
                "device": device,
            }
            for case in batch
        ]
        yield from map(_verdict, batch, json.loads(run(json.dumps(request))))


def _verdict(case: Case, answer: dict[str, Any]) -> Verdict:
    problem = answer.get("error")
    if problem is None:
        try:
            _compare(decode(answer["outputs"]), [list(outputs) for _, outputs in case.runs], case)
            return Verdict("passed on the host" if answer["on_host"] else "passed")
        except AssertionError as error:
            problem = " ".join(str(error).split())[:300]
    reason = known_reason(case.name, answer.get("in_browser", False))
    return Verdict("known exception", reason) if reason else Verdict("failed", problem)


def _compare(got: Any, expected: Any, case: Case) -> None:
    if expected is None or isinstance(expected, list):
        if type(got) is not type(expected) or len(got or ()) != len(expected or ()):
            raise AssertionError("the outputs differ in kind or number")
        for pair in zip(got or (), expected or (), strict=True):
            _compare(*pair, case)
        return
    expected = np.asarray(expected)
    expected = decode(encode(expected)) if expected.dtype.kind in "OUS" else expected
    if not isinstance(got, np.ndarray):
        raise AssertionError("a tensor was expected")
    if expected.dtype.isbuiltin == 2 and got.itemsize == expected.itemsize:
        got = got.view(expected.dtype)  # a browser has only the bits of such a type
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        wanted = f"{expected.dtype} {list(expected.shape)}"
        raise AssertionError(f"an output is {got.dtype} {list(got.shape)}, not {wanted}")
    if expected.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, expected)
        return
    # ONNX's own runner allows bfloat16 two steps.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    got, expected = (x.astype(np.float32) if x.dtype.isbuiltin == 2 else x for x in (got, expected))
    np.testing.assert_allclose(got, expected, rtol, case.atol)
