"""A search whose queries lie in a buffer of 32-bit words, which kernels read four at a time."""

import numpy as np

from tests.hard_cases import hard_case


def cases():
    keys = list(range(100))
    yield hard_case(
        "neighbouring queries of a search",
        f"""y = ai.onnx.ml.LabelEncoder
            <keys_floats = {[key / 2 for key in keys]}, values_int64s = {keys}> (x)""",
        [{"x": np.float32([3, 0.5, 49.5, 7.25, 20, 1, 0, -1, 12])}],
    )
