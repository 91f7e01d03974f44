"""Reads, generates and saves the arrays that the commands feed to a model and get back."""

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
    """Reads each `[NAME=]FILE`, and returns the arrays by the names of the model's inputs.

    An array goes to NAME, else to the name stored with it, else to the input named like its file,
    else to the first input that is still free.
    """
    named: Arrays = {}
    unnamed = []
    for source in sources:
        given_name, path = _split_name(source, inputs)
        arrays = _read_arrays(path)
        if given_name is not None and len(arrays) != 1:
            raise pyweb.InputError(
                f"{str(path)!r} holds {len(arrays)} arrays. Leave out {given_name}=."
            )
        for stored_name, array in arrays.items():
            name = given_name or stored_name or (path.stem if path.stem in inputs else None)
            if name is None:
                unnamed.append(array)
            elif name in named:
                raise pyweb.InputError(f"input {name!r} is given twice.")
            else:
                named[name] = array
    free = [name for name in inputs if name not in named]
    if len(unnamed) > len(free):
        raise pyweb.InputError(f"there are more arrays than the model's inputs, {list(inputs)}.")
    return named | dict(zip(free, unnamed, strict=False))


def _split_name(source: str, inputs: Sequence[str]) -> tuple[str | None, Path]:
    """Splits `[NAME=]FILE`. Both an input's name and a file's may contain "="."""
    for name in inputs:
        if source.startswith(f"{name}="):
            return name, Path(source.removeprefix(f"{name}="))
    if "=" in source and not Path(source).exists():
        name, _, file = source.partition("=")
        return name, Path(file)
    return None, Path(source)


def _read_arrays(path: Path) -> Arrays:
    """Returns a file's arrays by their stored names. An array that has none is under "" instead."""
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
    """Returns seeded noise for float inputs, and ones, which suit masks and indices, for others.

    `sizes` sets dynamic axes by name. Any other is 1 if it is the first axis, and otherwise 128.
    """
    axes = sorted({axis for value in inputs for axis in value.shape if isinstance(axis, str)})
    for name in sizes:
        if name not in axes:
            raise pyweb.InputError(f"the model has no dynamic axis {name!r}. It has {axes}.")
    named_sizes = dict(sizes)

    def size_of(axis: int | str | None, index: int) -> int:
        if isinstance(axis, int):
            return axis
        default = 1 if index == 0 else 128
        return default if axis is None else named_sizes.setdefault(axis, default)

    random = np.random.default_rng(0)
    feeds: Arrays = {}
    for value in inputs:
        if not value.type.startswith("tensor"):
            raise pyweb.InputError(
                f"input {value.name!r} is {value.type}, which only Python can feed."
            )
        shape = [size_of(axis, index) for index, axis in enumerate(value.shape)]
        element = value.type.removeprefix("tensor(").removesuffix(")").upper()
        dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element))
        if dtype.kind == "f":
            feeds[value.name] = random.standard_normal(shape).astype(dtype)
        else:
            feeds[value.name] = np.full(shape, "1" if dtype.hasobject else 1, dtype)
    return feeds


def flattened(values: Mapping[str, Any]) -> Arrays:
    """Returns outputs as plain arrays, leaving out any optional that has no value.

    A sequence "y" becomes "y.0", "y.1" and so on. A list of maps becomes one array for each key.
    """
    arrays: Arrays = {}
    for name, value in values.items():
        if value is None:
            continue
        if not isinstance(value, list):
            arrays[name] = np.asarray(value)
        elif value and isinstance(value[0], dict):
            for key in value[0]:
                arrays[f"{name}.{key}"] = np.array([row[key] for row in value], np.float32)
        else:
            arrays |= flattened({f"{name}.{index}": item for index, item in enumerate(value)})
    return arrays


def write_npz(path: Path, arrays: Arrays) -> None:
    """Writes an .npz file, without ever leaving half of one.

    `np.savez` will not do: it takes an array called "file" for its own argument.
    """
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with zipfile.ZipFile(Path(folder, "new"), "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(str) if array.dtype == object else array)
        Path(folder, "new").replace(path)
