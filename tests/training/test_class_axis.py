"""Where cross-entropy looks for the classes, beside PyTorch's loss."""

import numpy as np
import pytest
import torch

import pyweb
from pyweb.training import Trainer
from tests.graphs import model_of, noise

EYE = np.eye(3, dtype=np.float32)
NUMBERS = np.array([[1, 2, 0], [0, 0, 1]])
SWAP = "Transpose <perm = [0, 2, 1]>"
WEIGHTS = {"one": np.float32([1]), "eye": EYE, "filters": EYE[..., None], "zero": np.float32([0])}


def loss_of(body, x, labels, **settings):
    model = model_of(f"z = Mul(x, one) {body}", {"x": x}, WEIGHTS)
    return Trainer(model, train="one", device="cpu", **settings).evaluate({"x": x}, labels)


def pytorchs(x, labels, axis):
    labels = np.moveaxis(labels, axis, 1) if labels.ndim == x.ndim else labels
    loss = torch.nn.functional.cross_entropy(torch.tensor(x).movedim(axis, 1), torch.tensor(labels))
    return pytest.approx(float(loss), abs=1e-5)


@pytest.mark.parametrize(
    ("body", "labels", "axis"),
    [
        ("y = Softmax <axis = 1> (z)", NUMBERS, 1),
        ("y = Softmax(z)", NUMBERS, 2),
        ("y = LogSoftmax <axis = 1> (z)", NUMBERS, 1),
        (
            f"t = {SWAP} (z) s = Softmax(t) y = {SWAP} (s)",
            NUMBERS,
            1,
        ),
        ("p = MatMul(z, eye) y = Add(zero, p)", NUMBERS, 2),
        ("y = Conv(z, filters)", NUMBERS, 1),
        ("y = Identity(z)", EYE[NUMBERS], 2),
        ("y = Identity(z)", EYE[NUMBERS].transpose(0, 2, 1), 1),
    ],
)
def test_the_model_or_the_labels_tell(body, labels, axis):
    assert loss_of(body, x := 3 * noise(2, 3, 3), labels) == pytorchs(x, labels, axis)


@pytest.mark.parametrize(("shape", "axis"), [((2, 5, 3), 1), ((2, 3, 5), 2)])
def test_the_shapes_tell(shape, axis):
    assert loss_of("y = Identity(z)", x := noise(*shape), NUMBERS) == pytorchs(x, NUMBERS, axis)


@pytest.mark.parametrize("labels", [NUMBERS, np.full((2, 3, 3), 1 / 3, np.float32)])
def test_it_asks_if_two_axes_fit(labels):
    with pytest.raises(pyweb.InputError, match="Pass class_axis=1 or class_axis=-1"):
        loss_of("y = Identity(z)", x := noise(2, 3, 3), labels)
    for axis in (1, -1):
        assert loss_of("y = Identity(z)", x, labels, class_axis=axis) == pytorchs(x, labels, axis)
