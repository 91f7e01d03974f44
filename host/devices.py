"""List the WebGPU adapters, best first."""

import argparse

import pyweb
from pyweb.api.inspection import adapters

from .text import SOFTWARE_NOTICE, table


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds nothing: the command takes no arguments."""


def execute(arguments: argparse.Namespace) -> None:
    best = pyweb.Device()
    rows = [
        (x.name, "software" if x.is_software else "hardware", x.backend, x.driver, x.library)
        for x in adapters()
    ]
    print(table(rows, ["adapter", "kind", "backend", "driver", "through"]))
    if best.is_software:
        print(f"\n{SOFTWARE_NOTICE}")
