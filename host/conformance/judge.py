"""Sends cases to wherever they run, and compares what comes back."""

import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, Literal

import numpy as np

from pyweb.api.cases import Answer, decode, encode

from .cases import Case

Runner = Callable[[Sequence[Case], str], list[Answer]]  # takes cases and a device
Status = Literal["passed", "passed on the host", "known exception", "needs Python", "failed"]

_BATCH_SIZE = 25
EXCEPTIONS = tomllib.loads(files(__package__).joinpath("exceptions.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str = ""


def known_reason(name: str, *, in_browser: bool = False) -> str | None:
    """Returns why this node case is expected to fail, or None if it is not a known exception."""
    for entry in EXCEPTIONS["exception"]:
        applies = in_browser or not entry.get("only_in_browsers")
        if applies and any(fnmatchcase(name, pattern) for pattern in entry["cases"]):
            return str(entry["reason"])
    return None


def verdicts(cases: Sequence[Case], run: Runner, device: str = "webgpu") -> Iterator[Verdict]:
    """Runs the cases in batches, and yields a verdict for each, in their order."""
    for start in range(0, len(cases), _BATCH_SIZE):
        batch = cases[start : start + _BATCH_SIZE]
        answers = iter(run([case for case in batch if not case.problem], device))
        for case in batch:
            yield (
                Verdict("failed", case.problem) if case.problem else verdict_of(case, next(answers))
            )


def verdict_of(case: Case, answer: Answer) -> Verdict:
    problem, run = answer.get("error"), answer.get("run")
    if answer.get("needs_python"):
        return Verdict("needs Python", problem or "")
    if problem is None:
        problem = next(_differences(case, decode(answer["outputs"])), None)
        if problem is None:
            return Verdict("passed on the host" if answer["on_host"] else "passed")
    elif run is not None:
        problem = f"{case.data_set(run)}: {problem}"
    reason = case.is_onnxs and known_reason(case.name, in_browser=answer.get("in_browser", False))
    return Verdict("known exception", reason) if reason else Verdict("failed", problem)


def _differences(case: Case, results: Sequence[Sequence[Any]]) -> Iterator[str]:
    """Yields what is wrong with each output of each data set."""
    for run, (outputs, (_, expected)) in enumerate(zip(results, case.runs, strict=True)):
        for declared, got, wanted in zip(case.model.graph.output, outputs, expected, strict=True):
            if problem := difference(got, wanted, case):
                yield f"{case.data_set(run)}, output {declared.name!r}: {problem}"


def difference(got: Any, expected: Any, case: Case) -> str | None:
    """Returns how a tensor, a list or an empty optional differs from what is expected."""
    if expected is None:
        return None if got is None else "it has a value, and should be empty"
    if not isinstance(expected, list):
        return _tensor_difference(got, np.asarray(expected), case)
    if not isinstance(got, list) or len(got) != len(expected):
        return f"it is not a sequence of {len(expected)}"
    problems = (difference(*pair, case) for pair in zip(got, expected, strict=True))
    return next((f"in item {index}, {x}" for index, x in enumerate(problems) if x), None)


def _is_ml_dtype(array: Any) -> bool:
    """Returns whether the array's type is one that NumPy itself lacks, such as bfloat16."""
    return bool(array.dtype.isbuiltin == 2)


def _tensor_difference(got: Any, expected: Any, case: Case) -> str | None:
    if expected.dtype.kind in "OUS":
        expected = decode(encode(expected))  # gives strings the form in which results arrive
    if not isinstance(got, np.ndarray):
        return "it is no tensor"
    if _is_ml_dtype(expected) and got.itemsize == expected.itemsize:
        got = got.view(expected.dtype)  # a browser has only the bits of such a type
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"it is {got.dtype} {list(got.shape)}, not {expected.dtype} {list(expected.shape)}"
    if expected.dtype.kind in "iubO":
        is_wrong, allowed = np.asarray(got != expected), ""
    else:
        # ONNX's own runner lets bfloat16 differ by two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        if _is_ml_dtype(expected):
            got, expected = got.astype(np.float32), expected.astype(np.float32)
        is_wrong = ~np.isclose(got, expected, rtol=rtol, atol=case.atol, equal_nan=True)
        allowed = f" by more than rtol {rtol:g} and atol {case.atol:g}"
    if not is_wrong.any():
        return None
    with np.errstate(invalid="ignore"):
        errors = is_wrong * 1.0 if got.dtype == object else abs(got.astype(float) - expected)
    worst = np.unravel_index(np.argmax(np.where(is_wrong, errors, -1)), got.shape)
    size = "" if got.dtype == object else f", {errors[worst]:.3g},"
    return (
        f"{is_wrong.sum()} of {got.size} elements differ{allowed}. The largest error{size} is at"
        f" {list(map(int, worst))}: {got[worst]!s} in place of {expected[worst]!s}"
    )
