"""Run a Python script or module, with onnxruntime's sessions on WebGPU."""

import argparse
import runpy
import sys
import traceback
from pathlib import Path

import pyweb


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=["auto", "webgpu"],
        default="auto",
        help="auto leaves to onnxruntime what it does better, and webgpu insists",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("program", nargs=argparse.PARSER, metavar="SCRIPT ARGS")


def execute(arguments: argparse.Namespace) -> int:
    sys.argv = list(arguments.program)
    target = sys.argv[0]
    if not arguments.is_module and not Path(target).exists():
        raise pyweb.InputError(f"there is no script {target!r}. For a module, use -m.")
    sys.path[0] = str(Path.cwd() if arguments.is_module else Path(target).resolve().parent)
    pyweb.install(arguments.device)
    try:
        if arguments.is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except Exception:  # the program's own, which Python would show in full
        traceback.print_exc()
        return 1
    return 0
