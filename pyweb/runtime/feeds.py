"""Checks what a caller feeds against what the model takes."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pyweb.errors import InputError
from pyweb.model.graph import Graph, ValueInfo
from pyweb.tensor import dtypes
from pyweb.tensor.dtypes import Array


def described(array: Array) -> str:
    return f"{array.dtype.name} {list(array.shape)}"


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


def checked_feeds(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """As arrays of the model's types, in the order of its inputs."""
    if not isinstance(feeds, Mapping):
        raise InputError(
            f"the inputs are a {type(feeds).__name__}. Pass a dict of names to arrays."
        )
    known = {value.name: value for value in graph.inputs}
    for name in feeds:
        if name not in known:
            raise _unknown("input", name, known)
    missing = [x for name, x in known.items() if name not in feeds and name not in graph.constants]
    if missing:
        listed = "; ".join(f"input {value.name!r} ({value})" for value in missing)
        raise InputError(f"{listed} {'is' if len(missing) == 1 else 'are'} missing.")
    return {name: _checked(value, feeds[name]) for name, value in known.items() if name in feeds}


def _checked(wanted: ValueInfo, given: Any) -> Array:
    assert wanted.dtype
    dtype = wanted.dtype.numpy
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {wanted.name!r} is not an array: {error}") from None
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
