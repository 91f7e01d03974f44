"""Dynamic time warping, with which Whisper aligns its tokens to the audio."""

import numpy as np

from pyweb.frontend.onnx.ops.context import on_host
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import OperandError, Tensor

_REASON = "it traces a path one step at a time"
_STEPS_BACK = ((1, 1), (1, 0), (0, 1))


def _cheapest_path(costs: Array) -> list[Array]:
    """Returns the rows and columns of the path. In a tie it steps back along the row."""
    rows, columns = costs.shape
    totals = np.full((rows + 1, columns + 1), np.inf, costs.dtype)
    totals[0, 0] = 0
    choices = np.zeros(totals.shape, np.int8)
    for diagonal in range(2, rows + columns + 1):  # its cells depend only on earlier diagonals
        i = np.arange(max(1, diagonal - columns), min(rows, diagonal - 1) + 1, dtype=np.int32)
        j = diagonal - i
        corner, above, left = (totals[i - up, j - back] for up, back in _STEPS_BACK)
        is_least = [corner < np.minimum(above, left), above < np.minimum(corner, left)]
        choices[i, j] = np.select(is_least, [0, 1], 2)
        totals[i, j] = np.select(is_least, [corner, above], left) + costs[i - 1, j - 1]
    path, row, column = [], rows, columns
    while row and column:
        path.append((row - 1, column - 1))
        up, back = _STEPS_BACK[choices[row, column]]
        row, column = row - up, column - back
    return [np.array(path[::-1], np.int32).reshape(-1, 2).T.copy()]


@microsoft("DynamicTimeWarping", on_host=_REASON)
def dynamic_time_warping(costs: Tensor) -> Tensor:
    if costs.rank != 2 and (costs.rank != 3 or costs.shape[0] != 1):
        raise OperandError(f"{costs} is not one matrix")
    return on_host(_cheapest_path, costs.reshape(*costs.shape[-2:]), reason=_REASON)[0]
