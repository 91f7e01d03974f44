"""Checkpoints, LoRA and exports."""

import hashlib
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import pyweb
from pyweb.training import SGD, AdamW, LoRA
from tests.autodiff.checks import assert_gradients_close
from tests.graphs import assert_close, model_of, noise, ort
from tests.quantized import codes
from tests.released.checkpoints import LATER, RUNS, train_until, trainer_for
from tests.released.releases import releases_with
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


@pytest.mark.parametrize("release", releases_with("checkpoints"), ids=lambda x: x.name)
@pytest.mark.parametrize("name", RUNS)
def test_a_releases_checkpoint_goes_on_as_it_did_there(tmp_path, release, name):
    folder = release / "checkpoints"
    trainer = trainer_for(folder, name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.load(folder / f"{name}.safetensors")
    assert len(caught) == (name == "with-a-constant" and release.name == "0.1.0")
    trainer.save(tmp_path / "again")
    with warnings.catch_warnings(action="ignore"):
        (trainer := trainer_for(folder, name)).load(tmp_path / "again")
    wanted = safetensors.numpy.load_file(folder / f"{name}-later.safetensors")
    assert_gradients_close(train_until(trainer, LATER).weights(), wanted, 1e-5)


def test_a_checkpoint_has_the_optimizers_settings_and_loras(tmp_path):
    first, second = (trainer_of(optimizer=SGD(1.0, momentum=0.5), device="cpu") for _ in range(2))
    first.step(*BATCHES[0])
    first.optimizer.lr, first.optimizer.weight_decay = 0.01, 0.3
    first.save(tmp_path / "run")
    second.load(tmp_path / "run")
    assert second.optimizer == SGD(0.01, momentum=0.5, weight_decay=0.3)
    assert second.fit(BATCHES) == first.fit(BATCHES)
    trainer_of(train=(), lora=LoRA(alpha=1), device="cpu").save(tmp_path / "run")
    with pytest.raises(pyweb.InputError, match=r"1.0 for LoRA's alpha, but this trainer has 16"):
        trainer_of(train=(), lora=LoRA(), device="cpu").load(tmp_path / "run")


def test_checkpoints_that_do_not_fit_change_nothing(tmp_path):
    path, trainer = tmp_path / "run", trainer_of()
    for other, message in [
        (trainer_of(mlp("h = Relu(a)")), "another model"),
        (trainer_of(optimizer=SGD()), "saved with 'SGD' for optimizer"),
        (trainer_of(train="head.*"), "another train, lora, optimizer"),
        (trainer_of(clip=1), "saved with 1.0 for clip"),
        (trainer_of(optimizer=AdamW(lambda _: 0.1)), "saved with 'a function' for lr"),
    ]:
        other.fit(BATCHES[:1])
        other.save(path)
        with pytest.raises(pyweb.InputError, match=message):
            trainer.load(path)
    trainer_of().save(path)
    whole = path.read_bytes()
    edits = [(b'"version": "2"', b'"version": "3"'), (b'"steps"', b'"stepz"'), (b"0.001", b"0.002")]
    damaged = [whole[:-9], b"", whole + b" ", whole[:-20] + b"?" + whole[-19:]]
    for data in (*damaged, *(whole.replace(*edit) for edit in edits)):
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
