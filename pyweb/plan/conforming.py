"""Checks JSON against the types that describe it."""

import functools
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

_fields_of = functools.cache(get_type_hints)


def conforms(value: Any, kind: Any) -> bool:
    """Returns whether parsed JSON has a type. An object may have further fields."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        if not isinstance(value, dict) or not kind.__required_keys__ <= value.keys():
            return False
        return all(conforms(value[key], x) for key, x in _fields_of(kind).items() if key in value)
    if origin in (UnionType, Union):
        return any(conforms(value, x) for x in arguments)
    if origin is Literal:
        return value in arguments
    if origin is Sequence:
        return isinstance(value, list) and all(conforms(x, arguments[0]) for x in value)
    if origin is tuple:
        is_as_long = isinstance(value, list) and len(value) == len(arguments)
        return is_as_long and all(map(conforms, value, arguments))
    if origin is Mapping:
        return isinstance(value, dict) and all(conforms(x, arguments[1]) for x in value.values())
    return kind is object or type(value) is kind
