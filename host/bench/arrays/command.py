"""Runs `pyweb bench --arrays`. The arguments lie on the GPU, and the results are read back."""

import argparse
import dataclasses
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import pyweb
import pyweb.numpy as xp

from ...targets import write_target
from ...text import SOFTWARE_NOTICE, table
from ..measure import Timing, error_of, stopwatch, time_in_turn, tolerance_for
from .programs import Program

_EAGER_CALLS = 200


def _runs(program: Program, device: pyweb.Device) -> dict[str, Callable[[], list[Any]]]:
    from ..tinygrad_peer import Tensor, TinyJit

    arrays = [xp.asarray(x, device=device) for x in program.arguments()]
    tensors = [Tensor(x).realize() for x in program.arguments()]
    ours, theirs = pyweb.jit(program.function), TinyJit(program.function)
    return {
        "pyweb": lambda: [np.asarray(x) for x in ours(*arrays)],
        "peer": lambda: [x.numpy() for x in theirs(*tensors)],
    }


def compare(name: str, program: Program, device: pyweb.Device, repeats: int) -> dict[str, Timing]:
    """Checks both against NumPy in float64, and then times them."""
    exact = program.function(*(x.astype(np.float64) for x in program.arguments()))
    expected, runs = [x.astype(np.float32) for x in exact], _runs(program, device)
    for runner, run in runs.items():
        for _ in range(3):  # tinygrad compiles in its first two calls
            if (error := error_of(run(), expected)) > tolerance_for(expected):
                raise pyweb.Error(f"{name}: {runner}'s result is off by {error:.2g}.")
    return time_in_turn({runner: stopwatch(run) for runner, run in runs.items()}, repeats)


def eager_operation(device: pyweb.Device, repeats: int) -> Timing:
    """Returns the calling thread's CPU time for one addition of small arrays, outside `jit`."""
    one = xp.ones(64, device=device)

    def run() -> float:
        total, start = one, time.thread_time()
        for _ in range(_EAGER_CALLS):
            total = total + one
        seconds = time.thread_time() - start
        if float(total[0]) != 1 + _EAGER_CALLS:
            raise pyweb.Error("the eager additions give a wrong sum.")
        return 1e3 * seconds / _EAGER_CALLS

    return time_in_turn({"eager": run}, repeats)["eager"]


def execute(programs: Mapping[str, Program], arguments: argparse.Namespace) -> None:
    from ..tinygrad_peer import VERSION

    device, repeats = pyweb.Device(arguments.adapter), arguments.repeats
    timings = {name: compare(name, x, device, repeats) for name, x in programs.items()}
    ratios = {name: x["peer"].median / x["pyweb"].median for name, x in timings.items()}
    eager = eager_operation(device, repeats)
    print(f"Jitted functions in pyweb and in {VERSION} on {device.name}")
    print(f"Warm medians of {repeats} runs in ms, ± half the interquartile range.\n")
    rows = [[name, x["pyweb"], x["peer"], f"{ratios[name]:.1f}×"] for name, x in timings.items()]
    print(table(rows, ["", "pyweb", "tinygrad", "ratio"], colalign=["left", *["right"] * 3]))
    print(f"\nA small operation outside jit takes {eager} ms of the host's time.\n")
    if arguments.adapter:
        print("tinygrad chooses its own adapter. Ratios hold only if it chose the same.")
    if device.is_software:
        print(SOFTWARE_NOTICE)
    if arguments.json:
        cases = [
            {
                "name": name,
                "timings": {runner: dataclasses.asdict(x) for runner, x in each.items()},
                "ratio": ratios[name],
            }
            for name, each in timings.items()
        ]
        results = {
            "version": 1,
            "adapter": device.name,
            "software": device.is_software,
            "peer": VERSION,
            "cases": cases,
            "eager": dataclasses.asdict(eager),
        }
        write_target(arguments.json, json.dumps(results, indent=2) + "\n")
