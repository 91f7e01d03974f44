"""Gradients at zeros, ties and bounds, beside PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pyweb.training import SGD, Trainer
from tests.graphs import ints, model_of

X = np.float32([[0, 0, 0, 0], [0, 1, -1, 1], [3, -3, 0.5, 0]])
CONSTANTS = {"zero": np.float32(0), "one": np.float32(1), "rows": ints(1)}
CONSTANTS |= {"three": np.float32(3), "quarter": np.float32([0.25])}
CASES = {
    "y = Relu(x)": torch.relu,
    "y = LeakyRelu(x)": functional.leaky_relu,
    "y = PRelu(x, quarter)": lambda x: functional.prelu(x, torch.tensor([0.25])),
    "y = Elu <alpha = 0.5> (x)": lambda x: functional.elu(x, 0.5),
    "y = Selu(x)": functional.selu,
    "y = Celu <alpha = 2.0> (x)": lambda x: functional.celu(x, 2),
    "y = ThresholdedRelu(x)": lambda x: functional.threshold(x, 1, 0),
    "y = HardSigmoid <alpha = 0.16666667> (x)": functional.hardsigmoid,
    "y = HardSwish(x)": functional.hardswish,
    "y = Softsign(x)": functional.softsign,
    "y = Softplus(x)": functional.softplus,
    "y = Mish(x)": functional.mish,
    "y = Shrink <bias = 1.0, lambd = 1.0> (x)": lambda x: functional.softshrink(x, 1),
    "y = Abs(x)": torch.abs,
    "y = Asinh(x)": torch.asinh,
    "y = Sinh(x)": torch.sinh,
    "y = Cosh(x)": torch.cosh,
    "y = Clip(x, zero, one)": lambda x: x.clamp(0, 1),
    "y = Clip(x, zero)": lambda x: x.clamp(min=0),
    "y = Max(x, zero)": lambda x: x.maximum(torch.tensor(0.0)),
    "y = Min(one, x)": lambda x: x.minimum(torch.tensor(1.0)),
    "n = Neg(x) y = Max(x, n)": lambda x: x.maximum(-x),
    "y = Pow(x, three)": lambda x: x**3,
    "y = Pow(x, zero)": lambda x: x**0,
    "y = ReduceMax(x, rows)": lambda x: x.amax(1, keepdim=True),
    "y = ReduceProd(x, rows)": lambda x: x.prod(1, keepdim=True),
    "y = ReduceLogSumExp(x, rows)": lambda x: x.logsumexp(1, keepdim=True),
    "y = ReduceL1(x, rows)": lambda x: x.norm(1, 1, keepdim=True),
    "y = ReduceL2(x, rows)": lambda x: x.norm(2, 1, keepdim=True),
    "u = Unsqueeze(x, rows) y = GlobalLpPool <p = 3> (u)": lambda x: x[:, None].norm(3, 2, True),
    "u = Unsqueeze(x, rows) y = LpPool <kernel_shape = [2], strides = [2]> (u)": lambda x: x.view(
        3, 1, 2, 2
    ).norm(dim=-1),
    'y = com.microsoft.CDist <metric = "euclidean"> (x, x)': lambda x: torch.cdist(x, x),
}


def trainer_for(body, device="cpu", **settings):
    model = model_of(f"{body} loss = Mul(y, w)", {"w": X}, {"x": X} | CONSTANTS, ["loss"])
    model.graph.input[0].type.tensor_type.ClearField("shape")
    return Trainer(model, train="x", loss="loss", device=device, **settings)


@pytest.mark.parametrize("body", CASES)
def test_gradients_are_pytorchs(body):
    x = torch.tensor(X, requires_grad=True)
    y = CASES[body](x)
    weighting = torch.arange(1.0, y.numel() + 1).view(y.shape)
    (y * weighting).mean().backward()
    got = trainer_for(body).gradients({"w": weighting})["x"]
    np.testing.assert_allclose(got, x.grad, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("body", ["y = ReduceL2(x, rows)", "y = LpNormalization(x)"])
def test_a_norm_of_a_zero_row_trains(body):
    trainer = trainer_for(body, "webgpu", optimizer=SGD(1))
    assert np.isfinite(float(trainer.step({"w": np.float32(1)})))
    assert np.isfinite(after := trainer.weights()["x"]).all() and (after != X).any()


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_gradient_that_is_not_finite_never_reaches_the_weights(accumulate):
    trainer = trainer_for("s = Mul(x, x) y = Sqrt(s)", "webgpu", accumulate=accumulate)
    with pytest.warns(RuntimeWarning, match="its gradients are not finite"):
        trainer.fit([{"w": np.float32(1)}] * 2)
    np.testing.assert_array_equal(trainer.weights()["x"], X)
