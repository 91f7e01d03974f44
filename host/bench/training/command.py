"""Runs `pyweb bench --training`."""

import argparse
import dataclasses
import json

import pyweb

from ...options import session_options
from ...targets import write_target
from ...text import SOFTWARE_NOTICE
from .compare import compare, report
from .networks import Task


def execute(tasks: dict[str, Task], arguments: argparse.Namespace) -> None:
    from ..tinygrad_peer import VERSION

    device, options = pyweb.Device(arguments.adapter), session_options(arguments)
    outcomes = [
        compare(name, task, device=device, options=options, repeats=arguments.repeats)
        for name, task in tasks.items()
    ]
    print(f"A step of AdamW in pyweb and in {VERSION} on {device.name}")
    print(f"Warm medians of {arguments.repeats} runs in ms, ± half the interquartile range.\n")
    print(report(outcomes), end="\n\n")
    if arguments.adapter:
        print("tinygrad chooses its own adapter. Ratios hold only if it chose the same.")
    if device.is_software:
        print(SOFTWARE_NOTICE)
    if arguments.json:
        results = {
            "version": 1,
            "adapter": device.name,
            "software": device.is_software,
            "peer": VERSION,
            "cases": list(map(dataclasses.asdict, outcomes)),
        }
        write_target(arguments.json, json.dumps(results, indent=2) + "\n")
