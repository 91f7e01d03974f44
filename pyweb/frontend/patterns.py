"""Matches the names of weights with patterns, as a shell does."""

import difflib
import fnmatch
from collections.abc import Collection, Sequence

from pyweb.errors import InputError


def matches(patterns: Sequence[str], name: str) -> bool:
    return any(x == name or fnmatch.fnmatchcase(name, x) for x in patterns)


def matching(patterns: Sequence[str], names: Collection[str], what: str) -> list[str]:
    """Returns the names that some patterns match. Each must match one at least."""
    for pattern in patterns:
        if pattern not in names and not any(matches([pattern], name) for name in names):
            near = difflib.get_close_matches(pattern.replace("*", ""), names, n=6, cutoff=0)
            raise InputError(f"{pattern!r} matches no {what}. The nearest are {near}.")
    return [name for name in names if matches(patterns, name)]
