"""Arrays to and from files."""

import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import pyweb

Arrays = dict[str, Any]


def read_feeds(sources: Sequence[str], inputs: Sequence[str]) -> Arrays:
    """An array is named by NAME=, by what its file calls it, or else by its place in the order."""
    named: Arrays = {}
    unnamed = []
    for source in sources:
        given = next((name for name in inputs if source.startswith(f"{name}=")), None)
        if given is None and "=" in source and not Path(source).exists():
            given = source.partition("=")[0]
        path = Path(source if given is None else source[len(given) + 1 :])
        arrays = _read(path)
        if given is not None and len(arrays) != 1:
            raise pyweb.InputError(f"{str(path)!r} holds {len(arrays)} arrays. Leave out {given}=.")
        for own, array in arrays.items():
            name = given or own or (path.stem if path.stem in inputs else None)
            if name is None:
                unnamed.append(array)
            elif named.setdefault(name, array) is not array:
                raise pyweb.InputError(f"input {name!r} is given twice.")
    free = [name for name in inputs if name not in named]
    if len(unnamed) > len(free):
        raise pyweb.InputError(f"there are more arrays than the model's inputs, {list(inputs)}.")
    return named | dict(zip(free, unnamed, strict=False))


def _read(path: Path) -> Arrays:
    try:
        if path.suffix.lower() == ".pb":
            tensor = onnx.load_tensor(path)
            return {tensor.name: onnx.numpy_helper.to_array(tensor, str(path.parent))}
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return dict(loaded)
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        reason = str(error).split(". ")[0]
        raise pyweb.InputError(f"{str(path)!r} is no .npy, .npz or .pb array: {reason}.") from None


def generated_feeds(inputs: Sequence[pyweb.NodeArg], sizes: Mapping[str, int]) -> Arrays:
    """Seeded noise for floats. Other types are all ones, which suits both masks and indices."""
    axes = sorted({axis for value in inputs for axis in value.shape if isinstance(axis, str)})
    for name in sizes:
        if name not in axes:
            raise pyweb.InputError(f"the model has no dynamic axis {name!r}. It has {axes}.")
    chosen: dict[str | None, int] = dict(sizes.items())
    for value in inputs:
        for place, axis in enumerate(value.shape):
            if isinstance(axis, str):
                chosen.setdefault(axis, 128 if place else 1)
    random = np.random.default_rng(0)
    feeds = {}
    for value in inputs:
        if not value.type.startswith("tensor"):
            raise pyweb.InputError(
                f"input {value.name!r} is {value.type}, which only Python can feed."
            )
        shape = [
            axis if isinstance(axis, int) else chosen.get(axis, 128 if place else 1)
            for place, axis in enumerate(value.shape)
        ]
        code = onnx.TensorProto.DataType.Value(value.type[len("tensor(") : -1].upper())
        dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
        fill = random.standard_normal(shape) if dtype.kind == "f" else "1" if dtype.hasobject else 1
        feeds[value.name] = np.full(shape, fill, dtype)
    return feeds


def flattened(values: Mapping[str, Any]) -> Arrays:
    """A sequence as "y.0", "y.1" and so on, and a list of maps as a column for each key."""
    arrays: Arrays = {}
    for name, value in values.items():
        if not isinstance(value, list):
            arrays |= {} if value is None else {name: np.asarray(value)}
        elif value and isinstance(value[0], dict):
            arrays |= {
                f"{name}.{key}": np.array([row[key] for row in value], np.float32)
                for key in value[0]
            }
        else:
            arrays |= flattened({f"{name}.{place}": item for place, item in enumerate(value)})
    return arrays


def write_npz(path: Path, arrays: Arrays) -> None:
    """Whole or not at all. `np.savez` would take an output called "file" for its own argument."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with zipfile.ZipFile(Path(folder, "new"), "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(str) if array.dtype == object else array)
        Path(folder, "new").replace(path)
