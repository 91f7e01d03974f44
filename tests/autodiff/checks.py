"""Gradients from pyweb, and from differences of a forward run."""

import numpy as np

import pyweb
from pyweb.training import Trainer
from tests.graphs import noise


def options_for(family):
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", family)
    return options


def weighted_gradients(case, family="", device="webgpu"):
    """Returns the gradients of a case, and the weighting of its output."""
    trainer = Trainer(
        case.model(), train=case.variables, loss="loss", device=device, options=options_for(family)
    )
    shape = (
        pyweb.InferenceSession(case.model(), device="cpu").run(["y"], {"weighting": [1.0]})[0].shape
    )
    weighting = noise(*shape, seed=9)
    return trainer.gradients({"weighting": weighting}), weighting


def slope_along(function, arrays, directions, step):
    """Returns a central difference of a function of some arrays."""
    ends = [
        function({k: x + sign * step * directions[k] for k, x in arrays.items()})
        for sign in (1, -1)
    ]
    return (ends[0] - ends[1]) / (2 * step)


def assert_gradients_close(got, wanted, tolerance=1e-4):
    """They may differ by a share of the largest of all."""
    assert got.keys() == wanted.keys()
    largest = max(np.abs(x).max() for x in wanted.values())
    assert largest > 0
    for name, x in wanted.items():
        assert got[name].shape == x.shape
        np.testing.assert_allclose(got[name], x, rtol=0, atol=tolerance * largest, err_msg=name)
