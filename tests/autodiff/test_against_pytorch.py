"""Each operator's gradient, and those of random graphs, beside PyTorch's."""

import pytest

from tests.autodiff.cases import CASES, random_case
from tests.autodiff.checks import assert_gradients_close, weighted_gradients
from tests.graphs import FAMILIES

pytestmark = pytest.mark.models
_GATE_ORDERS = {1: [0], 3: [1, 0, 2], 4: [0, 2, 3, 1]}  # PyTorch's gates among ONNX's


def by_pytorch(case, weighting):
    import torch

    def weights(w, r, b, direction):
        order = _GATE_ORDERS[r.shape[1] // r.shape[2]]
        parts = [w[direction], r[direction], *b[direction].chunk(2)]
        return [torch.cat([x.chunk(len(order))[gate] for gate in order]) for x in parts]

    tensors = {name: torch.tensor(x) for name, x in case.arrays.items()}
    tensors |= {name: tensors[name].double().requires_grad_() for name in case.variables}
    y = eval(case.torch, {"torch": torch, "F": torch.nn.functional, "weights": weights} | tensors)
    (y * torch.tensor(weighting)).sum().backward()
    return {name: tensors[name].grad.numpy() for name in case.variables}


@pytest.mark.parametrize("case", [*CASES, *map(random_case, range(60))], ids=lambda x: x.torch[:50])
def test_gradients_are_pytorchs(case):
    for where in [*({"family": family} for family in FAMILIES), {"device": "cpu"}]:
        got, weighting = weighted_gradients(case, **where)
        assert_gradients_close(got, by_pytorch(case, weighting))
