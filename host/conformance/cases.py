"""Loads test cases: ONNX's own, and folders in the layout of its test data."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

import pyweb

from ..protos import external_files

# By the kind of a declared type: the message in a .pb file, and what converts it.
_CONTAINER_READERS: dict[str, tuple[Any, Any]] = {
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}
_DATA_SET = "test_data_set_"
_UNREADABLE = (
    LookupError,
    DecodeError,
    OSError,
    ValueError,
    TypeError,
    AttributeError,
    onnx.checker.ValidationError,
)


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    runs: Sequence[tuple[dict[str, Any], Sequence[Any]]]  # feeds, and the outputs expected
    rtol: float = 1e-3
    atol: float = 1e-7
    variants: str = ""
    data_sets: Sequence[str] = ()  # the names of the runs, if they are folders
    is_onnxs: bool = False  # only ONNX's own cases can be known exceptions
    problem: str = ""  # why it cannot be read

    def data_set(self, run: int) -> str:
        return self.data_sets[run] if self.data_sets else f"data set {run}"

    @property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.model.graph.node}


def _fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initialized]


def _to_numpy(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def node_cases() -> list[Case]:
    """Returns the cases for single operators that the installed onnx package generates."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        tests = load_model_tests(kind="node")
    cases = []
    for test in sorted(tests, key=lambda test: test.name):
        assert test.model and test.data_sets
        names = [value.name for value in _fed_inputs(test.model)]
        runs = [
            (dict(zip(names, map(_to_numpy, inputs), strict=False)), list(map(_to_numpy, outputs)))
            for inputs, outputs in test.data_sets
        ]
        cases.append(
            Case(test.name, test.model, runs, rtol=test.rtol, atol=test.atol, is_onnxs=True)
        )
    return cases


class _Unreadable(Exception):
    """Says which of a case's files is at fault, and how."""


@contextmanager
def _reading(path: Path, folder: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        name, reason = path.relative_to(folder).as_posix(), str(error).rstrip(".")
        raise _Unreadable(f"{name} cannot be read: {reason}.") from None


def _case_folders(root: Path) -> list[Path]:
    """Returns the folders that have a model or test data, and those that cannot be listed."""
    found: list[Path] = []
    seen = set()
    walk = os.walk(root, onerror=lambda error: found.append(Path(error.filename)), followlinks=True)
    for folder, below, files in walk:
        seen.add(os.path.realpath(folder))
        if any(map(_is_model, files)) or any(x.startswith(_DATA_SET) for x in below):
            found.append(Path(folder))
        below[:] = sorted(
            x
            for x in below
            if not x.startswith(".") and os.path.realpath(Path(folder, x)) not in seen
        )
    return sorted(found)


def _is_model(name: str) -> bool:
    return name.lower().endswith(".onnx") and not name.startswith(".")


def folder_cases(root: Path) -> list[Case]:
    """Returns a case for each folder under `root` that has a model or test data.

    One that cannot be read has a `problem`, so that it fails and is not passed over.
    """
    folders = _case_folders(root) if root.is_dir() else []
    if not folders:
        raise pyweb.InputError(f"there is no model or test_data_set_* folder under {str(root)!r}.")
    cases = []
    for folder in folders:
        name = folder.relative_to(root.parent).as_posix()
        try:
            cases.append(_read_case(name, folder))
        except (_Unreadable, OSError) as error:
            cases.append(Case(name, onnx.ModelProto(), [], problem=str(error)))
    return cases


def case_files(root: Path) -> Iterator[Path]:
    """Yields the files that `folder_cases` has read."""
    for folder in _case_folders(root):
        for model in (x for x in folder.glob("*") if _is_model(x.name)):
            yield model
            with suppress(*_UNREADABLE):  # the case reports that
                yield from external_files(model)
        yield from (folder / "data.json", *folder.glob(f"{_DATA_SET}*/*.pb"))


def _read_case(name: str, folder: Path) -> Case:
    entries = sorted(folder.iterdir())
    models = [x for x in entries if _is_model(x.name)]
    if len(models) != 1:
        raise _Unreadable(f"it needs one .onnx file, and has {[x.name for x in models]}.")
    data_sets = [x for x in entries if x.name.startswith(_DATA_SET) and x.is_dir()]
    if not data_sets:
        others = [x.name for x in entries if x not in models][:8]
        beside = f", only {others}" if others else ""
        raise _Unreadable(f"{models[0].name} has no {_DATA_SET}* folder beside it{beside}.")
    with _reading(models[0], folder):
        model = onnx.load(models[0], format="protobuf")
        if not model.graph.output:
            raise ValueError("it has no graph with outputs")
    runs = []
    for data_set in data_sets:
        feeds = _read_values(data_set, "input", _fed_inputs(model))
        outputs = _read_values(data_set, "output", model.graph.output)
        runs.append((feeds, list(outputs.values())))
    with _reading(path := folder / "data.json", folder):
        settings = json.loads(path.read_bytes()) if path.exists() else {}
        rtol, atol = float(settings.get("rtol", Case.rtol)), float(settings.get("atol", Case.atol))
        variants = str(settings.get("variants", ""))
    names = [x.name for x in data_sets]
    return Case(name, model, runs, rtol=rtol, atol=atol, variants=variants, data_sets=names)


def _read_values(
    data_set: Path, role: str, declared: Sequence[onnx.ValueInfoProto]
) -> dict[str, Any]:
    """Reads a data set's input or output files, and returns their values by name.

    A file is matched by the name stored in it if the model declares that, and otherwise by its
    number.
    """
    paths = sorted(data_set.glob(f"{role}_*.pb"), key=lambda x: (len(x.name), x.name))
    if len(paths) != len(declared):
        raise _Unreadable(
            f"{data_set.name} has {len(paths)} {role}_*.pb files, but the model's {role}s are"
            f" {[x.name for x in declared]}."
        )
    values, taken = dict.fromkeys(value.name for value in declared), set()
    for path, value in zip(paths, declared, strict=True):
        default = onnx.TensorProto, numpy_helper.to_array
        kind, convert = _CONTAINER_READERS.get(value.type.WhichOneof("value") or "", default)
        with _reading(path, data_set.parent):
            proto = kind.FromString(path.read_bytes())
            name = proto.name if proto.name in values else value.name
            if name in taken and [x.name for x in declared].count(name) == 1:
                raise ValueError(f"it is a second file for {name!r}")
            taken.add(name)
            values[name] = convert(proto)
    return values
