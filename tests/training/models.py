"""Small models to train, with their data."""

import numpy as np

from pyweb.training import Trainer
from tests.graphs import model_of, noise

WEIGHTS = {
    "body.weight": noise(6, 8) / 2,
    "body.bias": noise(8) / 4,
    "head.weight": noise(3, 8) / 2,
    "head.bias": noise(3) / 4,
}


def batch(size=5, seed=0, dtype=np.float32):
    x = noise(size, 6, seed=seed)
    return {"x": x.astype(dtype)}, x[:, :3].argmax(1)


def mlp(middle="h = Tanh(a)", constants=None, dtype=np.float32, outputs=("y",), last=""):
    """`middle` makes `h` from `a`, and `last` follows `y`."""
    body = f"""a = Gemm(x, "body.weight", "body.bias") {middle}
        y = Gemm <transB = 1> (h, "head.weight", "head.bias") {last}"""
    weights = {name: x.astype(dtype) for name, x in WEIGHTS.items()} | (constants or {})
    return model_of(body, batch(dtype=dtype)[0], weights, outputs, {"x": ["batch", 6]})


def logits_of(x, weights=WEIGHTS):
    hidden = np.tanh(x @ weights["body.weight"] + weights["body.bias"])
    return hidden @ weights["head.weight"].T + weights["head.bias"]


NORM = {
    "norm.scale": 1 + noise(8) / 8,
    "norm.bias": noise(8, seed=1),
    "mean": noise(8, seed=2),
    "variance": 1 + abs(noise(8, seed=3)),
}


def noisy():
    """Returns a model with a batch norm and dropout."""
    middle = 'n = BatchNormalization(a, "norm.scale", "norm.bias", mean, variance) h = Dropout(n)'
    return mlp(middle, NORM)


def trainer_of(model=None, train="*", **settings):
    return Trainer(model or mlp(), train=train, **{"device": "webgpu", **settings})


def assert_same(got, wanted):
    assert got.keys() == wanted.keys()
    for name, x in wanted.items():
        np.testing.assert_array_equal(got[name], x, err_msg=name)
