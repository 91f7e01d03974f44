"""Takes nested dicts, lists and tuples apart into leaves and a hashable structure, and back."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Branch(NamedTuple):
    """A container's type, a dict's keys, and the structure of each item."""

    kind: type
    keys: tuple[Any, ...]
    items: tuple[Any, ...]


def structure_of(tree: Any, describe: Callable[[Any], Any]) -> Any:
    """Returns a `Branch`, in which each leaf is replaced by what `describe` returns for it."""
    if isinstance(tree, list | tuple):
        return Branch(type(tree), (), tuple([structure_of(x, describe) for x in tree]))
    if isinstance(tree, dict):
        items = tuple([structure_of(x, describe) for x in tree.values()])
        return Branch(dict, tuple(tree), items)
    if isinstance(tree, slice):
        items = (tree.start, tree.stop, tree.step)
        return Branch(slice, (), tuple(map(describe, items)))
    return describe(tree)


def rebuilt(structure: Any, leaf: Callable[[Any], Any]) -> Any:
    """Reverses `structure_of`. `leaf` turns each description into a leaf, in the same order."""
    if not isinstance(structure, Branch):
        return leaf(structure)
    kind, items = structure.kind, [rebuilt(x, leaf) for x in structure.items]
    if kind is dict:
        return dict(zip(structure.keys, items, strict=True))
    return kind(*items) if kind is slice or hasattr(kind, "_fields") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return rebuilt(structure_of(tree, lambda x: x), function)


def named_leaves(structure: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yields each leaf's description with its path, such as "weights.layers.0"."""
    if not isinstance(structure, Branch):
        yield name, structure
        return
    keys = structure.keys or getattr(structure.kind, "_fields", ()) or range(len(structure.items))
    for key, item in zip(keys, structure.items, strict=True):
        yield from named_leaves(item, f"{name}.{key}" if name else str(key))
