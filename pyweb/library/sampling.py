"""Chooses each row's next token from its logits [rows, words], as a part of a decoder's step.

A token is int32 [rows, 1]. It is -1 where the logits have a NaN, or no finite maximum.
"""

import math

from pyweb.ir.dims import ceil_div, minimum
from pyweb.ir.ops import eq, iota, pad, reduce, stored, take, take_along, where
from pyweb.ir.tensor import Tensor, apply
from pyweb.library.scan import scan
from pyweb.library.sort import top_k

SEEN, BANNED = 1, 2  # the marks of a token
NO_TOKEN = -1
_BLOCK = 256  # tokens whose weights are summed together


def adjusted(logits: Tensor, marks: Tensor, *, penalty: Tensor, last: Tensor) -> Tensor:
    """Applies a repetition penalty to the seen tokens and the `last` one, and removes the banned.

    `marks` is uint8 [rows, any length]. Its last column stands for all later tokens.
    """
    words = iota(logits.shape[1], live=True)
    mark = take(marks, words, 1, clamped=True)
    lowered = where(logits > 0, logits / penalty, logits * penalty)
    logits = where(eq(mark, SEEN) | eq(words, last), lowered, logits)
    return stored(where(eq(mark, BANNED), -math.inf, logits))


def likeliest(logits: Tensor) -> Tensor:
    """Returns the first of the tokens with the greatest logit."""
    words = logits.shape[1]
    tokens = where(abs(logits) < math.inf, iota(words, live=True), NO_TOKEN)
    is_greatest = eq(logits, reduce("max", logits, [1])) | apply("isnan", logits)
    return reduce("min", where(is_greatest, tokens, words), [1])


def draw_among_likeliest(
    logits: Tensor, count: int, *, temperature: Tensor, k: Tensor, p: Tensor, uniform: Tensor
) -> Tensor:
    """Samples a token with top-k and then top-p (nucleus) filtering.

    `k` is at most `count`. `uniform` is in [0, 1), and indexes the tokens from the likeliest down.
    """
    values, tokens = top_k(logits, minimum(count, logits.shape[1]))
    greatest, ranks = values.narrow(1, 0, 1), iota(values.shape[1], live=True)
    weights = apply("exp", (values - greatest) / temperature)
    weights = stored(where(ranks.cast(k.dtype) < k, weights, 0))
    totals = _running_totals(weights)
    whole = reduce("max", totals, [1])
    nucleus = reduce("min", where(totals >= p * whole, totals, whole), [1])
    rank = _first_to_reach(totals, uniform * nucleus)
    return where(abs(greatest) < math.inf, take_along(tokens, rank, 1, clamped=True), NO_TOKEN)


def draw_among_all(logits: Tensor, *, temperature: Tensor, uniform: Tensor) -> Tensor:
    """Samples from all tokens without a sort: first a block of tokens, and then one within it."""
    rows, words = logits.shape
    blocks = ceil_div(words, _BLOCK)
    weights = apply("exp", (logits - reduce("max", logits, [1])) / temperature)
    weights = stored(pad(weights, 1, 0, blocks * _BLOCK - words, value=0))
    sums = reduce("add", weights.reshape(rows, blocks, _BLOCK), [2]).reshape(rows, blocks)
    totals = _running_totals(sums)
    wanted = stored(uniform * reduce("max", totals, [1]))
    block = stored(_first_to_reach(totals, wanted))
    before = take_along(totals - sums, block, 1, clamped=True)
    indices = block * _BLOCK + iota(_BLOCK, live=True)
    inner = _running_totals(stored(take_along(weights, indices, 1, clamped=True)))
    rest = apply("min", wanted - before, reduce("max", inner, [1]))
    is_finite = reduce("add", sums, [1]) < math.inf  # one NaN or infinite maximum spoils a sum
    return where(is_finite, block * _BLOCK + _first_to_reach(inner, rest), NO_TOKEN)


def _running_totals(weights: Tensor) -> Tensor:
    """Returns the cumulative sums of each row, with 0 at zero weights, so none is drawn."""
    return where(weights > 0, scan("add", weights, 1), 0)


def _first_to_reach(totals: Tensor, wanted: Tensor) -> Tensor:
    count = totals.shape[1]
    return reduce(
        "min", where((totals >= wanted) & (totals > 0), iota(count, live=True), count), [1]
    )
