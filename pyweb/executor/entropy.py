"""What random operators hash, besides an element's index: the number of the run, and a seed."""

import itertools
import operator
import secrets
import zlib
from collections.abc import Iterator

import numpy as np

from pyweb.ir.dtypes import Array

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random operators of all sessions that are opened from now on reproducible."""
    global _seed
    _seed = operator.index(seed)


def entropy_source(seed: int | None = None) -> Iterator[Array]:
    """Returns an iterator of two words per run: a count that starts at 0, and the seed."""
    chosen = next(x for x in (seed, _seed, secrets.randbits(32)) if x is not None)
    # The seed is hashed, since the draws of a run use consecutive seeds.
    word = zlib.crc32(str(chosen).encode())

    def words(count: int) -> Array:
        return np.array([count % 2**32, word], np.uint32)

    return map(words, itertools.count())  # unlike a generator, threads can share it
