"""Random matrices of GGUF blocks."""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from tests.quantized import codes

PACKED_TYPES = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "iq4_xs"),
    *("q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
]


def gguf_matrix(name, rows, depth, *, largest=1.0, seed=0):
    """Returns rows of random GGUF blocks, whose values reach a good share of `largest`."""
    kind = GGMLQuantizationType[name.upper()]
    elements, size = GGML_QUANT_SIZES[kind]
    candidates = codes(2**20 // elements, size, seed=seed)
    with np.errstate(all="ignore"):
        peaks = abs(dequantize(candidates, kind)).max(axis=1)
    kept = candidates[(largest / 16 < peaks) & (peaks < largest)]
    picks = np.random.default_rng([seed, rows, depth]).integers(
        len(kept), size=(rows, depth // elements)
    )
    return kept[picks].reshape(rows, -1)
