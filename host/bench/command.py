"""Time a model, or the built-in suite, beside onnxruntime's WebGPU provider.

Results are checked against onnxruntime's CPU provider before they are timed.
"""

import argparse
import dataclasses
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

import pyweb
from pyweb.diagnostics.sources import local_path

from ..options import add_session_arguments, feeds_for, positive, session_options
from ..site.command import add_precompile_argument
from ..text import SOFTWARE_NOTICE
from ..tools import needing
from .graphs import SUITE
from .models import MODELS, RealModel

Workload = tuple[bytes | str, dict[str, Any] | None]


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser, nargs="?")
    add = parser.add_argument
    add("--models", action="store_true", help="time the real models in place of the suite")
    add("--language", action="store_true", help="time SmolLM2's prompt and decoding instead")
    add("--cold", action="store_true", help="also time the first result, in new processes")
    add("--fetch", action="store_true", help="only fetch or export the real models into the cache")
    add(
        "--browser",
        nargs="?",
        const="chromium",
        metavar="PATH_OR_CHANNEL",
        help="compare the npm package with onnxruntime-web in a browser (default: chromium)",
    )
    add_precompile_argument(parser)
    add("-k", default="", metavar="TEXT", help="only the cases whose name contains this text")
    add("--repeats", type=positive, default=7, help="timed runs of each (default: 7)")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios as SVG")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")


def _fetched(model: RealModel) -> str:
    with needing("models"):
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
    outcomes: list[Any] = []
    with needing("bench"), _stand(arguments) as stand:
        from .report import report

        if arguments.language:
            workloads, outcomes = {}, stand.language()
        for name, make in tqdm(workloads.items(), leave=False, disable=None):
            model, feeds = make()
            if feeds is None:
                reader = pyweb.InferenceSession(model, device="cpu")  # it keeps a download alive
                model, feeds = str(local_path(reader)), feeds_for(reader, arguments)
            outcomes.append(stand.compare(name, model, feeds))

    print(f"pyweb and {stand.peer} on {stand.adapter}")
    print(f"Warm medians of {arguments.repeats} runs in ms, ± half the interquartile range.\n")
    print(report(outcomes), end="\n\n")
    if arguments.adapter:
        print("onnxruntime chooses its own adapter. Ratios hold only if it chose the same.")
    if stand.is_software:
        print(SOFTWARE_NOTICE)
    if arguments.chart:
        from .chart import chart

        arguments.chart.write_text(chart(outcomes, f"{stand.peer} on {stand.adapter}"), "utf-8")
    if arguments.json:
        cases = [dataclasses.asdict(x) | {"ratio": x.ratio} for x in outcomes]
        about = {"version": 1, "adapter": stand.adapter, "software": stand.is_software}
        text = json.dumps(about | {"peer": stand.peer, "cases": cases}, indent=2)
        arguments.json.write_text(text + "\n", "utf-8")
    return any("pyweb" in outcome.problems for outcome in outcomes)


def _stand(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    """Where the two runtimes are compared."""
    from . import browser, desktop

    if not arguments.browser:
        device, options = pyweb.Device(arguments.adapter), session_options(arguments)
        return nullcontext(desktop.Desktop(device, options, arguments.repeats, arguments.cold))
    for flag in ("adapter", "variants", "tuning", "float32_activations", "language", "cold"):
        if vars(arguments)[flag]:
            raise pyweb.InputError(f"--{flag.replace('_', '-')} does not apply with --browser.")
    return browser.opened(arguments.browser, arguments.repeats, arguments.precompile)
