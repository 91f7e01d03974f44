"""Checks what a caller feeds against what the model takes."""

import difflib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pyweb._waiting import IN_BROWSER
from pyweb.errors import InputError
from pyweb.model.graph import Graph, ValueInfo
from pyweb.tensor import dtypes
from pyweb.tensor.dtypes import Array, DType


def described(array: Array) -> str:
    return f"{(array.dtype.names or [array.dtype.name])[0]} {list(array.shape)}"


def _unknown(role: str, name: object, known: Collection[str]) -> InputError:
    close = difflib.get_close_matches(str(name), known, 1)
    advice = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"the model has no {role} {name!r}. Its {role}s are {list(known)}.{advice}")


def checked_outputs(graph: Graph, names: Sequence[str] | None) -> tuple[str, ...]:
    known = [value.name for value in graph.outputs]
    if names is not None and not isinstance(names, list | tuple):
        raise InputError(f"the output names are a {type(names).__name__}. Pass a list, or None.")
    for name in names or ():
        if name not in known:
            raise _unknown("output", name, known)
    return tuple(names or known)


def checked_feeds(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """As arrays of the model's types, in the order of its inputs."""
    if not isinstance(feeds, Mapping):
        raise InputError(
            f"the inputs are a {type(feeds).__name__}. Pass a dict of names to arrays."
        )
    known = {value.name: value for value in graph.inputs}
    for name in feeds:
        if name not in known:
            raise _unknown("input", name, known)
    feeds = {x.name: None for x in graph.inputs if x.containers[:1] == ("optional",)} | {**feeds}
    missing = [x for name, x in known.items() if name not in feeds and name not in graph.constants]
    if missing:
        listed = "; ".join(f"input {value.name!r} ({value})" for value in missing)
        raise InputError(f"{listed} {'is' if len(missing) == 1 else 'are'} missing.")
    return {name: _checked(value, feeds[name]) for name, value in known.items() if name in feeds}


class _Map(dict[Any, Any]):
    """A fed map. It keeps the type of its values, which Python's numbers do not tell."""

    def __init__(self, entries: Mapping[Any, Any], dtype: DType | None) -> None:
        super().__init__(entries)
        self.dtype = dtype


def _checked(wanted: ValueInfo, given: Any) -> Any:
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
def _public_dtype(dtype: DType) -> np.dtype[Any]:
    """For a type that NumPy lacks: that of ml_dtypes, or in the browser the bits."""
    if IN_BROWSER:
        return np.dtype(f"u{dtype.bits // 8}")
    import ml_dtypes

    return cast(np.dtype[Any], np.dtype(getattr(ml_dtypes, dtype.name)))


def handed_out(value: Any, declared: ValueInfo) -> Any:
    """An output as the caller gets it."""
    if not isinstance(value, np.ndarray):
        return value and [handed_out(item, declared) for item in value]
    if value.dtype == object and value.size and isinstance(value.flat[0], dict):
        return value.tolist()
    if declared.containers[:1] == ("seq",) and value.dtype == object and not value.size:
        return []
    return value.view(_public_dtype(dtypes.of(value.dtype))) if value.dtype.names else value


def _checked_array(wanted: ValueInfo, given: Any) -> Array:
    assert wanted.dtype
    dtype = wanted.dtype.numpy
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {wanted.name!r} is not an array: {error}") from None
    if wanted.dtype.is_foreign and array.dtype == _public_dtype(wanted.dtype):
        array = array.view(dtype)
    elif wanted.dtype.is_foreign:
        advice = f"Convert it to {_public_dtype(wanted.dtype)}"
        raise InputError(f"input {wanted.name!r} is {described(array)}, not {wanted}. {advice}.")
    # Python's own numbers have no width, so they take the model's wherever they fit it.
    if isinstance(given, list | tuple | int | float) and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype.kind == "f" or (dtype.kind != "O" and np.array_equal(converted, array)):
            array = converted
    if wanted.dtype is dtypes.STRING and array.dtype.kind in "UT":
        array = array.astype(object)
    problem = f"input {wanted.name!r} is {described(array)}, but the model takes {wanted}."
    if array.dtype.newbyteorder("=") != dtype:
        convert = "object" if wanted.dtype is dtypes.STRING else f"np.{dtype.name}"
        raise InputError(f"{problem} Convert it with .astype({convert}).")
    shape = wanted.shape
    if shape is not None and not _fits(array.shape, shape):
        batch = " Add the leading axis with [None]." if _fits((1, *array.shape), shape) else ""
        raise InputError(problem + batch)
    return array.astype(dtype, copy=False)


def _fits(shape: tuple[int, ...], wanted: Sequence[int | str | None]) -> bool:
    return len(shape) == len(wanted) and all(
        size == axis for size, axis in zip(shape, wanted, strict=True) if isinstance(axis, int)
    )
