"""onnxruntime's rotary position embeddings, which look their angles up in tables."""

from collections.abc import Sequence

import numpy as np

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard import attention
from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor, constant


@microsoft("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Rotates as the standard operator does. A single position is that of the first token.

    As in onnxruntime, `scale` has no effect. `is_packed_batching` only permits more tokens than
    the tables have rows, which is always permitted here.
    """
    if positions.rank < 2:
        steps = f.iota(x.shape[-2], live=True).cast(positions.dtype)
        positions = positions.reshape(1, 1) + steps
    rotary_dim = 2 * int(cos.shape[1])
    return attention.rotary_embedding(
        x,
        cos,
        sin,
        positions=positions,
        interleaved=interleaved,
        num_heads=num_heads or int(x.shape[-1]) // rotary_dim,
        rotary_embedding_dim=rotary_embedding_dim or rotary_dim,
    )


@microsoft("MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Rotates by positions [3, B, S] in time, height and width. Each angle follows one of them."""
    one_of("mrope_layout", mrope_layout, 0, 1)
    angles = sum(mrope_section)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or angles > cos.shape[1]:
        raise OperandError(f"the sections {list(mrope_section)} do not divide the table {cos}")
    if positions.rank != 3 or positions.shape[0] != 3:
        raise OperandError(f"the positions are {positions}, not [3, batch, sequence]")
    streams = np.repeat(np.arange(3, dtype=np.int32), mrope_section)
    if mrope_layout == 1:
        streams[:] = 0
        for stream in (1, 2):
            streams[stream : 3 * mrope_section[stream] : 3] = stream
    rows = f.take(positions.move(0, 2), constant(streams), 2, clamped=True)
    cos, sin = (f.gather(table, rows, f.iota(angles, live=True)) for table in (cos, sin))
    if scale != 1:
        cos, sin = cos * scale, sin * scale
    return attention.rotary_embedding(
        x,
        cos,
        sin,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )
