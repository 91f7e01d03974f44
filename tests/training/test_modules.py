"""`Trainer(module)` beside PyTorch's own training."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import pyweb
from pyweb.training import SGD, AdamW, Trainer

pytestmark = pytest.mark.xdist_group("torch")


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -0.5 * gradient


class Net(nn.Module):
    """It has a tie, a padding row, frozen and unused parameters, and batch norms in both modes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(7, 4, padding_idx=0), nn.Linear(4, 7)
        self.learning, self.still = nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval()
        self.frozen, self.unused = nn.Linear(4, 4).requires_grad_(False), nn.Linear(2, 2)
        self.head.weight = self.words.weight
        self.register_buffer("average", torch.zeros(4))

    def forward(self, tokens, scale=1.0):
        h = Reversed.apply(self.frozen(self.words(tokens))) * scale
        h = self.still(self.learning(h.transpose(1, 2))).transpose(1, 2)
        if self.training:
            self.average = 0.9 * self.average + 0.1 * h.detach().square().mean((0, 1))
        return {"logits": self.head(h + self.average), "hidden": h}


def batch(rows, length):
    tokens = torch.arange(rows * length).view(rows, length) * 3 % 7
    return {"tokens": tokens, "scale": 2.0}, (tokens + 1) % 7


@pytest.mark.parametrize(("device", "accumulate"), [("webgpu", 1), ("cpu", 2)])
def test_a_module_trains_as_in_pytorch_at_any_size(tmp_path, device, accumulate):
    net, settings = Net(), {"optimizer": AdamW(0.02, eps=1e-3), "accumulate": accumulate}
    trainer, before = Trainer(net, device=device, **settings), copy.deepcopy(net.state_dict())
    batches = [batch(*x) for x in [(5, 6), (6, 9), (7, 7), (8, 5)]]
    got = trainer.fit(batches)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    optimizer = torch.optim.AdamW(net.parameters(), 0.02, eps=1e-3)
    for step, (feeds, labels) in enumerate(batches):
        loss = nn.functional.cross_entropy(net(**feeds)["logits"].transpose(1, 2), labels)
        (loss / accumulate).backward()
        if (step + 1) % accumulate == 0:
            optimizer.step(), optimizer.zero_grad()
        assert got[step] == pytest.approx(loss.item(), abs=1e-4)
    torch.testing.assert_close(trainer.weights(), net.state_dict(), rtol=1e-3, atol=1e-4)
    assert trainer.frozen == {"frozen.weight": (4, 4), "frozen.bias": (4,)}
    trainer.save(tmp_path / "run")
    (resumed := Trainer(Net(), device=device, **settings)).load(tmp_path / "run")
    (tuned := Net()).load_state_dict(resumed.weights())
    wanted = [x.detach().numpy() for x in tuned.eval()(**batch(1, 3)[0]).values()]
    for x, y in zip(trainer.predict(batch(1, 3)[0]), wanted, strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5)
    assert net.training and not net.still.training


def test_new_sizes_need_no_new_plan():
    trainer = Trainer(nn.Sequential(nn.Linear(3, 2)), optimizer=SGD(), loss="output")
    trainer.fit([{"input": np.ones((rows, 3))} for rows in (9, 12, 30, 17)])
    assert trainer.stats.plans_built == 1


def test_dropout_follows_the_modules_mode():
    net = nn.Sequential(nn.Linear(3, 2000), nn.Dropout(0.25)).bfloat16()
    trainer, feeds = (
        Trainer(net, train="*.bias", loss="output", device="cpu"),
        {"input": [[1.0] * 3]},
    )
    assert (trainer.gradients(feeds)["0.bias"] == 0).mean() == pytest.approx(0.25, abs=0.03)
    net[1].eval()
    assert trainer.gradients(feeds)["0.bias"].all()


def test_a_last_sigmoid_gives_probabilities():
    net, x, labels = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()), torch.eye(3), torch.eye(3)[:, :1]
    trainer = Trainer(net, loss="binary_cross_entropy", device="cpu")
    nn.functional.binary_cross_entropy(net(x), labels).backward()
    got = trainer.gradients({"input": x}, labels)["0.weight"]
    np.testing.assert_allclose(got, net[0].weight.grad, atol=1e-6)


def _counting(module, y):
    module.calls += 1
    return y * module.calls


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda module, y: y if y.sum() > 0 else -y, "reads a tensor's values"),
        (lambda module, y: y * random.random(), "random numbers from Python"),
        (lambda module, y: y.digamma(), "aten.digamma"),
        (lambda module, y: y + module.listed[0], "second reference to 'bias'"),
        (lambda module, y: y.detach(), "depends on none"),
        (_counting, "changes its 'calls'"),
    ],
)
def test_what_a_plan_cannot_repeat_is_refused(change, message):
    net = nn.Linear(2, 2)
    net.calls, net.listed, bias = 0, [net.bias], net.bias
    net.register_forward_hook(lambda module, _, y: change(module, y))
    with pytest.raises(pyweb.UnsupportedError, match=message):
        Trainer(net, loss="output", device="cpu").step({"input": np.ones((2, 2))})
    assert net.bias is bias and net.calls == 0


def test_bad_feeds_and_labels():
    trainer, (feeds, labels) = Trainer(Net(), device="cpu"), batch(2, 3)
    with pytest.raises(pyweb.InputError, match="unexpected keyword argument 'ids'"):
        trainer.step({"ids": feeds["tokens"]}, labels)
    with pytest.raises(pyweb.InputError, match="out of range"):
        float(trainer.step(feeds | {"tokens": feeds["tokens"] - 1}, labels))
    torch.testing.assert_close(trainer.weights(), Net().state_dict())
