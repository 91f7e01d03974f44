"""Time a model, or the built-in suite, beside onnxruntime's WebGPU provider.

Results are checked against onnxruntime's CPU provider before they are timed. The suite's
"stepwise" cases, which select, recur or loop, are timed beside that provider on one thread.
With --offline nothing is executed, and so nothing is checked.
"""

import argparse
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

import pyweb
from pyweb.api.inspection import Inspector

from ..options import add_session_arguments, feeds_for, files_read, positive, session_options
from ..site.command import add_precompile_argument
from ..targets import check_target, write_target
from ..text import SOFTWARE_NOTICE
from ..tools import needing
from .arrays import command as arrays
from .arrays.programs import PROGRAMS
from .graphs import SUITE
from .models import MODELS, RealModel
from .offline.driver import CHIPS
from .stepwise import STEPWISE
from .training import command as training
from .training.networks import TASKS

T = TypeVar("T")

# A model, as bytes or by its location, and its feeds. None takes the feeds from the flags.
Workload = tuple[bytes | str, dict[str, Any] | None]


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser, nargs="?")
    add = parser.add_argument
    add("--models", action="store_true", help="time the real models in place of the suite")
    add("--language", action="store_true", help="time SmolLM2's or a GGUF's prompt and decoding")
    add("--training", action="store_true", help="time training steps beside tinygrad's instead")
    add("--arrays", action="store_true", help="time jitted functions beside tinygrad's instead")
    add("--server", action="store_true", help="time concurrent requests to the server instead")
    add("--cold", action="store_true", help="also time the first result, in new processes")
    add("--fetch", action="store_true", help="only fetch or export the real models into the cache")
    add(
        "--browser",
        nargs="?",
        const="chromium",
        metavar="PATH_OR_CHANNEL",
        help="compare the npm package with onnxruntime-web in a browser (default: chromium)",
    )
    add("--offline", action="store_true", help="report machine code and host time on AMD's driver")
    add("--chip", action="append", choices=CHIPS, help="for --offline (default: the first two)")
    add_precompile_argument(parser)
    add("-k", default="", metavar="TEXT", help="only the cases whose name contains this text")
    add("--repeats", type=positive, default=7, help="timed runs of each (default: 7)")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios as SVG")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")


def _real_workload(model: RealModel) -> Workload:
    with needing("models"):
        return str(model.fetch()), model.feeds()


def _select_workloads(arguments: argparse.Namespace) -> dict[str, Callable[[], Workload]]:
    """Returns, by name, a function that builds each workload that the flags ask for."""
    if arguments.model:
        return {arguments.model: lambda: (arguments.model, None)}
    cases: dict[str, Callable[[], Workload]] = dict(SUITE)
    if not arguments.browser and not arguments.offline:
        cases |= STEPWISE
    if arguments.models or arguments.fetch:
        cases = {name: functools.partial(_real_workload, model) for name, model in MODELS.items()}
    return _containing(arguments.k, cases)


def _containing(text: str, cases: Mapping[str, T]) -> dict[str, T]:
    if not any(text in name for name in cases):
        raise pyweb.InputError(f"no case is called {text!r}. There are {list(cases)}.")
    return {name: case for name, case in cases.items() if text in name}


def execute(arguments: argparse.Namespace) -> int:
    if arguments.offline:
        _refuse(arguments, ("adapter", "browser", "chart", "cold"), beside="--offline")
    if arguments.server:
        _server(arguments)
        return 0
    if arguments.arrays:
        _arrays(arguments)
        return 0
    if arguments.training:
        _training(arguments)
        return 0
    workloads = _select_workloads(arguments)
    if arguments.fetch:
        for build in workloads.values():
            path, _ = build()
            print(str(path))
        return 0
    _check_targets(arguments, sources=[])
    if arguments.offline:
        with needing("bench"):
            _offline(workloads, arguments)
        return 0
    with needing("bench"), _open_platform(arguments) as platform:
        if arguments.language:
            outcomes = platform.compare_language_model(arguments.model)
        else:
            outcomes = []
            for name, build in tqdm(workloads.items(), leave=False, disable=None):
                model, feeds = build()
                if feeds is None:
                    _session, model, feeds = _given_workload(model, arguments)
                compare = platform.compare_stepwise if name in STEPWISE else platform.compare
                outcomes.append(compare(name, model, feeds))
    _publish(outcomes, platform, arguments)
    return any("pyweb" in outcome.problems for outcome in outcomes)


def _given_workload(
    model: bytes | str, arguments: argparse.Namespace
) -> tuple[pyweb.InferenceSession, str, dict[str, Any]]:
    """Returns the user's model as a path, and its feeds. The session keeps a download alive."""
    session = pyweb.InferenceSession(model, device="cpu")
    _check_targets(arguments, sources=files_read(session, arguments))
    return session, str(Inspector(session).model_path()), feeds_for(session, arguments)


def _server(arguments: argparse.Namespace) -> None:
    from . import server

    flags = ("models", "language", "training", "arrays", "cold", "fetch", "browser", "offline")
    _refuse(arguments, (*flags, "chart", "k"), beside="--server")
    _check_targets(arguments, sources=[Path(arguments.model)] if arguments.model else [])
    server.execute(arguments)


def _arrays(arguments: argparse.Namespace) -> None:
    if arguments.model:
        raise pyweb.InputError("--arrays times its own programs, and takes no model.")
    flags = ("models", "language", "training", "cold", "fetch", "browser", "offline", "chart")
    _refuse(arguments, (*flags, "variants", "tuning"), beside="--arrays")
    _check_targets(arguments, sources=[])
    with needing("training-bench"):
        arrays.execute(_containing(arguments.k, PROGRAMS), arguments)


def _training(arguments: argparse.Namespace) -> None:
    if arguments.model:
        raise pyweb.InputError("--training times its own networks, and takes no model.")
    flags = ("models", "language", "cold", "fetch", "browser", "chart")
    _refuse(arguments, flags, beside="--training")
    _check_targets(arguments, sources=[])
    tasks = {name: build() for name, build in _containing(arguments.k, TASKS).items()}
    if arguments.offline:
        from .offline.compare import compile_training

        options = session_options(arguments)
        _on_each_chip(lambda chip: compile_training(chip, tasks, options), arguments)
    else:
        with needing("training-bench"):
            training.execute(tasks, arguments)


def _offline(builders: dict[str, Callable[[], Workload]], arguments: argparse.Namespace) -> None:
    from .offline import compare

    workloads = {}
    for name, build in {} if arguments.language else builders.items():
        model, feeds = build()
        if feeds is None:
            _session, model, feeds = _given_workload(model, arguments)
        workloads[name] = model, feeds
    options, repeats = session_options(arguments), arguments.repeats

    def measure(chip: str) -> Any:
        if arguments.language:
            return compare.compare_language_model(chip, options, repeats=repeats)
        return compare.compare(chip, workloads, options, repeats=repeats)

    _on_each_chip(measure, arguments)


def _on_each_chip(measure: Callable[[str], Any], arguments: argparse.Namespace) -> None:
    """Prints what a function measures on the stub driver, and writes it as JSON if asked."""
    from .offline import report

    outcomes = []
    for chip in arguments.chip or list(CHIPS)[:2]:
        outcomes.append(measure(chip))
        print(outcomes[-1], end="\n\n")
    print(report.NOTICE)
    if arguments.json:
        chips = [dataclasses.asdict(x) for x in outcomes]
        results = {"version": 1, "notice": report.NOTICE, "chips": chips}
        write_target(arguments.json, json.dumps(results, indent=2) + "\n")


def _refuse(arguments: argparse.Namespace, flags: Sequence[str], *, beside: str) -> None:
    for flag in flags:
        if getattr(arguments, flag):
            raise pyweb.InputError(f"--{flag.replace('_', '-')} does not apply with {beside}.")


def _check_targets(arguments: argparse.Namespace, *, sources: list[Path]) -> None:
    for target in filter(None, [arguments.chart, arguments.json]):
        check_target(target, sources)


def _open_platform(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    """Returns the `Desktop` or the `Browser` in which the two runtimes are compared."""
    from .browser import open_browser  # both import onnxruntime, which is optional
    from .desktop import Desktop

    if not arguments.browser:
        device, options = pyweb.Device(arguments.adapter), session_options(arguments)
        return nullcontext(Desktop(device, options, repeats=arguments.repeats, cold=arguments.cold))
    if arguments.float32_activations is False:
        raise pyweb.InputError("--no-float32-activations does not apply with --browser.")
    kernel_flags = ("adapter", "variants", "tuning", "fast_float16")
    _refuse(arguments, (*kernel_flags, "language", "cold"), beside="--browser")
    return open_browser(
        arguments.browser, repeats=arguments.repeats, precompile=arguments.precompile
    )


def _publish(outcomes: list[Any], platform: Any, arguments: argparse.Namespace) -> None:
    """Prints the outcomes, and writes the chart and the JSON file if they were asked for."""
    from .chart import chart
    from .outcome import Outcome
    from .report import report, stepwise_report

    peers = dict.fromkeys(platform.peer if x.peer == Outcome.peer else x.peer for x in outcomes)
    peer = f"{' and '.join(peers)} on {platform.adapter}"
    print(f"pyweb and {peer}")
    print(f"Warm medians of {arguments.repeats} runs in ms, ± half the interquartile range.\n")
    if beside_peer := [x for x in outcomes if not x.is_stepwise]:
        for _, alike in itertools.groupby(beside_peer, key=lambda x: x.peer):
            print(report(list(alike)), end="\n\n")
        if arguments.adapter:
            print("onnxruntime chooses its own adapter. Ratios hold only if it chose the same.")
    if stepwise := [x for x in outcomes if x.is_stepwise]:
        print(stepwise_report(stepwise), end="\n\n")
    if platform.is_software:
        print(SOFTWARE_NOTICE)
    if arguments.chart:
        write_target(arguments.chart, chart(outcomes, against=peer))
    if arguments.json:
        results = {
            "version": 1,
            "adapter": platform.adapter,
            "software": platform.is_software,
            "peer": platform.peer,
            "cases": [
                dataclasses.asdict(x) | {"ratio": x.ratio, "slowdown": x.slowdown} for x in outcomes
            ],
        }
        write_target(arguments.json, json.dumps(results, indent=2) + "\n")
