"""onnxruntime's hashes of the last few tokens, which index the n-gram tables of a decoder."""

from pyweb.frontend.ops.microsoft.fused import microsoft
from pyweb.ir import dtypes
from pyweb.ir import functions as f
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
