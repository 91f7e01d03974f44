"""Operators that take the padding out of a batch of sequences, and put it back.

Offsets [B, S] list the indices in the padded batch of all tokens, and then those of all padding.
"""

from pyweb.frontend.onnx.ops.context import known_size, settled
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.ir import dtypes
from pyweb.ir.ops import clip, full, gather, iota, pad, reduce, where
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.scan import scan
from pyweb.library.scatter import checked_index, scatter


def _scattered(data: Tensor, targets: Tensor, updates: Tensor) -> Tensor:
    """Scatters single elements, where `scatter` takes rows."""
    return scatter(data.unsqueeze(1), targets, updates.unsqueeze(1)).entry(1, 0)


@microsoft("RemovePadding", outputs=4)
def remove_padding(x: Tensor, lengths: Tensor) -> list[Tensor]:
    """Returns the tokens, their offsets, where each sequence starts, and the greatest length."""
    batch, length, width = x.shape
    if lengths.shape != (batch,):
        raise OperandError(f"the lengths {lengths} do not suit {x}")
    lengths = clip(lengths.cast(dtypes.INT32), 0, length)
    starts = pad(scan("add", lengths, 0), 0, 1, 0, value=0)
    total, starts = settled(starts.entry(0, batch), starts)
    tokens, indices = known_size(total), iota(batch * length, live=True)
    steps, own = iota(length, live=True), lengths.unsqueeze(1)
    first = starts.narrow(0, 0, batch).unsqueeze(1)
    padding_before = indices.reshape(batch, length) - first - own
    ranks = where(steps < own, first + steps, padding_before + tokens)
    offsets = _scattered(indices, ranks.reshape(batch * length), indices)
    y = gather(x.reshape(batch * length, width), offsets.narrow(0, 0, tokens), clamped=True)
    return [y, offsets.reshape(batch, length), starts, reduce("max", lengths, [0])]


@microsoft("RestorePadding")
def restore_padding(x: Tensor, offsets: Tensor) -> Tensor:
    """Returns the padded batch, with zeros for its padding."""
    tokens, width = x.shape
    if offsets.rank != 2 or tokens > offsets.size:
        raise OperandError(f"the offsets {offsets} do not suit the tokens {x}")
    indices = checked_index(offsets.reshape(offsets.size).narrow(0, 0, tokens), offsets.size)
    sources = _scattered(full((offsets.size,), -1, dtypes.INT32), indices, iota(tokens, live=True))
    if x.is_empty:
        return full((*offsets.shape, width), 0, x.dtype)
    y = where((sources >= 0).unsqueeze(1), gather(x, sources, clamped=True), 0)
    return y.reshape(*offsets.shape, width)
