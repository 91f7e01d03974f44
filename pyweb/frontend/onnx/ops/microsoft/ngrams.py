"""onnxruntime's operators on the last few tokens: hashes of n-grams, and a ban on repeats."""

import math

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor, apply


@microsoft("NGramHashMapping", outputs=2)
def ngram_hash_mapping(
    ids: Tensor,
    multipliers: Tensor,
    table_sizes: Tensor,
    past: Tensor | None = None,
    head_offsets: Tensor | None = None,
    eos: Tensor | None = None,
    segments: Tensor | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
) -> list[Tensor]:
    """Hashes the 2, 3 and more tokens that end at each of `ids` [B, S], once for each head.

    What lies before an end-of-sequence token, or in another segment, counts as padding.
    """
    (batch, count), reach = ids.shape, max_ngram_size - 1
    if reach < 1 or multipliers.size <= reach:
        raise OperandError(f"{multipliers} are no multipliers for {max_ngram_size}-grams")
    padding = f.full((), pad_id, ids.dtype) if eos is None else eos.reshape()
    joined = f.concat([padding.expand(batch, reach) if past is None else past, ids], 1)
    steps = f.iota(count, live=True)

    mix, mixes = ids * multipliers.entry(0, 0), []
    is_cut = f.full((), False, dtypes.BOOL)
    for back in range(1, max_ngram_size):
        earlier = joined.narrow(1, reach - back, count)
        if reset_on_eos and eos is not None:
            is_cut |= f.eq(earlier, padding)
        if segments is not None:
            is_cut |= ~f.eq(f.take(segments, steps - back, 1, clamped=True), segments)
        mix = apply("xor", mix, f.where(is_cut, padding, earlier) * multipliers.entry(0, back))
        mixes.append(mix)
    hashes = f.repeated(f.stack(mixes, 2), 2, n_head_per_ngram) % table_sizes
    return [
        hashes if head_offsets is None else hashes + head_offsets,
        joined.narrow(1, count, reach),
    ]


@microsoft("NGramRepeatBlock")
def ngram_repeat_block(ids: Tensor, scores: Tensor, *, ngram_size: int) -> Tensor:
    """Gives minus infinity to each token that would repeat an n-gram of `ids` [B, S]."""
    (batch, length), words = ids.shape, scores.shape[1]
    count = length - ngram_size + 1  # of the n-grams so far
    if ngram_size < 1 or count < 1:
        return scores
    repeats = f.full((batch, count), True, dtypes.BOOL)
    for index in range(ngram_size - 1):
        repeats &= f.eq(ids.narrow(1, index, count), ids.narrow(1, count + index, 1))
    banned = f.where(repeats, ids.narrow(1, ngram_size - 1, count), -1).cast(dtypes.INT32)
    hits = f.eq(f.iota(words, live=True), banned.unsqueeze(2)).cast(dtypes.INT32)
    return f.where(f.reduce("max", hits, [1]).entry(1, 0) > 0, -math.inf, scores)
