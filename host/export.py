"""Compile a model for all sizes and all adapters, into a folder that runs without Python.

Where there is an adapter, the export is then run at several sizes beside the model.
"""

import argparse
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

import pyweb
from pyweb.api.exporting import (
    MANIFEST,
    Exported,
    Exporter,
    Range,
    compare,
    export_folder,
    what_it_takes,
)

from .arrays import generated_feeds, read_feeds
from .fallback import prepare_fallback
from .options import add_precision_arguments, session_options
from .text import counted, printable

_OBJECTS_A_COLLECTION = 200_000
_CHECKED_PROMPT, _CHECKED_TOKENS = [1, 2, 3, 4, 5, 6], 3


def axis_range(text: str) -> tuple[str, Range]:
    """Parses NAME=MIN:MAX, NAME=MIN: or NAME=SIZE. argparse shows this name in its error."""
    name, _, sizes = text.rpartition("=")
    low, colon, high = sizes.partition(":")
    within = Range(int(low or 1), int(high) if high else None if colon else int(low))
    if not name or (within.high is not None and within.high < within.low):
        raise ValueError(text)
    return name, within


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a path, a URL or hf:owner/repository/file")
    add("-o", "--output", type=Path, required=True, metavar="DIR")
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a sample of the inputs, as for run; needed if a fed value decides a shape",
    )
    add(
        "--dim",
        action="append",
        default=[],
        type=axis_range,
        metavar="NAME=MIN:MAX",
        help="the range of a dynamic axis or a fed integer (default: all that the device holds)",
    )
    add("--tuning", metavar="FILE", help="a file that pyweb tune wrote")
    add_precision_arguments(parser)
    add("--fallback", action="store_true", help="also serve visitors without WebGPU; needs npm")
    add("--no-check", action="store_true", help="do not run the export")
    parser.set_defaults(variants="")


def execute(arguments: argparse.Namespace) -> None:
    target: Path = arguments.output
    options = session_options(arguments)
    exporter = Exporter.open(arguments.model, options)
    ranges = dict(arguments.dim)
    add_fallback = prepare_fallback(exporter) if arguments.fallback else None

    def samples() -> list[dict[str, Any]]:
        if arguments.input:
            return [read_feeds(arguments.input, exporter.inputs)]
        if names := exporter.unshaped_inputs:
            raise pyweb.InputError(f"the model gives no rank for {names}. Give a sample with -i.")
        return [generated_feeds(exporter.inputs, {})]

    with export_folder(target) as draft:
        with (
            tqdm(desc="compiling", unit=" plans", leave=False, disable=None) as bar,
            _rare_collections(),
        ):
            exported = exporter.write(
                lambda name, data: (draft / name).write_bytes(data),
                samples=samples,
                ranges=ranges,
                report=bar.update,
            )
        if exported.manifest["fixed"] and not arguments.input:
            names = [name for name, _ in exported.manifest["fixed"]]
            raise pyweb.InputError(f"the values of {names} decide shapes. Give a sample with -i.")
        fallback = add_fallback(draft) if add_fallback else ""
        verdict = "" if arguments.no_check else _check(draft, exported, arguments)
    weights = sum(shard["size"] for shard in exported.manifest["shards"])
    print(
        printable(
            f"Wrote {target}: {counted(exported.plans, 'plan')}, {weights / 1e6:.1f} MB of weights."
        )
    )
    for phrase in what_it_takes(exported.manifest):
        print(printable(f"It takes {phrase}."))
    for reason in exported.narrowed:
        print(printable(f"These ranges are narrowed to what could be proved: {reason}."))
    for line in filter(None, [fallback, verdict]):
        print(printable(line))
    print(printable(f"Next: pyweb serve {target}"))


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Slows the garbage collector, which would spend a third of the time on plans that are kept."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _check(draft: Path, exported: Exported, arguments: argparse.Namespace) -> str:
    """Raises unless the draft agrees with the model. Returns what has been checked."""
    try:
        device = pyweb.Device()
    except pyweb.DeviceError:
        return "There is no adapter here, so it has not been run."
    options = session_options(argparse.Namespace(**vars(arguments) | {"tuning": None}))
    with (
        pyweb.InferenceSession(draft / MANIFEST, device=device) as stored,
        pyweb.InferenceSession(arguments.model, options, device=device) as session,
    ):
        trials = tqdm(exported.trials, desc="checking", leave=False, disable=None)
        done = counted(sum(compare(stored, session, feeds) for feeds in trials), "size")
        if exported.manifest["decoder"]:
            got, wanted = (
                list(pyweb.generate(x, _CHECKED_PROMPT, max_tokens=_CHECKED_TOKENS))
                for x in (stored, session)
            )
            if got != wanted:
                raise pyweb.Error(f"the export generates {got}, and the session {wanted}.")
            done += ", and in generating"
    return f"On {device.name}, it agrees with the model at {done}."
