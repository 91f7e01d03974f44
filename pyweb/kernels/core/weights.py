"""Turns constants into operands. A matrix is packed once, in a layout that suits all kernels.

That layout is panels of 32 columns, each stored row by row, so that a workgroup of any MatMul or
Conv variant reads one range of memory front to back.
"""

from pyweb.ir import ops
from pyweb.ir.evaluate import fingerprint
from pyweb.ir.float16 import as_stored
from pyweb.ir.primitives import Constant
from pyweb.ir.tensor import Tensor
from pyweb.kernels.core.expr import Expr, Operand, Storage
from pyweb.kernels.core.layout import Layout, Mode, coalesced

_PANEL = 32
_MOST_WASTE = 1.03


class Weights:
    """The constants of one stage, by fingerprint."""

    def __init__(self) -> None:
        self.storages: dict[str, Storage] = {}

    def _storage(self, tensor: Tensor) -> Storage:
        tensor = as_stored(tensor)
        storage = Storage(tensor.dtype, tensor.size, weight=tensor)
        return self.storages.setdefault(fingerprint(tensor), storage)

    def plain(self, tensor: Tensor) -> Operand:
        """Returns a constant as it is: a single number as a literal, and others from a buffer."""
        if tensor.size == 1 and isinstance(tensor.op, Constant):
            literal = Expr("literal", tensor.dtype, literal=tensor.op.array.tobytes())
            return Operand(literal, tensor.shape)
        return Operand.of(self._storage(tensor), tensor.shape).cast(tensor.dtype)

    def packed(self, matrices: Tensor, *, panels: bool = True) -> Operand:
        """Returns [batch, K, N] packed. Rows are padded to whole panels, or else to whole quads.

        The operand has the type that is stored: float16 for a weight that is only widened.
        """
        batch, depth, columns = map(int, matrices.shape)
        width = _PANEL
        if not panels or columns + -columns % width > columns * _MOST_WASTE:
            width = columns + -columns % 4
        count = -(-columns // width)
        padded = ops.pad(matrices, 2, 0, count * width - columns, value=0)
        stored = padded.reshape(batch, depth, count, width).permute(0, 2, 1, 3)
        axes = (
            [Mode(batch, count * depth * width)],
            [Mode(depth, width)],
            [Mode(count, depth * width), Mode(width, 1)] if count > 1 else [Mode(columns, 1)],
        )
        layout = Layout(tuple(map(coalesced, axes)))
        return Operand.of(self._storage(stored), matrices.shape, layout)
