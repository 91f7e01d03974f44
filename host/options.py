"""The arguments that every command on a model shares."""

import argparse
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
    add("--adapter", metavar="TEXT", help="use the adapter whose name contains this text")
    add("--variants", default="", metavar="LIST", help="hardware, software, or as in matmul=gemv")


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "webgpu", "cpu"], default="auto")


def session_options(arguments: argparse.Namespace) -> pyweb.SessionOptions:
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", arguments.variants)
    return options


def open_session(arguments: argparse.Namespace) -> pyweb.InferenceSession:
    named = arguments.adapter and arguments.device != "cpu"
    device = pyweb.Device(arguments.adapter) if named else arguments.device
    return pyweb.InferenceSession(arguments.model, session_options(arguments), device=device)


def feeds_for(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.input:
        return read_feeds(arguments.input, [value.name for value in session.get_inputs()])
    return generated_feeds(session.get_inputs(), dict(arguments.dim))
