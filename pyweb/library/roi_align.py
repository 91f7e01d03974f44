"""RoiAlign's sampling: reduces bilinear samples over cells, each with its own sample grid."""

from collections.abc import Sequence

from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.dims import Shape, Size, prod
from pyweb.ir.ops import iota, reduce, stack
from pyweb.ir.tensor import Tensor, apply, broadcast, make

SAMPLES_A_PART = 8192  # per invocation; far below any driver's cap on loop trips


def sample_cells(
    function: str,
    images: Tensor,
    *,
    image: Tensor,
    bounds: Sequence[Tensor],
    grid: tuple[Tensor, Tensor],
    parts: Size,
) -> Tensor:
    """Returns each cell's samples of `images` [N, H, W, C], reduced as by `p.SampleCells`.

    A cell has an `image`, `bounds` (top, left, height, width), and the rows and columns of its
    `grid`. These broadcast, and the result has their shape and then the channels. No grid may have
    more than `parts` × `SAMPLES_A_PART` samples.
    """
    shape = broadcast(*(x.shape for x in (image, *bounds, *grid)))
    image, rows, columns = (x.cast(dtypes.INT32).unsqueeze(-1) for x in (image, *grid))
    start = iota(parts, live=True) * SAMPLES_A_PART
    end = apply("min", start + SAMPLES_A_PART, rows * columns)
    cells = _table([x.unsqueeze(-1) for x in bounds], (*shape, parts))
    grids = _table([image, rows, columns, start, end], (*shape, parts))
    channels = images.shape[3]
    folded = make(
        p.SampleCells(function),
        [images, cells, grids],
        shape=(cells.shape[0], channels),
        dtype=images.dtype,
    )
    return reduce(function, folded.reshape(*shape, parts, channels), [-2]).reshape(*shape, channels)


def _table(columns: Sequence[Tensor], shape: Shape) -> Tensor:
    """Returns a matrix with a row for each element of `shape`, to which the columns broadcast."""
    return stack([x.expand(*shape) for x in columns], -1).reshape(prod(shape), len(columns))
