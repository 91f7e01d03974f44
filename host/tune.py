"""Time other variants and tile sizes for a model's kernels, and store the fastest.

Sessions use the file through --tuning, or the config entry pyweb.tuning_file.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

import pyweb
from pyweb.api.inspection import Inspector, Trial

from .options import (
    add_session_arguments,
    feeds_for,
    files_read,
    open_session,
    positive,
    session_options,
)
from .targets import check_target
from .text import printable, table


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="to add to (default: pyweb-tuning.json)")
    add("--seconds", type=positive, default=60, help="the time budget (default: 60)")
    add("--as", dest="alias", metavar="NAME", help="also store them for this adapter of a browser")


def execute(arguments: argparse.Namespace) -> None:
    arguments.tuning = target = arguments.output or arguments.tuning or "pyweb-tuning.json"
    if Path(target).exists() and not Path(target).is_file():
        raise pyweb.InputError(f"{target!r} is no regular file, so tunings cannot be added to it.")
    check_target(Path(target), [arguments.model])  # before a session tries to read it as tunings
    options = session_options(arguments)
    options.add_session_config_entry("pyweb.tuning_seconds", str(arguments.seconds))
    session = open_session(arguments, options=options)
    check_target(Path(target), files_read(session, arguments))
    trials: dict[str, list[Trial]] = {}
    with tqdm(desc="tuning", unit="trial", leave=False, disable=None) as bar:

        def report(trial: Trial) -> None:
            trials.setdefault(trial.key, []).append(trial)
            bar.total = bar.n + 1 + trial.left
            bar.update()

        feeds = feeds_for(session, arguments)
        winners = Inspector(session).tune(feeds, report, alias=arguments.alias)
    if winners is None:
        raise pyweb.Error(
            f"nothing was stored. Tuning needs timestamp queries, and {target!r} to be a tuning"
            " file that can be written."
        )
    rows = []
    for key in (key for key in trials if key in winners):
        times = {x.tiling: f"{(x.nanoseconds or 0) / 1e6:.3f}" for x in trials[key]}
        rows.append((key, times[trials[key][0].tiling], winners[key], times[winners[key]]))
    if rows:
        print(table(rows, ["kernel, and the rules' tiling", "ms", "chosen", "ms"]), end="\n\n")
        print(printable(f"{len(rows)} kernels were tuned into {target}."))
    else:
        print(printable(f"Nothing new was stored in {target}: {_why_nothing(trials, winners)}."))
    for x in (x for tried in trials.values() for x in tried if x.nanoseconds is None):
        print(printable(f"{x.tiling} failed or gave another result, and was left out: {x.key}"))
    if rows and (left := min(tried[-1].left for tried in trials.values())):
        print(f"The budget ended with {left} trials left. Run it again to go on.")


def _why_nothing(trials: Mapping[str, list[Trial]], winners: Mapping[str, str]) -> str:
    if trials:
        return "the time ran out before any kernel was tried in full. Raise --seconds"
    if winners:
        return "the file already has every kernel that could be tuned"
    return "no kernel of this model has other tilings that could be timed"
