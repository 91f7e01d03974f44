"""Steps, losses and optimizers, beside NumPy."""

import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pyweb
from pyweb.training import SGD, AdamW, LoRA
from pyweb.training.inspection import explain_step
from tests.autodiff.checks import assert_gradients_close
from tests.graphs import assert_close, ints, model_of, noise, ort
from tests.training.models import (
    NORM,
    WEIGHTS,
    assert_same,
    batch,
    logits_of,
    mlp,
    noisy,
    trainer_of,
)

FEEDS, LABELS = batch()
Y, TARGET = logits_of(FEEDS["x"]), abs(np.tanh(noise(5, 3)))
LOG_P = Y - np.log(np.exp(Y).sum(1, keepdims=True))
SOME = ints(2, -100, 0, -100, 1)


def absolute_error(op, output, target, weight):
    return op.Abs(output - target) * weight


@pytest.mark.parametrize(
    ("loss", "labels", "value"),
    [
        ("cross_entropy", LABELS.tolist(), -LOG_P[range(5), LABELS].mean()),
        ("cross_entropy", SOME.astype(np.int8), -LOG_P[[0, 2, 4], [2, 0, 1]].mean()),
        ("cross_entropy", np.full(5, -100), 0),
        ("cross_entropy", TARGET.astype(float), -(TARGET * LOG_P).sum(1).mean()),
        ("squared_error", TARGET, ((Y - TARGET) ** 2).mean()),
        ("binary_cross_entropy", TARGET > 0.5, (np.log1p(np.exp(Y)) - Y * (TARGET > 0.5)).mean()),
        ("y", None, Y.mean()),
        (absolute_error, (TARGET, 2.0), 2 * abs(Y - TARGET).mean()),
    ],
)
def test_losses(loss, labels, value):
    trainer = trainer_of(loss=loss)
    assert trainer.evaluate(FEEDS, labels) == pytest.approx(value, abs=1e-5)
    assert float(trainer.step(FEEDS, labels)) == pytest.approx(value, abs=1e-5)


def test_cross_entropy_looks_past_a_last_softmax():
    trainer = trainer_of(mlp(last="p = Softmax(y)", outputs=["p"]), "head.bias")
    wanted = (np.exp(LOG_P) - np.eye(3)[LABELS]).mean(0)
    assert_gradients_close(trainer.gradients(FEEDS, LABELS), {"head.bias": wanted})
    assert_close(trainer.predict(FEEDS), [np.exp(LOG_P)])
    assert_same(trainer.weights(), {"head.bias": WEIGHTS["head.bias"]})


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_adamw_with_clipping_and_a_schedule(device):
    optimizer = AdamW(lambda update: 0.1 / (1 + update), weight_decay=0.1)
    trainer = trainer_of(optimizer=optimizer, clip=0.2, device=device)
    weights, first, second = dict(WEIGHTS), *(dict.fromkeys(WEIGHTS, 0) for _ in range(2))
    for step in range(1, 5):
        gradients = trainer.gradients(*batch(seed=step))
        factor = 0.2 / np.sqrt(sum((x**2).sum() for x in gradients.values()))
        assert factor < 1
        trainer.step(*batch(seed=step))
        for name, x in gradients.items():
            first[name] = 0.9 * first[name] + 0.1 * x * factor
            second[name] = 0.999 * second[name] + 0.001 * (x * factor) ** 2
            root = np.sqrt(second[name] / (1 - 0.999**step)) + 1e-8
            change = first[name] / (1 - 0.9**step) / root + 0.1 * weights[name]
            weights[name] = weights[name] - 0.1 / step * change
    assert_gradients_close(trainer.weights(), weights, 1e-5)


def test_accumulating_equals_one_large_batch():
    whole, parts = (trainer_of(optimizer=SGD(0.5, momentum=0.5), accumulate=n) for n in (1, 3))
    for seed in range(2):
        feeds, labels = batch(12, seed)
        whole.step(feeds, labels)
        for start in range(3):
            parts.step({"x": feeds["x"][start::3]}, labels[start::3])
    assert_gradients_close(parts.weights(), whole.weights(), 1e-6)


def test_a_step_is_one_plan_with_flat_memory_and_no_readback():
    trainer = trainer_of()
    for size in (40, 7, 13):
        loss = trainer.step(*batch(size))
    before = trainer.stats
    for size in range(2, 40):
        trainer.optimizer.lr *= 0.9
        loss = trainer.step(*batch(size))
    assert repr(loss) == "<loss of step 41: on the GPU>"
    assert float(loss) > 0
    after = trainer.stats
    assert (after.plans_built, after.programs_compiled) == (1, before.programs_compiled)
    assert (after.gpu_bytes, after.readbacks) == (before.gpu_bytes, 1)


@pytest.mark.parametrize(
    "settings",
    [{}, {"clip": 1, "accumulate": 2}, {"optimizer": SGD(momentum=0.9, weight_decay=0.1)}],
)
def test_a_weight_and_its_slots_are_updated_in_one_dispatch(settings):
    kernels = explain_step(trainer_of(**settings), FEEDS, LABELS).kernels
    updated = [x.program.updated for x in kernels if x.program.updated]
    slots = 1 if "optimizer" in settings else 2
    assert updated == [slots] * len(WEIGHTS)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_loss_that_is_not_finite_skips_its_update(accumulate):
    trainer, clean = (trainer_of(noisy(), accumulate=accumulate) for _ in range(2))
    with pytest.warns(RuntimeWarning, match="step 1 skipped its update, because its loss is nan"):
        float(trainer.step({"x": FEEDS["x"] * np.nan}, LABELS))
    assert_same(trainer.weights(), clean.weights())
    assert np.isfinite(trainer.fit([batch()] * 3)).all()
    assert trainer.skipped_updates() == 1
    assert all(np.isfinite(x).all() for x in trainer.weights().values())


@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_label_out_of_range_changes_nothing(label):
    trainer = trainer_of()
    with pytest.raises(pyweb.InputError, match=r"range|32 bits"):
        float(trainer.step(FEEDS, ints(0, 1, label, 0, 1)))
    assert_same(trainer.weights(), WEIGHTS)


def test_dropout_and_batch_norm_have_two_modes(tmp_path):
    trainer = trainer_of(noisy(), optimizer=SGD(0))
    assert_close(trainer.predict(FEEDS), ort(noisy(), FEEDS))
    losses = trainer.fit([(FEEDS, LABELS)], epochs=2)
    assert losses[0] != losses[1]
    assert losses == trainer_of(noisy(), optimizer=SGD(0)).fit([(FEEDS, LABELS)] * 2)
    assert losses != trainer_of(noisy(), optimizer=SGD(0), seed=1).fit([(FEEDS, LABELS)] * 2)
    a = FEEDS["x"] @ WEIGHTS["body.weight"] + WEIGHTS["body.bias"]
    for name, now in {"mean": a.mean(0), "variance": a.var(0, ddof=1)}.items():
        assert_close([trainer.weights()[name]], [0.81 * NORM[name] + 0.19 * now])
    trainer.export(tmp_path / "tuned.onnx")
    assert_close(trainer.predict(FEEDS), ort(tmp_path / "tuned.onnx", FEEDS))


def test_float16_weights_add_up_updates_that_they_could_not_hold(tmp_path):
    model = mlp(dtype=np.float16)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    trainer = trainer_of(model, "head.bias", loss="y", optimizer=SGD(3e-6))
    feeds, start = batch(dtype=np.float16)[0], trainer.weights()["head.bias"]
    assert (np.float16(start - 1e-6) == start).all()
    trainer.fit([feeds] * 300)
    np.testing.assert_allclose(start - trainer.weights()["head.bias"], 3e-4, rtol=0.02)
    trainer.export(tmp_path / "tuned.onnx")
    assert_close(trainer.predict(feeds), ort(tmp_path / "tuned.onnx", feeds))


def test_a_loop_whose_end_data_decides():
    halving = """h = Loop("", yes, a) <body = g (int64 i, bool c, float[b, w] s) => (d, n) {
        n = Mul(s, half) m = ReduceMax <keepdims = 0> (n) d = Greater(m, half) }>"""
    model = mlp(halving, {"yes": np.array(True), "half": np.float32(0.5)})
    trainer = trainer_of(model, train="body.bias", loss="y", optimizer=SGD(lr=1))
    bias = WEIGHTS["body.bias"]
    for x in (FEEDS["x"], FEEDS["x"] * 10, FEEDS["x"]):
        trainer.step({"x": x})
        largest = (x @ WEIGHTS["body.weight"] + bias).max()
        bias = bias - WEIGHTS["head.weight"].mean(0) / 2 ** np.ceil(np.log2(2 * largest))
        assert_close([trainer.weights()["body.bias"]], [np.float32(bias)])


ROUNDED = "q = QuantizeLinear(a, step) h = DequantizeLinear(q, step)"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": "haed.*"}, r"'haed.\*' matches no .* nearest are \['head."),
        ({"train": ()}, "nothing is to be trained"),
        ({"lora": LoRA("query")}, "'query' matches no product"),
        ({"loss": "hinge"}, "none of the losses"),
        ({"output": "z"}, "no output 'z'"),
        ({"accumulate": 0}, "at least 1"),
        ({"model": mlp("[steps] h = Floor(a)")}, "'steps'.* has no gradient"),
        (
            {"model": mlp(ROUNDED, {"step": np.float32(0.1)}), "train": "body.*"},
            "QuantizeLinear.* has no gradient",
        ),
        ({"model": mlp(outputs=["h", "y"])}, r"does not depend on \['head.weight"),
    ],
)
def test_refusals_when_a_trainer_is_made(settings, message):
    with pytest.raises(pyweb.Error, match=message):
        trainer_of(**settings)


@pytest.mark.parametrize(
    ("loss", "labels", "message"),
    [
        ("cross_entropy", None, "takes one array of labels"),
        ("cross_entropy", list("abcab"), "Pass numbers"),
        ("cross_entropy", LABELS[:4], "takes integers of the shape"),
        ("squared_error", TARGET[:1], "takes that shape too"),
    ],
)
def test_labels_that_do_not_fit(loss, labels, message):
    trainer = trainer_of(loss=loss)
    with pytest.raises(pyweb.InputError, match=message):
        trainer.step(FEEDS, labels)
    assert trainer.steps == 0


def test_memory_grows_linearly_with_the_nodes():
    def peak(layers):
        body = " ".join(f"a{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(a{i})" for i in range(layers))
        feeds, weights = {"x0": noise(3, 4)}, {f"w{i}": noise(4, 4, seed=i) for i in range(layers)}
        model = model_of(body, feeds, weights, [f"x{layers}"])
        tracemalloc.start()
        try:
            explain_step(trainer_of(model), feeds, ints(0, 1, 2))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    _, small, large = map(peak, (2, 10, 60))
    assert large < 7 * small


def test_fit_refuses_to_read_a_generator_twice():
    with pytest.raises(pyweb.InputError, match="only once"):
        trainer_of().fit((batch() for _ in range(2)), epochs=2)


def test_a_convnet_learns_digits(tmp_path):
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, held_out, labels, answers = train_test_split(images, digits.target, random_state=0)
    body = """a = Conv <pads = [1, 1, 1, 1]> (x, w1) b = Relu(a)
        c = Conv <pads = [1, 1, 1, 1]> (b, w2) d = Relu(c)
        e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
        f = Flatten(e) y = Gemm(f, w3, b3)"""
    weights = {"w1": noise(8, 1, 3, 3) / 3, "w2": noise(16, 8, 3, 3) / 8, "w3": noise(256, 10) / 16}
    model = model_of(body, {"x": x}, weights | {"b3": noise(10) / 9}, axes={"x": ["n", 1, 8, 8]})
    trainer = trainer_of(model, optimizer=AdamW(5e-3))
    batches = [({"x": x[i : i + 32]}, labels[i : i + 32]) for i in range(0, len(x), 32)]
    trainer.fit(batches, epochs=8)
    trainer.export(tmp_path / "digits.onnx")
    assert (ort(tmp_path / "digits.onnx", {"x": held_out})[0].argmax(1) == answers).mean() >= 0.97
