"""Time a model, or the built-in suite, beside onnxruntime's WebGPU provider.

Results are checked against onnxruntime's CPU provider before they are timed.
"""

import argparse
import dataclasses
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

import pyweb
from pyweb.diagnostics.sources import local_path

from ..options import add_session_arguments, feeds_for, positive, session_options
from ..text import SOFTWARE_NOTICE, printable, table
from .graphs import SUITE
from .models import MODELS, RealModel

Workload = tuple[bytes | str, dict[str, Any] | None]


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser, nargs="?")
    add = parser.add_argument
    add("--models", action="store_true", help="time the real models in place of the suite")
    add("--fetch", action="store_true", help="only fetch or export the real models into the cache")
    add("-k", default="", metavar="TEXT", help="only the cases whose name contains this text")
    add("--repeats", type=positive, default=7, help="timed runs of each (default: 7)")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise pyweb.Error(f'{error.name} is missing. Install pyweb\'s extra "{extra}".') from None


def _fetched(model: RealModel) -> str:
    with _needing("models"):
        return str(model.fetch())


def _real(model: RealModel) -> Callable[[], Workload]:
    return lambda: (_fetched(model), model.feeds())


def _workloads(arguments: argparse.Namespace) -> dict[str, Callable[[], Workload]]:
    if arguments.model:
        return {arguments.model: lambda: (arguments.model, None)}
    real = {name: _real(model) for name, model in MODELS.items()}
    cases = real if arguments.models or arguments.fetch else SUITE
    if not any(arguments.k in name for name in cases):
        raise pyweb.InputError(f"no case is called {arguments.k!r}. There are {list(cases)}.")
    return {name: make for name, make in cases.items() if arguments.k in name}


def execute(arguments: argparse.Namespace) -> int:
    workloads = _workloads(arguments)
    if arguments.fetch:
        for make in workloads.values():
            print(str(make()[0]))
        return 0
    with _needing("bench"):
        from . import desktop, peer
    device = pyweb.Device(arguments.adapter)
    outcomes = []
    for name, make in tqdm(workloads.items(), leave=False, disable=None):
        model, feeds = make()
        session = pyweb.InferenceSession(model, session_options(arguments), device=device)
        model = model if isinstance(model, bytes) else str(local_path(session))
        feeds = feeds or feeds_for(session, arguments)
        outcomes.append(desktop.compare(name, model, session, feeds, arguments.repeats))

    print(f"pyweb and {peer.VERSION} on {device.name}")
    print(f"Warm medians of {arguments.repeats} runs in ms, ± half the interquartile range.\n")
    rows = [
        [
            x.name,
            *(x.timings.get(runner, "-") for runner in ("pyweb", "peer")),
            f"{x.ratio:.2f}×" if x.ratio else "-",
            x.timings["cpu"],
            f"{x.errors['pyweb']:.0e}" if "pyweb" in x.errors else "-",
        ]
        for x in outcomes
    ]
    headers = ["", "pyweb", "ort WebGPU", "ratio", "ort CPU", "error"]
    print(table(rows, headers, colalign=["left", *["right"] * 5]), end="\n\n")
    for outcome in outcomes:
        for runner, problem in outcome.problems.items():
            who = "onnxruntime's WebGPU provider" if runner == "peer" else runner
            print(printable(f"{outcome.name}: {who} {problem}"))
    if arguments.adapter:
        print("onnxruntime chooses its own adapter. Ratios hold only if it chose the same.")
    if device.is_software:
        print(SOFTWARE_NOTICE)
    if arguments.json:
        cases = [dataclasses.asdict(x) | {"ratio": x.ratio} for x in outcomes]
        report = {"version": 1, "adapter": device.name, "software": device.is_software}
        text = json.dumps(report | {"peer": peer.VERSION, "cases": cases}, indent=2)
        arguments.json.write_text(text + "\n", "utf-8")
    return any("pyweb" in outcome.problems for outcome in outcomes)
