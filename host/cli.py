"""The `pyweb` command. Each subcommand is a module with `configure` and `execute`."""

import argparse
import io
import sys
from collections.abc import Sequence

import pyweb

from . import check, devices, execute, explain, export, generate, profile, run, serve, tune
from .bench import command as bench
from .conformance import command as conformance
from .doctor import command as doctor
from .quantize import command as quantize
from .site import command as site
from .text import printable

_COMMANDS = {
    "devices": devices,
    "doctor": doctor,
    "run": run,
    "exec": execute,
    "explain": explain,
    "check": check,
    "bench": bench,
    "profile": profile,
    "tune": tune,
    "quantize": quantize,
    "generate": generate,
    "export": export,
    "conformance": conformance,
    "site": site,
    "serve": serve,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. A failure is reported in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives pipes and files its code page
    parser = argparse.ArgumentParser(prog="pyweb", description="Run ONNX models on WebGPU.")
    parser.add_argument("--version", action="version", version=pyweb.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = str(module.__doc__).splitlines()[0]
        module.configure(commands.add_parser(name, help=summary, description=module.__doc__))
    arguments = parser.parse_args(argv)
    try:
        return int(_COMMANDS[arguments.command].execute(arguments) or 0)
    except (pyweb.Error, OSError, MemoryError) as error:
        print(f"pyweb: {type(error).__name__}: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
