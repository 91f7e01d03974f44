"""Write a smaller copy of a model, and report its size, speed and error.

float16 halves it. int8 and int4 are block weights (MatMulNBits). qdq is static int8, and needs
calibration data.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from tqdm import tqdm

import pyweb
from pyweb._files import replace_file
from pyweb.api.inspection import Inspector

from ..arrays import flattened, read_feeds
from ..bench.measure import stopwatch, time_in_turn
from ..options import (
    add_device_argument,
    add_session_arguments,
    feeds_for,
    files_read,
    open_session,
)
from ..protos import loaded, with_outputs
from ..targets import check_target, drafting_target, looks_like_a_model
from ..text import SOFTWARE_NOTICE, printable, table

_LARGEST_FILE = 2**31 - 2**24  # in bytes: what Protocol Buffers can write, less a margin
_MARK = "pyweb.quantized_to"  # the key in the metadata of a model that this command wrote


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
    original = open_session(arguments)
    for path in (target, _external_data_path(target)):
        check_target(
            path, [*files_read(original, arguments), *arguments.calibration], is_model=True
        )
    _check_no_other_model(target)
    arguments.input = arguments.input or arguments.calibration[:1]
    feeds = feeds_for(original, arguments)
    size_before = Inspector(original).model_size()
    model = _quantize(original, arguments)
    size_after = _save(model, target)
    print(printable(f"Wrote {target}.") + "\n")

    written = target if target.is_file() else model.SerializeToString()  # a pipe cannot be reread
    del model
    sessions = {"before": original, "after": open_session(arguments, written)}
    _print_report(sessions, feeds, sizes={"before": size_before, "after": size_after})
    if not arguments.input:
        print("\nThe inputs were generated. Pass real ones with -i to judge the error.")


def _check_no_other_model(target: Path) -> None:
    """Raises if saving would replace a model, or weights, that this command did not write."""
    try:
        earlier = onnx.ModelProto.FromString(target.read_bytes() if target.is_file() else b"")
    except DecodeError:
        earlier = onnx.ModelProto()
    if any(entry.key == _MARK for entry in earlier.metadata_props):
        return
    weights = _external_data_path(target)
    is_weights = target.suffix.lower() != ".onnx" and looks_like_a_model(target)
    if earlier.HasField("graph") or is_weights or looks_like_a_model(weights):
        raise pyweb.InputError(
            f"saving to {str(target)!r} would overwrite another model or its weights."
            " Choose another name with -o, or delete them first."
        )


def _quantize(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> onnx.ModelProto:
    from .convert import convert, with_per_channel_opset  # onnx-ir is slow to import

    model = loaded(session)
    if arguments.to == "qdq":
        model = with_per_channel_opset(model)

    def observe(names: Sequence[str]) -> Iterator[list[Any]]:
        observed = with_outputs(model, names)
        with pyweb.InferenceSession(observed, device=session.device or "cpu") as observer:
            for file in tqdm(arguments.calibration, "calibrating", leave=False, disable=None):
                yield observer.run(None, read_feeds([file], session.get_inputs()))

    converted = convert(model, arguments.to, block_size=arguments.block, observe=observe)
    metadata = {entry.key: entry.value for entry in converted.metadata_props}
    onnx.helper.set_model_props(converted, metadata | {_MARK: arguments.to})
    return converted


def _external_data_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.data")


def _save(model: onnx.ModelProto, target: Path) -> int:
    """Writes the model, with a file of weights beside it if need be, and returns their size."""
    is_large = sum(len(x.raw_data) for x in model.graph.initializer) > _LARGEST_FILE
    if is_large and target.exists() and not target.is_file():
        raise pyweb.InputError(f"the model needs two files, so it cannot go to {str(target)!r}.")
    weights = _external_data_path(target)
    with drafting_target(target) as draft:
        onnx.save(
            model, draft, format="protobuf", save_as_external_data=is_large, location=weights.name
        )
        size = _total_size(list(draft.parent.iterdir()))
        if is_large:
            replace_file(weights, draft.with_name(weights.name))
    return size


def _total_size(paths: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _print_report(
    sessions: dict[str, pyweb.InferenceSession], feeds: dict[str, Any], sizes: dict[str, int]
) -> None:
    """Prints the size and time of the sessions "before" and "after", and each output's error."""
    device = sessions["before"].device
    old = _named_outputs(sessions["before"], feeds)
    new = _named_outputs(sessions["after"], feeds)
    runs = {label: stopwatch(session.run, None, feeds) for label, session in sessions.items()}
    times = time_in_turn(runs, repeats=3)
    rows = [(label, f"{sizes[label] / 1e6:.2f}", times[label]) for label in sessions]
    where = device.name if device else "the CPU"
    print(table(rows, ["", "MB", printable(f"ms on {where}")]) + "\n")
    errors = [(name, *_error_and_cosine(array, new.get(name))) for name, array in old.items()]
    print(table(errors, ["output", "largest error", "cosine"]))
    if device and device.is_software:
        print(f"\n{SOFTWARE_NOTICE}")


def _named_outputs(session: pyweb.InferenceSession, feeds: dict[str, Any]) -> dict[str, Any]:
    names = [value.name for value in session.get_outputs()]
    return flattened(dict(zip(names, session.run(None, feeds), strict=True)))


def _error_and_cosine(old: Any, new: Any) -> tuple[str, str]:
    """Returns the two cells of the report that say how far an output has moved."""
    if new is None or old.shape != new.shape:
        return "its shape differs", ""
    if old.dtype.kind != "f":
        return f"{np.count_nonzero(old != new)} of {old.size} differ", ""
    old, new = old.astype(np.float64).ravel(), new.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        error = abs(new - old).max(initial=0) / (abs(old).max(initial=0) or 1)
        cosine = old @ new / np.linalg.norm(old) / np.linalg.norm(new)
    return f"{error:.2g} of its largest value", f"{cosine:.5f}"
