"""Loads test cases: ONNX's own, and folders in the layout of its test data."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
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
_UNREADABLE = (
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


def folder_cases(root: Path) -> list[Case]:
    """Returns a case for each folder under `root` that has test_data_set_* folders."""
    folders = sorted({path.parent for path in root.rglob("test_data_set_*")})
    if not folders:
        raise pyweb.InputError(f"there is no test_data_set_* folder under {str(root)!r}.")
    cases = []
    for folder in folders:
        name = folder.relative_to(root.parent).as_posix()
        try:
            cases.append(_read_case(name, folder))
        except _UNREADABLE as error:
            cases.append(Case(name, onnx.ModelProto(), [], problem=f"it cannot be read: {error}"))
    return cases


def case_files(root: Path) -> Iterator[Path]:
    """Yields the files that `folder_cases` has read."""
    for folder in {path.parent for path in root.rglob("test_data_set_*")}:
        for model in folder.glob("[!.]*.onnx"):
            yield model
            with suppress(*_UNREADABLE):  # the case reports that
                yield from external_files(model)
        yield from (folder / "data.json", *folder.glob("test_data_set_*/*.pb"))


def _read_case(name: str, folder: Path) -> Case:
    models = [path for path in folder.glob("*.onnx") if not path.name.startswith(".")]
    if len(models) != 1:
        raise ValueError(f"it has {len(models)} .onnx files")
    model = onnx.load(models[0])
    runs, data_sets = [], sorted(folder.glob("test_data_set_*"))
    for data_set in data_sets:
        feeds = _read_values(data_set, "input", _fed_inputs(model))
        outputs = _read_values(data_set, "output", model.graph.output)
        runs.append((feeds, list(outputs.values())))
    path = folder / "data.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    rtol, atol = float(settings.get("rtol", Case.rtol)), float(settings.get("atol", Case.atol))
    return Case(name, model, runs, rtol=rtol, atol=atol, data_sets=[x.name for x in data_sets])


def _read_values(
    folder: Path, role: str, declared: Sequence[onnx.ValueInfoProto]
) -> dict[str, Any]:
    """Reads a data set's input or output files, and returns their values by name.

    A file is matched by the name stored in it if the model declares that, and otherwise by its
    number.
    """
    paths = sorted(folder.glob(f"{role}_*.pb"), key=lambda x: int(re.sub(r"\D", "", x.stem)))
    if len(paths) != len(declared):
        raise ValueError(f"{folder.name} has {len(paths)} {role}s, and the model {len(declared)}")
    values = dict.fromkeys(value.name for value in declared)
    for path, value in zip(paths, declared, strict=True):
        default = onnx.TensorProto, numpy_helper.to_array
        kind, convert = _CONTAINER_READERS.get(value.type.WhichOneof("value") or "", default)
        proto = kind.FromString(path.read_bytes())
        values[proto.name if proto.name in values else value.name] = convert(proto)
    return values
