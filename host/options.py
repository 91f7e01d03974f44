"""The arguments that every command on a model shares."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyweb

from .arrays import generated_feeds, read_feeds


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def axis_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, positive(size)


def add_session_arguments(parser: argparse.ArgumentParser, **model: Any) -> None:
    add = parser.add_argument
    add("model", help="a path, a URL or hf:owner/repository/file", **model)
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz or ONNX .pb file; repeatable. Without any, inputs are generated",
    )
    add(
        "--dim",
        action="append",
        default=[],
        type=axis_size,
        metavar="NAME=SIZE",
        help="the size of a dynamic axis in generated inputs (default: 1 if leading, else 128)",
    )
    add_kernel_arguments(parser)


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--adapter", metavar="TEXT", help="use the adapter whose name contains this text")
    add("--variants", default="", metavar="LIST", help="hardware, software, or as in matmul=gemv")
    add("--tuning", metavar="FILE", help="a file that pyweb tune wrote")
    add("--float32-activations", action="store_true", help="compute a float16 model in float32")


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "webgpu", "cpu"], default="auto")


def session_options(arguments: argparse.Namespace) -> pyweb.SessionOptions:
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", arguments.variants)
    if arguments.float32_activations:
        options.add_session_config_entry("pyweb.float32_activations", "1")
    if arguments.tuning:
        options.add_session_config_entry("pyweb.tuning_file", arguments.tuning)
    return options


def open_session(
    arguments: argparse.Namespace,
    model: str | Path | None = None,
    options: pyweb.SessionOptions | None = None,
) -> pyweb.InferenceSession:
    """A command without --device needs the GPU."""
    device: Any = vars(arguments).get("device", "webgpu")
    device = pyweb.Device(arguments.adapter) if arguments.adapter and device != "cpu" else device
    options = options or session_options(arguments)
    return pyweb.InferenceSession(model or arguments.model, options, device=device)


def check_target(target: Path, sources: Sequence[str | Path]) -> None:
    """A source may also be an input as NAME=FILE."""
    if not target.parent.is_dir():
        raise pyweb.InputError(f"there is no folder {str(target.parent)!r} to save in.")
    paths = [Path(x) for source in map(str, sources) for x in (source, source.partition("=")[2])]
    if target.exists() and any(os.path.exists(x) and target.samefile(x) for x in paths):
        raise pyweb.InputError(f"saving to {str(target)!r} would overwrite the model or an input.")


def feeds_for(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.input:
        return read_feeds(arguments.input, [value.name for value in session.get_inputs()])
    return generated_feeds(session.get_inputs(), dict(arguments.dim))
