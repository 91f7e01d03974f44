"""Models of one com.microsoft node, whose inputs are given as arrays."""

import json
from typing import NamedTuple

import numpy as np
import onnx

from tests.graphs import assert_close, model_of, noise, ort, session_of


class Weight(NamedTuple):
    """An input that is an initializer. Any other array is fed, and None is an omitted input."""

    array: np.ndarray


class OneNode(NamedTuple):
    body: str
    feeds: dict
    constants: dict
    outputs: list

    def model(self, **options):
        model = model_of(self.body, self.feeds, self.constants, self.outputs, **options)
        if self.outputs[3:] and "MultiHeadAttention" in self.body:  # onnxruntime infers no type
            model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        return model


def node(op_type, *inputs, outputs=1, **attributes):
    """Returns a node whose inputs are named x0, x1 and so on."""
    named = {f"x{i}": x for i, x in enumerate(inputs)}
    listed = ", ".join(f"{name} = {json.dumps(x)}" for name, x in attributes.items())
    results = [f"y{i}" for i in range(outputs)]
    operands = ", ".join('""' if x is None else name for name, x in named.items())
    return OneNode(
        f"{', '.join(results)} = com.microsoft.{op_type} {listed and f'<{listed}>'} ({operands})",
        feeds={name: x for name, x in named.items() if isinstance(x, np.ndarray)},
        constants={name: x.array for name, x in named.items() if isinstance(x, Weight)},
        outputs=results,
    )


def ours(one, variants=""):
    return session_of(one.model(), variants).run(None, one.feeds)


def theirs(one):
    return ort(one.model(), one.feeds)


def check_node(one, expected=None, variants=""):
    """Compares a node's outputs with `expected`, or else with the CPU provider's."""
    assert_close(ours(one, variants), theirs(one) if expected is None else expected)


def noises(count, *shape):
    return [noise(*shape, seed=seed) for seed in range(count)]


def codes(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape).astype(np.uint8)


def tables(positions, angles):
    """Returns the cosines and sines of a rotary embedding."""
    return [Weight(function(noise(positions, angles))) for function in (np.cos, np.sin)]


def int32(*values):
    return np.array(values, np.int32)
