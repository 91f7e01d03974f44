"""Sequences of different lengths that lie one after another along a tensor's first axis."""

from dataclasses import dataclass

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dims import Size
from pyweb.ir.tensor import OperandError, Tensor
from pyweb.library.sort import count_at_most


@dataclass(frozen=True, kw_only=True)
class Ragged:
    """Where each sequence and each token lies. All four tensors are int32."""

    starts: Tensor  # [batch]
    lengths: Tensor  # [batch]
    owners: Tensor  # [tokens]: the sequence of each token
    positions: Tensor  # [tokens]: its index within that sequence

    @staticmethod
    def of(offsets: Tensor, tokens: Size) -> "Ragged":
        """Reads offsets [batch + 1]: where each sequence starts, and where the last one ends."""
        if offsets.rank != 1 or offsets.size < 2:
            raise OperandError(f"the cumulative lengths are {offsets}, not [batch + 1]")
        offsets, batch = offsets.cast(dtypes.INT32), offsets.size - 1
        starts, steps = offsets.narrow(0, 0, batch), f.iota(tokens, live=True)
        owners = count_at_most(starts, steps) - 1
        return Ragged(
            starts=starts,
            lengths=offsets.narrow(0, 1, batch) - starts,
            owners=owners,
            positions=steps - f.gather(starts, owners, clamped=True),
        )

    def padded(self, x: Tensor) -> Tensor:
        """Returns [tokens, ...] as [batch, tokens, ...], with zeros after each sequence's end."""
        steps = f.iota(x.shape[0], live=True)
        rows = f.gather(x, self.starts.unsqueeze(1) + steps, clamped=True)
        is_within = f.along(steps, 1, rows.rank) < f.along(self.lengths, 0, rows.rank)
        return f.where(is_within, rows, 0)

    def packed(self, x: Tensor) -> Tensor:
        """Returns [batch, length, ...] as [tokens, ...], without the padding."""
        return f.gather(x, self.owners, self.positions, clamped=True)
