"""Whole models: the trainer and `torch.compile`, beside PyTorch on its own."""

import copy
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pyweb.training import SGD, AdamW, Trainer
from tests.autodiff.checks import assert_gradients_close, options_for
from tests.graphs import FAMILIES, assert_close, ort
from tests.installing import ROOT, run
from tests.training import torch_models as models

pytestmark = pytest.mark.models
NAMES = ["resnet", "bert", "lstm", "llama"]


def gradients_of(model):
    return {name: x.grad.numpy().copy() for name, x in model.named_parameters()}


def curve(model, optimizer, x, labels, steps, before_update=lambda: None):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = models.loss_of(model, x, labels)
        loss.backward()
        before_update()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("name", NAMES)
def test_gradients_and_fifty_steps(tmp_path, name):
    model, x, labels = models.build(name)
    path = models.exported(copy.deepcopy(model), x, tmp_path / "model.onnx")
    reference = copy.deepcopy(model)
    models.loss_of(reference, x, labels).backward()
    wanted, batch = gradients_of(reference), ({"x": x}, labels)
    for family in FAMILIES:
        trainer = Trainer(path, train=list(wanted), options=options_for(family))
        assert_gradients_close(trainer.gradients(*batch), wanted)
    trainer = Trainer(path, train=list(wanted), optimizer=AdamW(1e-3), clip=1.0)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    clip = lambda: torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # noqa: E731
    losses = curve(model, optimizer, x, labels, 50, clip)
    assert losses[-1] < 0.7 * losses[0]
    assert_close([np.array(trainer.fit([batch] * 50))], [np.array(losses)], 1e-3)
    assert trainer.stats.plans_built == 1
    trainer.export(tmp_path / "tuned.onnx")
    assert_close(trainer.predict(batch[0])[:1], [model.eval()(x).detach().numpy()], 5e-3)
    assert_close(ort(tmp_path / "tuned.onnx", {"x": x.numpy()}), trainer.predict(batch[0]), 1e-4)


@pytest.mark.parametrize("name", ["bert", "resnet-18", "convnext", "swin", "qwen3", "lstm"])
def test_a_module_follows_pytorch_for_twenty_steps(name):
    model, x, labels = models.build(name)
    # At 0.01, PyTorch's ResNet drifts from itself by 6e-4 if its input changes in the last bit.
    rate = 0.002 if name == "resnet-18" else 0.01
    trainer = Trainer(model, optimizer=SGD(rate, momentum=0.5))
    got = trainer.fit([({"x": x}, labels)] * 20)
    losses = curve(model, torch.optim.SGD(model.parameters(), rate, 0.5), x, labels, 20)
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(got, losses, rtol=0, atol=1e-3)
    model.load_state_dict(trainer.weights())
    assert_close(trainer.predict({"x": x[:3]}), [model.eval()(x[:3]).detach().numpy()], 1e-3)


def test_sgd_with_all_its_options(tmp_path):
    model, x, labels = models.build("lstm")
    options = {"lr": 0.3, "momentum": 0.8, "nesterov": True, "weight_decay": 0.01}
    path, names = models.exported(model, x, tmp_path / "model.onnx"), dict(model.named_parameters())
    got = Trainer(path, train=list(names), optimizer=SGD(**options)).fit([({"x": x}, labels)] * 20)
    losses = curve(model, torch.optim.SGD(model.parameters(), **options), x, labels, 20)
    assert_close([np.array(got)], [np.array(losses)], 1e-3)


@pytest.mark.parametrize("name", ["resnet", "bert", "llama", "convnext", "swin", "qwen3"])
def test_torch_compile_trains_and_infers(name):
    torch.compiler.reset()  # these models share a `forward`, which Dynamo compiles only 8 times
    model, x, labels = models.build(name)
    own = copy.deepcopy(model)
    compiled = torch.compile(own, backend="pyweb", fullgraph=True)
    for each in (model, compiled):
        models.loss_of(each, x, labels).backward()
    assert_gradients_close(gradients_of(own), gradients_of(model))
    got, wanted = (
        curve(each, torch.optim.SGD(each.parameters(), 0.05), x[:3], labels[:3], 8)
        for each in (compiled, model)
    )
    assert_close([np.array(got)], [np.array(wanted)], 1e-3)
    with torch.no_grad():
        assert_close([compiled.eval()(x).numpy()], [model.eval()(x).numpy()], 1e-3)


def test_two_processes_train_as_one():
    torchrun = [Path(sys.executable).with_name("torchrun"), "--master-addr", "127.0.0.1"]
    printed = [
        run(*torchrun, "--nproc-per-node", n, ROOT / "examples/distributed.py") for n in "12"
    ]
    losses = list(map(float, re.findall(r"is (\d\.\d+)", "".join(printed))))
    assert losses == pytest.approx([losses[0]] * 3, abs=1e-4)
    assert losses[0] < 0.1
