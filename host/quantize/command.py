"""Write a smaller copy of a model, and report its size, speed and error.

float16 halves it. int8 and int4 are block weights (MatMulNBits). qdq is static int8, and needs
calibration data.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tqdm import tqdm

import pyweb
from pyweb.diagnostics.sources import local_files

from ..arrays import flattened, read_feeds
from ..bench.measure import stopwatch, time_in_turn
from ..options import (
    add_device_argument,
    add_session_arguments,
    check_target,
    feeds_for,
    open_session,
)
from ..protos import loaded, with_outputs
from ..text import SOFTWARE_NOTICE, printable, table
from .blocks import to_blocks
from .editor import Editor, opset_of
from .half import to_float16
from .qdq import to_qdq

_PER_CHANNEL = 13  # the opset from which DequantizeLinear has an axis
_LARGEST_FILE = 2**31 - 2**24  # that Protocol Buffers can write


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    add_device_argument(parser)
    add = parser.add_argument
    add("--to", choices=["float16", "int8", "int4", "qdq"], default="int8", help="default: int8")
    add("-o", "--output", type=Path, metavar="FILE", help="default: the model's name and the type")
    add("--block", type=int, choices=[16, 32, 64, 128, 256], default=32, help="default: 32")
    add("--calibration", nargs="+", default=[], metavar="FILE", help="each is one set of inputs")


def execute(arguments: argparse.Namespace) -> None:
    if (arguments.to == "qdq") != bool(arguments.calibration):
        raise pyweb.InputError("--to qdq needs --calibration, and nothing else takes it.")
    target = arguments.output or Path(f"{Path(arguments.model).stem}.{arguments.to}.onnx")
    before = open_session(arguments)
    sources, data = local_files(before), f"{target.name}.data"
    for path in (target, target.with_name(data)):
        check_target(path, [*sources, *arguments.input, *arguments.calibration])
    arguments.input = arguments.input or arguments.calibration[:1]
    feeds = feeds_for(before, arguments)
    model = _quantized(before, arguments)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        large = sum(len(x.raw_data) for x in model.graph.initializer) > _LARGEST_FILE
        new = Path(folder, target.name)
        onnx.save(model, new, "protobuf", save_as_external_data=large, location=data)
        written = list(Path(folder).iterdir())
        sizes = [sum(path.stat().st_size for path in paths) for paths in (sources, written)]
        for path in written:
            path.replace(target.with_name(path.name))
    print(printable(f"Wrote {target}.") + "\n")
    _report(before, open_session(arguments, target), feeds, sizes)
    if not arguments.input:
        print("\nThe inputs were generated. Pass real ones with -i to judge the error.")


def _quantized(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> onnx.ModelProto:
    model = loaded(session)

    def observe(names: Sequence[str]) -> Iterator[list[Any]]:
        inputs = [value.name for value in session.get_inputs()]
        watched = with_outputs(model, names)
        with pyweb.InferenceSession(watched, device=session.device or "cpu") as watching:
            for file in tqdm(arguments.calibration, "calibrating", leave=False, disable=None):
                yield watching.run(None, read_feeds([file], inputs))

    if arguments.to == "qdq" and opset_of(model) < _PER_CHANNEL:
        try:
            model = onnx.version_converter.convert_version(model, _PER_CHANNEL)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise pyweb.ModelError(f"qdq needs opset 13, and converting failed: {error}") from None
    editor = Editor(model)
    if arguments.to == "float16":
        to_float16(editor)
    elif arguments.to == "qdq":
        to_qdq(editor, observe)
    else:
        to_blocks(editor, int(arguments.to[-1]), arguments.block)
    if not editor.changed:
        raise pyweb.InputError(f"the model has no float32 weights that {arguments.to} applies to.")
    editor.finish()
    return model


def _report(
    before: pyweb.InferenceSession,
    after: pyweb.InferenceSession,
    feeds: dict[str, Any],
    sizes: list[int],
) -> None:
    sessions = {"before": before, "after": after}
    names = [value.name for value in before.get_outputs()]
    old, new = (
        flattened(dict(zip(names, x.run(None, feeds), strict=True))) for x in (before, after)
    )
    times = time_in_turn({k: stopwatch(x.run, None, feeds) for k, x in sessions.items()}, 3)
    rows = [(k, f"{size / 1e6:.2f}", times[k]) for k, size in zip(sessions, sizes, strict=True)]
    where = before.device.name if before.device else "the CPU"
    print(table(rows, ["", "MB", printable(f"ms on {where}")]) + "\n")
    errors = [(name, *_errors(x, new.get(name))) for name, x in old.items()]
    print(table(errors, ["output", "largest error", "cosine"]))
    if before.device and before.device.is_software:
        print(f"\n{SOFTWARE_NOTICE}")


def _errors(old: Any, new: Any) -> tuple[str, str]:
    if new is None or old.shape != new.shape:
        return "its shape differs", ""
    if old.dtype.kind != "f":
        return f"{np.count_nonzero(old != new)} of {old.size} differ", ""
    old, new = (x.astype(np.float64).ravel() for x in (old, new))
    with np.errstate(all="ignore"):
        share = abs(new - old).max(initial=0) / (abs(old).max(initial=0) or 1)
        cosine = old @ new / np.linalg.norm(old) / np.linalg.norm(new)
    return f"{share:.2g} of its largest value", f"{cosine:.5f}"
