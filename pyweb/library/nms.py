"""Greedy selection among candidates that rule each other out."""

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.ops import iota, reduce, where
from pyweb.ir.tensor import Tensor, apply, make


def greedy(candidates: Tensor, rules_out: Tensor) -> Tensor:
    """Returns the places of the candidates that no kept, earlier one rules out, and then -1s.

    `candidates` is bool [rows, n], and `rules_out` bool [rows, n, n] says whether the first of a
    pair rules out the second. `n` must be a multiple of 32, and at most 1,024.
    """
    rows, length = candidates.shape
    bits = apply("shl", 1, iota(32).cast(dtypes.UINT32))
    words = reduce("add", where(rules_out.reshape(rows, length, length // 32, 32), bits, 0), [3])
    inputs = [candidates.cast(dtypes.INT32), words.reshape(rows, length, length // 32)]
    return make(p.Greedy(), inputs, shape=candidates.shape, dtype=dtypes.INT32)
