"""The `pyweb` command. Each subcommand is a module with `configure` and `execute`."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

import pyweb

from .text import printable

_MODULES = {
    "devices": ".devices",
    "doctor": ".doctor.command",
    "run": ".run",
    "exec": ".execute",
    "explain": ".explain",
    "check": ".check",
    "bench": ".bench.command",
    "profile": ".profile",
    "tune": ".tune",
    "quantize": ".quantize.command",
    "generate": ".generate",
    "chat": ".chat",
    "transcribe": ".transcribe",
    "export": ".export",
    "conformance": ".conformance.command",
    "site": ".site.command",
    "serve": ".serve",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. A failure is reported in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows gives pipes and files its code page
    parser = argparse.ArgumentParser(prog="pyweb", description="Run ONNX models on WebGPU.")
    parser.add_argument("--version", action="version", version=pyweb.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    argv = sys.argv[1:] if argv is None else argv
    # Importing them all takes a second, and only the general help needs that.
    names = [name for name in argv[:1] if name in _MODULES] or _MODULES
    modules = {name: importlib.import_module(_MODULES[name], __package__) for name in names}
    for name, module in modules.items():
        summary = str(module.__doc__).splitlines()[0]
        module.configure(commands.add_parser(name, help=summary, description=module.__doc__))
    arguments = parser.parse_args(argv)
    try:
        return int(modules[arguments.command].execute(arguments) or 0)
    except (pyweb.Error, OSError, MemoryError) as error:
        print(f"pyweb: {type(error).__name__}: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
