"""Reads, generates and saves the arrays that the commands feed to a model and get back."""

import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx

import pyweb

from .targets import drafting_target

Arrays = dict[str, Any]

_POSITIONAL = re.compile(r"arr_\d+")  # what np.savez calls an array that is given no name
_MOST_ELEMENTS = 2**31 - 1


def read_feeds(sources: Sequence[str], inputs: Sequence[pyweb.NodeArg]) -> Arrays:
    """Reads each `[NAME=]FILE`, and returns the arrays by the names of the model's inputs.

    An array goes to NAME, else to the name stored with it, else to the input named like its file,
    else to the first input that is still free. The items of a sequence "s" are "s.0", "s.1" ...
    """
    declared = {value.name: value for value in inputs}
    named: Arrays = {}
    unnamed = []
    for source in sources:
        given_name, path = split_name(source, list(declared))
        arrays = _read_arrays(path)
        if given_name is not None and len(arrays) != 1:
            raise pyweb.InputError(
                f"{str(path)!r} holds {len(arrays)} arrays. Leave out {given_name}=."
            )
        is_named = path.stem in declared or _sequence_of(path.stem, declared)
        file_name = path.stem if is_named and len(arrays) == 1 else None
        for stored_name, array in arrays.items():
            is_positional = _POSITIONAL.fullmatch(stored_name) and stored_name not in declared
            name = given_name or ("" if is_positional else stored_name) or file_name
            if name is None:
                unnamed.append(array)
            elif name in named:
                raise pyweb.InputError(f"input {name!r} is given twice.")
            else:
                named[name] = array
    named = _with_sequences(named, declared)
    free = [name for name in declared if name not in named]
    if len(unnamed) > len(free):
        raise pyweb.InputError(f"there are more arrays than the model's inputs, {list(declared)}.")
    named |= dict(zip(free, unnamed, strict=False))
    return {name: _typed(x, declared[name]) if name in declared else x for name, x in named.items()}


def _sequence_of(name: str, declared: Mapping[str, pyweb.NodeArg]) -> str | None:
    """Returns the input of which this names an item, if it does."""
    sequence, _, index = name.rpartition(".")
    is_item = name not in declared and sequence in declared and index.isdecimal()
    return sequence if is_item and "seq(" in declared[sequence].type else None


def _with_sequences(named: Arrays, declared: Mapping[str, pyweb.NodeArg]) -> Arrays:
    """Returns arrays by name, with the items of each sequence gathered in a list."""
    counts = Counter(filter(None, (_sequence_of(name, declared) for name in named)))
    gathered = dict(named)
    for sequence, count in counts.items():
        if sequence in named:
            raise pyweb.InputError(f"input {sequence!r} is given twice.")
        items = [f"{sequence}.{index}" for index in range(count)]
        if missing := [name for name in items if name not in named]:
            raise pyweb.InputError(f"the item {missing[0]!r} is missing.")
        gathered[sequence] = list(map(gathered.pop, items))
    return gathered


def split_name(source: str, inputs: Sequence[str]) -> tuple[str | None, Path]:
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
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".pb":
                tensor = onnx.TensorProto.FromString(file.read())
                return {tensor.name: onnx.numpy_helper.to_array(tensor, str(path.parent))}
            return _numpy_arrays(file if file.seekable() else io.BytesIO(file.read()))
        except Exception as error:  # the parsers' and decompressors' errors share no narrower base
            reason = str(error).split(". ")[0].rstrip(".") or type(error).__name__
            raise pyweb.InputError(
                f"{str(path)!r} is no .npy, .npz or .pb array: {reason}."
            ) from None


def _numpy_arrays(file: BinaryIO) -> Arrays:
    loaded = np.load(file)
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    with loaded:
        arrays = dict(loaded)
    for name, member in arrays.items():
        if not isinstance(member, np.ndarray):
            raise ValueError(f"its member {name!r} is something else")
    return arrays


def _dtype_of(value: pyweb.NodeArg) -> np.dtype[Any]:
    element = value.type.removeprefix("tensor(").removesuffix(")").upper()
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element))


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Returns whether a type is one that NumPy lacks and its files cannot name, as bfloat16 is."""
    return dtype.type.__module__.startswith("ml_dtypes")


def _typed(array: Any, value: pyweb.NodeArg) -> Any:
    """Returns an array in its input's type, if NumPy lacks that type and the file has its bytes."""
    if not value.type.startswith("tensor") or array.dtype.type is not np.void:
        return array
    dtype = _dtype_of(value)
    is_alike = array.itemsize == dtype.itemsize and array.dtype.names in (None, (dtype.name,))
    if not (is_alike and _is_foreign(dtype)):
        held = ", ".join(array.dtype.names or [f"{array.itemsize}-byte"])
        raise pyweb.InputError(
            f"input {value.name!r} is {value.type}, but its file holds {held} values."
        )
    return array.view(dtype)


def _check_that_it_can_be_generated(value: pyweb.NodeArg) -> None:
    name, problem = value.name, f"input {value.name!r} is {value.type}"
    if "map(" in value.type:
        raise pyweb.InputError(f"{problem}, which only Python can feed.")
    if "seq(" in value.type:
        raise pyweb.InputError(f"{problem}. Give its items with -i {name}.0=FILE -i {name}.1=FILE.")
    if not value.type.startswith("tensor"):
        raise pyweb.InputError(f"{problem}. Give the inputs with -i.")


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
        _check_that_it_can_be_generated(value)
        shape = [size_of(axis, index) for index, axis in enumerate(value.shape)]
        problem = f"input {value.name!r} would be {shape}, which is too large"
        if max([math.prod(shape), *shape]) > _MOST_ELEMENTS:
            raise pyweb.InputError(f"{problem}: a tensor has at most {_MOST_ELEMENTS:,} elements.")
        dtype = _dtype_of(value)
        try:
            if dtype.kind == "f":
                feeds[value.name] = random.standard_normal(shape).astype(dtype)
            else:
                feeds[value.name] = np.full(shape, "1" if dtype.hasobject else 1, dtype)
        except MemoryError:
            raise pyweb.InputError(f"{problem} for this machine's memory.") from None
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
    with drafting_target(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array))


def _storable(array: Any) -> Any:
    """Returns an array that NumPy can load. A type that it lacks becomes a field of that name."""
    if _is_foreign(array.dtype):
        return array.view([(array.dtype.name, f"V{array.itemsize}")])
    return array.astype(str) if array.dtype == object else array
