"""Checkpoints, LoRA and exports."""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import pyweb
from pyweb.training import SGD, AdamW, LoRA
from tests.graphs import assert_close, model_of, noise, ort
from tests.quantized import codes
from tests.training.models import WEIGHTS, assert_same, batch, mlp, noisy, trainer_of

BATCHES = [batch(seed=seed) for seed in range(7)]


def test_a_resumed_run_continues_bit_for_bit(tmp_path):
    settings = {"optimizer": AdamW(lambda update: 0.1 / (1 + update)), "accumulate": 2}
    first, second = (trainer_of(noisy(), seed=seed, **settings) for seed in (3, 0))
    first.fit(BATCHES[:3])
    first.save(tmp_path / "run.safetensors")
    stored = safetensors.numpy.load_file(tmp_path / "run.safetensors")
    assert_same({name: stored[f"weights/{name}"] for name in first.weights()}, first.weights())
    second.load(tmp_path / "run.safetensors")
    assert second.fit(BATCHES[3:]) == first.fit(BATCHES[3:])
    assert_same(second.weights(), first.weights())


def test_version_1_of_a_checkpoint_opens(tmp_path):
    (tmp_path / "model.onnx").write_bytes(data := mlp().SerializeToString())
    metadata = {"format": "pyweb-checkpoint", "version": "1", "steps": "9", "seed": "4"}
    arrays = {f"{kind}/head.bias": noise(3) for kind in ("weights", "velocity")}
    safetensors.numpy.save_file(
        arrays | {"counts": np.int32([7, 2, 0])},
        tmp_path / "run",
        metadata | {"model": hashlib.sha256(data).hexdigest()},
    )
    trainer = trainer_of(tmp_path / "model.onnx", "head.bias", optimizer=SGD(momentum=0.5))
    trainer.load(tmp_path / "run")
    assert (trainer.steps, trainer.skipped_updates()) == (9, 2)
    assert_same(trainer.weights(), {"head.bias": noise(3)})


def test_checkpoints_that_do_not_fit_change_nothing(tmp_path):
    path, trainer = tmp_path / "run", trainer_of()
    for other, message in [
        (trainer_of(mlp("h = Relu(a)")), "another model"),
        (trainer_of(optimizer=SGD()), "another train, lora, optimizer"),
    ]:
        other.fit(BATCHES[:1])
        other.save(path)
        with pytest.raises(pyweb.InputError, match=message):
            trainer.load(path)
    whole = path.read_bytes()
    for data in (whole[:-9], b"", whole.replace(b'"version": "1"', b'"version": "2"')):
        path.write_bytes(data)
        with pytest.raises(pyweb.ModelError, match="is no checkpoint that pyweb can read"):
            trainer.load(path)
    assert_same(trainer.weights(), WEIGHTS)


@pytest.mark.parametrize("method", ["save", "export"])
def test_a_write_that_fails_keeps_the_older_file(tmp_path, method):
    import resource
    import signal

    path, trainer = tmp_path / "old", trainer_of()
    path.write_text("older")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            getattr(trainer, method)(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (os.listdir(tmp_path), path.read_text()) == (["old"], "older")


def test_external_data_is_exported_beside_the_model_which_is_never_overwritten(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(mlp(), path, save_as_external_data=True, location="weights", size_threshold=0)
    trainer = trainer_of(path, "head.*", optimizer=SGD(0.5))
    trainer.fit(BATCHES)
    for target in (path, tmp_path / "weights"):
        with pytest.raises(pyweb.InputError, match="is the model that is being trained"):
            trainer.export(target)
    (tmp_path / "new").mkdir()
    trainer.export(tuned := Path(tmp_path, "new", "tuned.onnx"))
    assert_close(ort(tuned, batch()[0]), trainer.predict(batch()[0]))


def products(kind):
    x, four_bits = noise(5, 32), "com.microsoft.MatMulNBits <K = 32, N = 8, block_size = 16>"
    body, constants = {
        "MatMul": ("y = MatMul(x, w)", {"w": noise(32, 8) / 6}),
        "Gemm": ("y = Gemm <transB = 1, alpha = 0.5> (x, w)", {"w": noise(8, 32) / 6}),
        "shared": ("a = MatMul(x, w) y = MatMul(a, w)", {"w": noise(32, 32) / 6}),
        "MatMulNBits": (
            f"a = MatMul(x, v) y = {four_bits} (a, w, s)",
            {"v": noise(32, 32) / 6, "w": codes(8, 2, 8), "s": abs(noise(8, 2)) / 30},
        ),
    }[kind]
    return model_of(body, {"x": x}, constants), {"x": x}


@pytest.mark.parametrize(
    ("kind", "nodes"), [("MatMul", 1), ("Gemm", 1), ("shared", 10), ("MatMulNBits", 6)]
)
def test_lora_starts_as_the_model_learns_and_is_exported(tmp_path, kind, nodes):
    model, feeds = products(kind)
    trainer = trainer_of(model, (), lora=LoRA(rank=5), optimizer=AdamW(0.01))
    assert_close(trainer.predict(feeds), ort(model, feeds))
    losses = trainer.fit([(feeds, np.arange(5))] * 20)
    assert losses[-1] < losses[0] / 10
    assert all("/lora_" in name for name in trainer.weights())
    trainer.export(tmp_path / "tuned.onnx")
    assert_close(ort(tmp_path / "tuned.onnx", feeds), trainer.predict(feeds))
    assert len(onnx.load(tmp_path / "tuned.onnx").graph.node) == nodes
