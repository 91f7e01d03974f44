"""Checks what a caller feeds against what the model takes."""

import difflib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pyweb._waiting import IN_BROWSER
from pyweb.errors import InputError
from pyweb.executor.arrays import DeviceArray
from pyweb.frontend.graph import Signature, ValueInfo
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array, DType


def _unknown(role: str, name: object, known: Collection[str]) -> InputError:
    close = difflib.get_close_matches(str(name), known, 1)
    advice = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"the model has no {role} {name!r}. Its {role}s are {list(known)}.{advice}")


class Interface:
    """Checks names and arrays against a model's inputs and outputs."""

    def __init__(self, signature: Signature) -> None:
        self._inputs = {value.name: value for value in (*signature.inputs, *signature.overridable)}
        self._outputs = {value.name: value for value in signature.outputs}
        self._all = tuple(value.name for value in signature.outputs)
        self._optional = {
            x.name: None for x in signature.inputs if x.containers[:1] == ("optional",)
        }
        self._needed = {x.name for x in signature.inputs} - {*self._optional, *signature.optional}

    def input(self, name: str) -> ValueInfo:
        if name not in self._inputs:
            raise _unknown("input", name, self._inputs)
        return self._inputs[name]

    def output(self, name: str) -> ValueInfo:
        if name not in self._outputs:
            raise _unknown("output", name, self._outputs)
        return self._outputs[name]

    def outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        """Returns the outputs that a caller names, or all of them."""
        if names is not None and not isinstance(names, list | tuple):
            kind = type(names).__name__
            raise InputError(f"the output names are a {kind}. Pass a list, or None.")
        return tuple([self.output(name).name for name in names]) if names else self._all

    def feeds(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a caller's feeds as arrays of the model's types, in the order of its inputs."""
        if not isinstance(feeds, Mapping):
            kind = type(feeds).__name__
            raise InputError(f"the inputs are a {kind}. Pass a dict of names to arrays.")
        for name in feeds:
            self.input(name)
        if not self._needed <= feeds.keys():
            missing = [x for name, x in self._inputs.items() if name in self._needed - feeds.keys()]
            listed = "; ".join(f"input {value.name!r} ({value})" for value in missing)
            raise InputError(f"{listed} {'is' if len(missing) == 1 else 'are'} missing.")
        feeds = {**self._optional, **feeds}
        return {name: _checked(x, feeds[name]) for name, x in self._inputs.items() if name in feeds}

    def checked(self, name: str, value: Any) -> Any:
        """Returns one feed as `feeds` does."""
        return _checked(self.input(name), value)

    def to_public(self, name: str, value: Any) -> Any:
        """Returns an output as the caller gets it."""
        if not isinstance(value, np.ndarray):
            return [self.to_public(name, x) for x in value] if isinstance(value, list) else value
        if value.dtype == object and value.size and isinstance(value.flat[0], dict):
            return value.tolist()
        if value.dtype == object and not value.size:
            declared = self._outputs.get(name)
            return [] if declared and declared.containers[:1] == ("seq",) else value
        return value.view(public_dtype(dtypes.of(value.dtype))) if value.dtype.names else value


class _Map(dict[Any, Any]):
    """A map that is fed to a model, with the type of its values, which Python's numbers lack."""

    def __init__(self, entries: Mapping[Any, Any], dtype: DType | None) -> None:
        super().__init__(entries)
        self.dtype = dtype


def _checked(wanted: ValueInfo, given: Any) -> Any:
    """Returns one feed as a run holds it, whether it is a tensor, an optional, a list or a map."""
    if not wanted.containers:
        return _checked_array(wanted, given)
    outermost, inner = wanted.containers[0], replace(wanted, containers=wanted.containers[1:])
    if outermost == "optional":
        return None if given is None else _checked(inner, given)
    if outermost == "seq" and isinstance(given, list | tuple):
        return [_checked(replace(inner, shape=None), item) for item in given]
    if outermost.startswith("map") and isinstance(given, Mapping):
        return np.array(_Map(given, wanted.dtype), object)
    kind = "a list" if outermost == "seq" else "a dict"
    raise InputError(f"input {wanted.name!r} is a {type(given).__name__}, but {wanted} is {kind}.")


@functools.cache
def public_dtype(dtype: DType) -> np.dtype[Any]:
    """Returns the public dtype of a type that NumPy lacks: ml_dtypes', or a uint in a browser."""
    if IN_BROWSER:
        return np.dtype(f"u{dtype.bits // 8}")
    import ml_dtypes

    return cast(np.dtype[Any], np.dtype(getattr(ml_dtypes, dtype.name)))


def own_dtype(dtype: np.dtype[Any]) -> DType:
    """Returns the type that a caller's array stands for."""
    if dtype.kind in "OUT":
        return dtypes.STRING
    found = next((x for x in dtypes.ALL if x.name == dtype.name), None)
    if found is None:
        raise InputError(f"ONNX has no type {dtype.name} that pyweb supports.")
    return found


def as_array(what: str, given: Any) -> Array:
    try:
        return np.asarray(given.detach() if hasattr(given, "requires_grad") else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is not an array: {error}") from None


def _checked_array(wanted: ValueInfo, given: Any) -> Any:
    assert wanted.dtype
    array = given
    if type(given) not in (np.ndarray, DeviceArray):
        array = as_array(f"input {wanted.name!r}", given)
    if array.dtype != wanted.dtype.numpy:
        array = _converted(wanted, array, is_python=isinstance(given, list | tuple | int | float))
    shape = wanted.shape  # as in onnxruntime, a scalar input takes any shape
    if shape and not _fits(array.shape, shape):
        batch = " Add the leading axis with [None]." if _fits((1, *array.shape), shape) else ""
        raise InputError(_mismatch(wanted, array) + batch)
    return array


def _mismatch(wanted: ValueInfo, array: Array | DeviceArray) -> str:
    return f"input {wanted.name!r} is {dtypes.describe(array)}, but the model takes {wanted}."


def _converted(wanted: ValueInfo, array: Array | DeviceArray, *, is_python: bool) -> Array:
    """Converts an array within its kind, if no value is lost. Python's numbers have no kind."""
    assert wanted.dtype
    dtype, problem = wanted.dtype.numpy, _mismatch(wanted, array)
    if isinstance(array, DeviceArray):
        raise InputError(problem)
    if wanted.dtype.is_foreign:
        if array.dtype != public_dtype(wanted.dtype):
            raise InputError(f"{problem} Convert it to {public_dtype(wanted.dtype)}.")
        return array.view(dtype)
    if wanted.dtype is dtypes.STRING:
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        if array.dtype.kind not in "UT":
            raise InputError(f"{problem} Convert it with .astype(str).")
        return array.astype(object)
    cure = f"Convert it with .astype(np.{dtype.name})"
    kinds = {array.dtype.kind, dtype.kind}
    if not (len(kinds) == 1 or kinds == {"i", "u"} or (is_python and kinds <= set("biuf"))):
        raise InputError(f"{problem} {cure}.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind == "f" and (is_python or dtype.itemsize >= 4):  # rounding is intended
        lossless = np.array_equal(np.isinf(converted), np.isinf(array))
    else:
        lossless = np.array_equal(converted, array, equal_nan=dtype.kind == "f")
    if not lossless:
        raise InputError(f"{problem} Some of its values would change. {cure} if that is meant.")
    return converted


def _fits(shape: tuple[int, ...], wanted: Sequence[int | str | None]) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(type(axis) is not int or n == axis for n, axis in zip(shape, wanted, strict=True))
