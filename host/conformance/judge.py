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

Runner = Callable[[str], str]  # takes and returns JSON, as `run_cases` does
Status = Literal["passed", "passed on the host", "known exception", "failed"]

_BATCH_SIZE = 25
EXCEPTIONS = tomllib.loads(files(__package__).joinpath("exceptions.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""


def known_reason(name: str, *, in_browser: bool = False) -> str | None:
    """Returns why this case is expected to fail, or None if it is not a known exception."""
    for entry in EXCEPTIONS["exception"]:
        applies = in_browser or not entry.get("only_in_browsers")
        if applies and any(fnmatchcase(name, pattern) for pattern in entry["cases"]):
            return str(entry["reason"])
    return None


def verdicts(cases: Sequence[Case], run: Runner, device: str = "webgpu") -> Iterator[Verdict]:
    """Runs the cases in batches, and yields a verdict for each, in their order."""
    for start in range(0, len(cases), _BATCH_SIZE):
        batch = cases[start : start + _BATCH_SIZE]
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
            compare(decode(answer["outputs"]), [list(outputs) for _, outputs in case.runs], case)
            return Verdict("passed on the host" if answer["on_host"] else "passed")
        except AssertionError as error:
            problem = " ".join(str(error).split())[:300]
    reason = known_reason(case.name, in_browser=answer.get("in_browser", False))
    return Verdict("known exception", reason) if reason else Verdict("failed", problem)


def compare(got: Any, expected: Any, case: Case) -> None:
    """Raises AssertionError unless a tensor, a list or an empty optional is as expected."""
    if expected is None:
        if got is not None:
            raise AssertionError("the outputs differ in kind or number")
    elif isinstance(expected, list):
        if not isinstance(got, list) or len(got) != len(expected):
            raise AssertionError("the outputs differ in kind or number")
        for got_item, expected_item in zip(got, expected, strict=True):
            compare(got_item, expected_item, case)
    else:
        _compare_tensors(got, np.asarray(expected), case)


def _is_ml_dtype(array: Any) -> bool:
    """Returns whether the array's type is one that NumPy itself lacks, such as bfloat16."""
    return bool(array.dtype.isbuiltin == 2)


def _compare_tensors(got: Any, expected: Any, case: Case) -> None:
    if expected.dtype.kind in "OUS":
        expected = decode(encode(expected))  # gives strings the form in which results arrive
    if not isinstance(got, np.ndarray):
        raise AssertionError("a tensor was expected")
    if _is_ml_dtype(expected) and got.itemsize == expected.itemsize:
        got = got.view(expected.dtype)  # a browser has only the bits of such a type
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        wanted = f"{expected.dtype} {list(expected.shape)}"
        raise AssertionError(f"an output is {got.dtype} {list(got.shape)}, not {wanted}")
    if expected.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, expected)
        return
    # ONNX's own runner lets bfloat16 differ by two units in the last place.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    if _is_ml_dtype(expected):
        got, expected = got.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=case.atol)
