"""Seeded quantized weights."""

import numpy as np
from onnx.reference.ops import op_dequantize_packed as gguf

from tests.graphs import noise

LSTM_WEIGHTS = "w_scale, w_zero, r_scale, r_zero"


def codes(*shape, dtype=np.uint8, seed=0):
    """Returns integers over the whole range of a type."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape, dtype)


def lstm_constants(*, directions, width, size, per_channel=False):
    each = (directions, 4 * size) if per_channel else (directions,)
    return {
        "w": codes(directions, width, 4 * size),
        "r": codes(directions, size, 4 * size, seed=1),
        "b": noise(directions, 8 * size) / 2,
        "w_scale": abs(noise(*each)) / 300,
        "r_scale": abs(noise(*each, seed=1)) / 300,
        "w_zero": np.full(each, 120, np.uint8),
        "r_zero": np.full(each, 131, np.uint8),
    }


def gguf_blocks(name, count):
    """Returns random blocks of a GGUF format, of those whose values are finite and moderate."""
    kind = gguf.GGUF_FORMATS[f"gguf:{name}"]
    _, size = gguf.GGUF_BLOCK_SIZES[kind]
    with np.errstate(all="ignore"):
        kept = [
            block
            for block in codes(100 * count, size)
            if 1e-3 < abs(gguf._decode_block(block.tobytes(), kind)).max() < 1e4
        ]
    return np.stack(kept[:count])
