"""Greedy selection among candidates that rule each other out."""

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, make
from pyweb.library.compaction import packed_bits


def greedy(candidates: Tensor, rules_out: Tensor) -> Tensor:
    """Returns the indices of the candidates that no earlier kept one rules out, and then -1s.

    `candidates` is bool [rows, n], and `rules_out` bool [rows, n, n] says whether the first of a
    pair rules out the second. `n` must be a multiple of 32, and at most 1,024.
    """
    inputs = [candidates.cast(dtypes.INT32), packed_bits(rules_out)]
    return make(p.Greedy(), inputs, shape=candidates.shape, dtype=dtypes.INT32)
