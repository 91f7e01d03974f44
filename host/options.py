"""Declares the flags that the commands share, and makes sessions and feeds from them."""

import argparse
from pathlib import Path
from typing import Any

import pyweb
from pyweb.api.inspection import Inspector

from .arrays import generated_feeds, read_feeds, split_name


def positive(text: str) -> int:
    """Parses a positive integer. argparse shows this function's name in its error."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def axis_size(text: str) -> tuple[str, int]:
    """Parses NAME=SIZE."""
    name, _, size = text.rpartition("=")
    return name, positive(size)


def add_session_arguments(parser: argparse.ArgumentParser, **model_options: Any) -> None:
    """Adds the model, its inputs and the kernel flags. `model_options` go to the model argument."""
    add = parser.add_argument
    add("model", help="a file, a folder, a URL or hf:owner/repository[/file]", **model_options)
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
    """Adds the flags that choose the adapter, and the kernels that run on it."""
    add = parser.add_argument
    add("--adapter", metavar="TEXT", help="use the adapter whose name contains this text")
    add("--variants", default="", metavar="LIST", help="hardware, software, or as in matmul=gemv")
    add("--tuning", metavar="FILE", help="a file that pyweb tune wrote")
    add_precision_arguments(parser)


def add_precision_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--float32-activations",
        action=argparse.BooleanOptionalAction,
        help="compute a float16 model in float32 between its nodes (the default), or store float16",
    )
    add("--fast-float16", action="store_true", help="multiply and add in float16 within products")
    add(
        "--quantize",
        choices=["4", "8"],
        metavar="BITS",
        help="round the float matrices of safetensors or a GGUF to 4 or 8 bits while loading",
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "webgpu", "cpu"], default="auto")


def session_options(arguments: argparse.Namespace) -> pyweb.SessionOptions:
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", arguments.variants)
    if (widens := arguments.float32_activations) is not None:
        options.add_session_config_entry("pyweb.float32_activations", str(int(widens)))
    if arguments.fast_float16:
        options.add_session_config_entry("pyweb.fast_float16", "1")
    if arguments.quantize:
        options.add_session_config_entry("pyweb.quantize", arguments.quantize)
    if arguments.tuning:
        options.add_session_config_entry("pyweb.tuning_file", arguments.tuning)
    return options


def device_of(arguments: argparse.Namespace) -> Any:
    """Returns the device that the flags ask for. A command without --device uses the GPU."""
    device = getattr(arguments, "device", "webgpu")
    return pyweb.Device(arguments.adapter) if arguments.adapter and device != "cpu" else device


def open_session(
    arguments: argparse.Namespace,
    model: str | Path | bytes | None = None,
    options: pyweb.SessionOptions | None = None,
) -> pyweb.InferenceSession:
    """Opens the model as the flags say."""
    options = options or session_options(arguments)
    return pyweb.InferenceSession(model or arguments.model, options, device=device_of(arguments))


def files_read(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> list[Path]:
    """Returns the files of the model, its weights and the inputs, which no output may replace."""
    inputs = [value.name for value in session.get_inputs()]
    fed = [split_name(source, inputs)[1] for source in arguments.input]
    return [*Inspector(session).model_files(), *fed]


def feeds_for(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the inputs given with -i, or generated ones if there are none."""
    if arguments.input:
        return read_feeds(arguments.input, session.get_inputs())
    return generated_feeds(session.get_inputs(), dict(arguments.dim))
