"""RNN, GRU, LSTM and LinearAttention, beside onnxruntime and the reference evaluator."""

import numpy as np
import pytest
from pyweb.host.doctor.recurrent_layers import LINEAR_ATTENTION_OPSET, linear_attention, recurrent

import pyweb
from tests.graphs import (
    FAMILIES,
    assert_close,
    ints,
    kernels_of,
    model_of,
    noise,
    ort,
    reference,
    session_of,
)

BOTH = "bidirectional"


def beside(oracle, layer, variants="", device="webgpu", **options):
    model = layer.model(**options)
    session = session_of(model, variants, device)
    assert_close(session.run(None, layer.feeds), oracle(model, layer.feeds))
    return session


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
@pytest.mark.parametrize(
    ("cell", "direction", "attributes"),
    [
        ("RNN", BOTH, 'activations = ["Relu", "Softsign"]'),
        ("RNN", "reverse", 'activations = ["Elu"], activation_alpha = [0.7]'),
        ("RNN", BOTH, 'activations = ["Softplus", "ThresholdedRelu"], activation_alpha = [0.3]'),
        ("GRU", BOTH, "linear_before_reset = 1, clip = 0.7"),
        (
            "GRU",
            BOTH,
            """activations = ["HardSigmoid", "LeakyRelu", "Sigmoid", "ScaledTanh"],
            activation_alpha = [0.3, 0.1, 0.9], activation_beta = [0.4, 0.6]""",
        ),
        ("LSTM", "reverse", "input_forget = 1"),
        (
            "LSTM",
            "forward",
            """activations = ["Sigmoid", "Tanh", "Affine"], clip = 0.9,
            activation_alpha = [0.5], activation_beta = [-0.1]""",
        ),
    ],
)
def test_attributes_with_ragged_lengths(cell, direction, attributes, device):
    layer = recurrent(
        cell, attributes, size=6, steps=7, batch=5, direction=direction, inputs="blhcp"
    )
    beside(ort, layer, device=device)


@pytest.mark.parametrize("cell", ["RNN", "GRU", "LSTM"])
def test_the_batch_may_come_first(cell):
    layer = recurrent(cell, "layout = 1", size=3, steps=4, batch=5, direction=BOTH, inputs="blhc")
    feeds = {name: x.swapaxes(0, -2) if x.ndim == 3 else x for name, x in layer.feeds.items()}
    usual = layer._replace(body=layer.body.replace("layout = 1", "layout = 0"), feeds=feeds)
    y, *states = ort(usual.model(), feeds)  # which has no layout but the usual one
    expected = [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in states)]
    assert_close(session_of(layer.model()).run(None, layer.feeds), expected)


@pytest.mark.parametrize("variant", ["workgroup", "split"])
def test_float16_is_rounded_once(variant):
    half = recurrent("LSTM", size=7, steps=40, direction=BOTH, inputs="bhcp").cast(np.float16)
    wide = half.cast(np.float32)
    expected = [y.astype(np.float16) for y in ort(wide.model(), wide.feeds)]
    assert_close(session_of(half.model(), f"recurrence={variant}").run(None, half.feeds), expected)


def test_float64_runs_on_the_host():
    beside(reference, recurrent("GRU", size=3, steps=4).cast(np.float64))


def test_weights_may_be_fed():
    layer = recurrent("LSTM", size=5, steps=3, direction=BOTH, inputs="bp")
    beside(ort, layer._replace(feeds=layer.feeds | layer.constants, constants={}))


def test_no_steps_leave_the_state_and_no_sequences_leave_nothing():
    layer = recurrent("LSTM", size=3, steps=2, batch=2, inputs="hc")
    axes = {"x": ["steps", "batch", 5], "h": [1, "batch", 3], "c": [1, "batch", 3]}
    session, states = beside(ort, layer, axes=axes), [layer.feeds[name] for name in "hc"]
    got = session.run(None, layer.feeds | {"x": noise(0, 2, 5)})
    assert_close(got, [noise(0, 1, 2, 3), *states])
    got = session.run(None, {name: x[:, :0] for name, x in layer.feeds.items()})
    assert [y.shape for y in got] == [(2, 1, 0, 3), (1, 0, 3), (1, 0, 3)]


@pytest.mark.parametrize("variant", ["workgroup", "serial", "split"])
def test_a_nan_stays_within_its_sequence_and_its_length(variant):
    layer = recurrent("GRU", size=5, steps=4, batch=5, direction=BOTH, inputs="lh")
    model, x = layer.model(), layer.feeds["x"].copy()
    x[1:, 1] = x[0, 4] = np.nan  # the padding of the second sequence, and a step of the last
    y, last = session_of(model, f"recurrence={variant}").run(None, layer.feeds | {"x": x})
    assert_close([y[:, :, :4], last[:, :4]], [z[..., :4, :] for z in ort(model, layer.feeds)])
    assert np.isnan(last[:, 4]).all()


def test_what_another_layer_left_in_workgroup_memory_is_not_read():
    spoiled, ragged = (recurrent("RNN", size=size, steps=3, batch=512) for size in (8, 5))
    first, second = (session_of(x.model(), "recurrence=workgroup") for x in (spoiled, ragged))
    first.run(None, spoiled.feeds | {"x": spoiled.feeds["x"] * np.nan})
    assert_close(second.run(None, ragged.feeds), ort(ragged.model(), ragged.feeds))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("cell", "size", "batch"), [("LSTM", 256, 1), ("GRU", 1024, 2), ("RNN", 1400, 1)]
)
def test_wide_layers(cell, size, batch, family):
    beside(ort, recurrent(cell, size=size, steps=3, batch=batch), family)


@pytest.mark.parametrize("variant", ["workgroup", "serial"])
def test_a_pass_ends_before_a_driver_would_end_its_loops(variant):
    steps = {"workgroup": 300, "serial": 40}[variant]
    layer = recurrent("GRU", size=96, steps=steps, direction=BOTH)
    session = beside(ort, layer, f"software, recurrence={variant}")
    assert f"recurrence/{variant}" in kernels_of(session, layer.feeds)


def test_two_bidirectional_layers_need_few_plans_and_no_wait():
    body = """
        a = LSTM <hidden_size = 8, direction = "bidirectional"> (x, w0, r0)
        t = Transpose <perm = [0, 2, 1, 3]> (a) m = Reshape(t, joined)
        y = LSTM <hidden_size = 8, direction = "bidirectional"> (m, w1, r1)"""
    constants = {"w0": noise(2, 32, 5), "w1": noise(2, 32, 16), "joined": ints(0, 0, -1)}
    constants |= {f"r{i}": noise(2, 32, 8, seed=i) / 3 for i in range(2)}
    model = model_of(body, {"x": noise(3, 1, 5)}, constants, axes={"x": ["steps", 1, 5]})
    session, lengths = session_of(model), range(3, 33)
    for feeds in ({"x": noise(n, 1, 5)} for n in lengths):
        assert_close(session.run(None, feeds), ort(model, feeds))
    assert session.stats.plans_built <= 3
    assert session.stats.readbacks == len(lengths)


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_beyond_the_steps_is_refused(length, device):
    layer = recurrent("GRU", size=3, steps=3, inputs="l")
    with pytest.raises(pyweb.InputError, match=r"GRU node.*outside .*, 3\]"):
        session_of(layer.model(), device=device).run(None, layer.feeds | {"l": np.int32([length])})


@pytest.mark.parametrize(
    ("attribute", "constants", "message"),
    [
        ('activations = ["Tanh"]', {}, "needs 3 activations, but has 1"),
        ('activations = ["Tanh", "Tanh", "Gelu"]', {}, "activations='gelu'"),
        ("clip = -1.0", {}, "clip=-1.0 is negative"),
        ("layout = 2", {}, "layout=2"),
        ("layout = 0", {"r": noise(1, 9, 3)}, r"R is .* must have the shape \[1, 12, 3\]"),
        ("layout = 0", {"b": noise(1, 12)}, r"B is .* must have the shape \[1, 24\]"),
    ],
)
def test_a_malformed_layer_is_refused(attribute, constants, message):
    layer = recurrent("LSTM", attribute, size=3, steps=2)
    model = layer._replace(constants=layer.constants | constants).model()
    with pytest.raises(pyweb.Error, match=message):
        session_of(model).run(None, layer.feeds)


@pytest.mark.parametrize(
    ("rule", "options", "variants"),
    [
        ("linear", {"depth": 8, "heads": (6, 2, 0)}, "hardware"),
        ("gated", {"depth": 7, "by_key": True}, "hardware"),
        ("delta", {"depth": 1, "heads": (2, 2, 4)}, "software"),
        ("gated_delta", {"depth": 130, "by_key": True}, "software"),
    ],
)
def test_linear_attention(rule, options, variants):
    layer = linear_attention(rule, tokens=5, width=35, **options)
    beside(reference, layer, variants, opset=LINEAR_ATTENTION_OPSET)
    beside(reference, layer, device="cpu", opset=LINEAR_ATTENTION_OPSET)


def test_linear_attention_takes_one_plan_and_no_wait_for_any_length():
    layers = [linear_attention("gated_delta", tokens=n, depth=4, width=4) for n in (9, 1, 2, 70)]
    axes = {name: [2, "tokens", x.shape[2]] for name, x in layers[0].feeds.items() if x.ndim == 3}
    model = layers[0].model(axes=axes, opset=LINEAR_ATTENTION_OPSET)
    session = session_of(model)
    for layer in layers:
        assert_close(session.run(None, layer.feeds), reference(model, layer.feeds))
    assert (session.stats.plans_built, session.stats.readbacks) == (1, len(layers))


@pytest.mark.parametrize("heads", [(3, 2, 0), (2, 2, 3)])
def test_heads_that_cannot_be_shared_are_refused(heads):
    layer = linear_attention("linear", tokens=2, depth=2, width=2, heads=heads)
    with pytest.raises(pyweb.Error, match="=3 is not a positive multiple of kv_num_heads=2"):
        session_of(layer.model(opset=LINEAR_ATTENTION_OPSET)).run(None, layer.feeds)
