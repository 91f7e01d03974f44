"""Run a model once, and summarise its outputs."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import flattened, write_npz
from .options import (
    add_device_argument,
    add_session_arguments,
    feeds_for,
    files_read,
    open_session,
)
from .targets import check_target
from .text import table


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    add_device_argument(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save outputs as .npz")


def execute(arguments: argparse.Namespace) -> None:
    session = open_session(arguments)
    if arguments.output:
        check_target(arguments.output, files_read(session, arguments))
    feeds = feeds_for(session, arguments)
    start = time.perf_counter()
    results = session.run(None, feeds)
    seconds = time.perf_counter() - start
    outputs = flattened({x.name: y for x, y in zip(session.get_outputs(), results, strict=True)})
    if arguments.output:
        write_npz(arguments.output, outputs)
    input_role = "input" if arguments.input else "generated input"
    rows = [_summary_row(input_role, name, array) for name, array in flattened(feeds).items()]
    rows += [_summary_row("output", name, array) for name, array in outputs.items()]
    print(table(rows, ["", "name", "type", "shape", "min", "mean", "max"]))
    device = session.device.name if session.device else "the CPU"
    stats = session.stats
    print(
        f"\nRan on {device} in {seconds:.3f} s, compiling included:"
        f" {stats.dispatches} dispatches, {len(stats.host_nodes)} nodes on the host."
    )


def _summary_row(role: str, name: str, array: Any) -> list[str]:
    statistics = ["", "", ""]
    is_text = array.dtype.kind in "OUS"
    if array.size and not is_text:
        with np.errstate(all="ignore"):
            values = array.astype(np.float64)
            statistics = [f"{x:.6g}" for x in (values.min(), values.mean(), values.max())]
    return [role, name, array.dtype.name, str(list(array.shape)), *statistics]
