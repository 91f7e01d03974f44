"""Converts plans to JSON values and back.

A record of the schema becomes an object with its class's name under "type", and a tuple a list. So
that nothing else can be taken for a record, a dict is wrapped as {"entries": ...}, an element type
as {"dtype": name}, and bytes as {"bytes": [offset, length]} of a file that goes with the JSON. A
float that JSON lacks is {"float": "inf"}.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

from pyweb.ir import dtypes
from pyweb.plan import schema, sizes

Extent = tuple[int, int]  # an offset and a length

_RECORDS = {
    name: kind
    for module in (schema, sizes)
    for name, kind in vars(module).items()
    if getattr(kind, "__module__", None) == module.__name__ and isinstance(kind, type)
}


def to_json(value: Any, store: Callable[[bytes], Extent]) -> Any:
    """Returns any part of a plan as JSON values. `store` is given its bytes, and says where to."""
    if _RECORDS.get(type(value).__name__) is type(value):
        names = inspect.get_annotations(type(value))
        return {"type": type(value).__name__} | {
            k: to_json(getattr(value, k), store) for k in names
        }
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [to_json(item, store) for item in value]
        case dict():
            return {"entries": {name: to_json(item, store) for name, item in value.items()}}
        case dtypes.DType():
            return {"dtype": value.name}
        case bytes():
            return {"bytes": list(store(value))}
    raise TypeError(f"a plan cannot hold a {type(value).__name__}")


def from_json(value: Any, load: Callable[[Extent], bytes]) -> Any:
    """Reverses `to_json`."""
    match value:
        case list():
            return tuple(from_json(item, load) for item in value)
        case {"type": name, **fields}:
            return _RECORDS[name](**{str(k): from_json(item, load) for k, item in fields.items()})
        case {"entries": entries}:
            return {name: from_json(item, load) for name, item in entries.items()}
        case {"dtype": name}:
            return dtypes.BY_NAME[name]
        case {"bytes": [offset, length]}:
            return load((offset, length))
        case {"float": text}:
            return float(text)
    return value
