"""Programs that follow the manual of release 2c7c40a, on tiny models. They pass on it too.

Where today's manual spells something differently, they keep the old spelling.
"""

import asyncio
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from pyweb.host.cli import main

import pyweb
from pyweb.training import SGD, AdamW, LoRA, Trainer
from tests.decoders import PROMPT, decoder, greedy_tokens
from tests.graphs import assert_close, model_of, noise

X, W, B = noise(6, 4), noise(4, 3, seed=1), noise(3, seed=2)
Y, LABELS = np.float32(np.float64(X) @ W + B), np.arange(6) % 3


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = 'p = MatMul(x, "classifier.weight") y = Add(p, "classifier.bias")'
    weights = {"classifier.weight": W, "classifier.bias": B}
    onnx.save(model_of(body, {"x": X}, weights, axes={"x": ["n", 4]}), "model.onnx")


def test_a_session():
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", "hardware, matmul=gemv")
    options.add_session_config_entry("pyweb.float32_activations", "1")
    options.enable_profiling = True
    with pyweb.InferenceSession("model.onnx", options, device="auto", strict=False) as session:
        session.warmup({"x": (6, 4)})
        assert_close(session.run(None, {"x": X}), [Y])
        assert session.check({"x": X}, tolerance=None) is None
        assert (session.stats.plans_built > 0, list(session.stats.host_nodes)) == (True, [])
        with open(session.end_profiling()) as trace:
            assert json.load(trace)

    async def awaited():
        session = await pyweb.InferenceSession.create("model.onnx")
        return await session.run_async(None, {"x": X})

    assert_close(asyncio.run(awaited()), [Y])


def test_tensors_on_the_gpu():
    session = pyweb.InferenceSession("model.onnx")
    value = pyweb.OrtValue.ortvalue_from_numpy(0 * X, "webgpu")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "webgpu")
    value.update_inplace(X)
    session.run_with_iobinding(binding)
    assert_close([binding.get_outputs()[0].numpy()], [Y])
    same = pyweb.OrtValue.from_buffer(value.data_ptr(), X.shape, np.float32, session.device)
    assert_close([session.run_with_ort_values(None, {"x": same})[0].numpy()], [Y])


def test_install():
    with pyweb.install(device="webgpu"):
        session = onnxruntime.InferenceSession("model.onnx")
        assert session.get_providers()[0] == "WebGpuExecutionProvider"
        assert_close(session.run(None, {"x": X}), [Y])


def test_custom_operators():
    @pyweb.custom_op("org.released", "Gated")
    def gated(op, x, gate, *, scale=1.0):
        return op.Mul(op.Mul(x, op.Sigmoid(gate)), scale)

    wgsl = "fn element(i: u32) -> f32 { return x0(i + u32(lag)) - x0(i); }"

    @pyweb.custom_kernel("org.released", "Difference", wgsl)
    def difference(x, *, lag=1):
        return [x[0] - lag]

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "org.released": 1]>
        g (float[n] x) => (float[m] y) {
            g = org.released.Gated <scale = 2.0> (x, x)
            y = org.released.Difference <lag = 2> (g)
        }""")
    x = X.ravel()
    g = 2 * x / (1 + np.exp(-x))
    assert_close(pyweb.InferenceSession(model).run(None, {"x": x}), [g[2:] - g[:-2]])


def test_generating():
    session, wanted = pyweb.InferenceSession(decoder()), greedy_tokens(decoder(), 8)
    stream = pyweb.generate(session, PROMPT, stop=[wanted[3]])
    assert (list(stream), stream.finish_reason) == (wanted[: wanted.index(wanted[3])], "stop")
    conversation = pyweb.Conversation()
    answer = list(pyweb.generate(session, PROMPT, max_tokens=4, conversation=conversation))
    stream = pyweb.generate(session, PROMPT + answer, max_tokens=4, conversation=conversation)
    assert answer + list(stream) == wanted
    assert stream.cached_tokens >= len(PROMPT)
    batch = pyweb.generate_batch(session, [PROMPT, PROMPT + answer], max_tokens=4)
    assert batch.collect() == [wanted[:4], wanted[4:]]
    assert list(batch.finish_reasons) == ["max_tokens"] * 2


def test_a_trainer():
    def trainer_of():
        optimizer = AdamW(lr=0.1)
        return Trainer(
            "model.onnx", train=["classifier.*"], loss="cross_entropy", optimizer=optimizer
        )

    trainer = trainer_of()
    losses = [float(trainer.step({"x": X}, LABELS)) for _ in range(3)]
    exact = np.log(np.exp(Y).sum(1)) - Y[range(6), LABELS]
    assert losses[0] == pytest.approx(exact.mean(), rel=1e-4)
    trainer.optimizer.lr = 0.05
    assert trainer.fit([({"x": X}, LABELS)], epochs=2)[-1] < losses[0]
    assert (trainer.steps, trainer.skipped_updates()) == (5, 0)
    trainer.export("tuned.onnx")
    tuned = onnxruntime.InferenceSession("tuned.onnx").run(None, {"x": X})
    assert_close(trainer.predict({"x": X}), tuned)
    trainer.save("run.safetensors")
    (again := trainer_of()).load("run.safetensors")
    np.testing.assert_equal(again.weights(), trainer.weights())


def test_a_loss_function():
    def absolute_error(op, output, target):
        return op.Abs(output - target)

    trainer = Trainer("model.onnx", train="*", loss=absolute_error, optimizer=SGD(), device="cpu")
    assert float(trainer.evaluate({"x": X}, Y + 2)) == pytest.approx(2)
    gradients = trainer.gradients({"x": X}, Y + 2)
    np.testing.assert_allclose(gradients["classifier.bias"], [-1 / 3] * 3, rtol=1e-5)


def test_lora_on_a_language_model():
    lora, ids = LoRA(rank=8, alpha=16), PROMPT
    trainer = Trainer(decoder("genai", 4), lora=lora, optimizer=AdamW(lr=2e-3), device="cpu")
    losses = trainer.fit([({"input_ids": np.array([ids[:-1]])}, np.array([ids[1:]]))], epochs=3)
    assert losses[-1] < losses[0]
    trainer.export("tuned.onnx")
    assert onnxruntime.InferenceSession("tuned.onnx").get_outputs()[0].name == "logits"


def test_commands():
    np.savez("inputs.npz", X)
    for command in [
        "run model.onnx -i inputs.npz -o outputs.npz",
        "explain model.onnx -i inputs.npz --variants matmul=tiled --wgsl 1",
        "profile model.onnx --dim n=6 --trace trace.json",
        "check model.onnx -i inputs.npz",
        "quantize model.onnx --to float16 -i inputs.npz",
    ]:
        assert main(command.split()) == 0, command
    assert_close([np.load("outputs.npz")["y"]], [Y])
