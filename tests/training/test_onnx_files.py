"""An ONNX file trains as its author meant or is refused, and its export is what `predict` runs."""

import copy
import functools
import io
import re

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import pyweb
from pyweb.training import SGD, Trainer
from tests.graphs import assert_close, ints, model_of, noise, ort
from tests.installing import ROOT

X, TARGET = torch.tensor([[0, 1, 2], [4, 2, 3]]), torch.tensor(noise(2, 3, 5))
TRAINING = torch.onnx.TrainingMode.TRAINING
pytestmark = [pytest.mark.xdist_group("exports"), pytest.mark.filterwarnings("ignore")]


class Net(nn.Module):
    """It has tied weights, equal ones, constants, a buffer, a batch norm and dropout."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.first, self.second = nn.LayerNorm(4), nn.LayerNorm(4)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Dropout(dropout), nn.Linear(4, 4, bias=False))
        self.conv, self.norm = nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3)
        self.head.weight = self.words.weight
        self.register_buffer("positions", torch.randn(3, 4))

    def forward(self, x):
        h = self.second(self.body(self.first(self.words(x) + self.positions)))
        h = self.norm(self.conv(h))
        return self.head(h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6))


@functools.cache
def exported(how):
    """`how` is the manual's recipe, or PyTorch's default export, or one of the older exporter."""
    if how == "the manual's":
        text = (ROOT / "docs/training.md").read_text("utf-8")
        call = re.search(r'torch\.onnx\.export\(module, \(x,\), "model.onnx", (.*)\)', text)[1]
        program = eval(f"torch.onnx.export(Net(), (X,), {call})")
        return program.model_proto.SerializeToString()
    if how == "default":
        return torch.onnx.export(Net().eval(), (X,), verbose=False).model_proto.SerializeToString()
    options = {
        "old": {},
        "old, unfolded": {"do_constant_folding": False},
        "old, training": {"do_constant_folding": False, "training": TRAINING},
    }[how]
    net, file = Net(dropout=0.5 * (how == "old, training")), io.BytesIO()
    torch.onnx.export(net, (X,), file, input_names=["x"], dynamo=False, **options)
    return file.getvalue()


def trainer_for(model, train, **settings):
    settings = {"loss": "squared_error", "optimizer": SGD(0.1), "device": "cpu", **settings}
    return Trainer(model, train=train, **settings)


def assert_export_is_predicts(trainer, feeds, path):
    trainer.export(path)
    onnx.checker.check_model(path)
    assert_close(ort(path, feeds), trainer.predict(feeds))
    assert_close(
        pyweb.InferenceSession(path, device="cpu").run(None, feeds), trainer.predict(feeds)
    )


@pytest.mark.parametrize(
    ("how", "train", "modules"),
    [
        ("the manual's", ["*"], "words first second body conv norm"),
        ("the manual's", ["words.*", "second.*"], "words second"),
        ("default", ["words.*", "body.*"], "words body"),
        ("old", ["words.*", "body.*", "first.*", "second.*"], "words body first second"),
        ("old", ["first.*"], "first"),
        ("old, unfolded", ["*.weight", "*.bias"], "words first second body conv norm"),
    ],
)
def test_a_file_follows_pytorch(tmp_path, how, train, modules):
    net, trainer, feeds = Net(), trainer_for(exported(how), train), {"x": X.numpy()}
    parameters = [x for name in modules.split() for x in getattr(net, name).parameters()]
    assert sorted(trainer.trained.values()) == sorted(tuple(x.shape) for x in parameters)
    net.norm.train("norm" in modules)
    optimizer = torch.optim.SGD(parameters, 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(net(X), TARGET)).backward()
        optimizer.step()
        assert float(trainer.step(feeds, TARGET)) == pytest.approx(loss.item(), rel=1e-4)
    for name, x in trainer.weights().items():
        assert_close([x], [net.state_dict()[name].numpy()], 1e-3)
    assert_close(trainer.predict(feeds), [net.eval()(X).detach().numpy()], 1e-4)
    assert_export_is_predicts(trainer, feeds, tmp_path / "tuned.onnx")


@pytest.mark.parametrize(
    ("how", "train", "message"),
    [
        ("default", "*", "stands for an equal tensor too"),
        ("default", "first.weight", "'first.weight', which stands for an equal tensor too"),
        ("default", "second.*", "'second.weight', which was merged with an equal tensor"),
        ("default", "conv.*", "was changed by the exporter's optimizer"),
        ("default", "norm.*", "or removed"),
        ("old", "conv.*", "was folded from parameters that the file does not name"),
        ("old, training", "*", "'positions', which may be a parameter or a buffer"),
    ],
)
def test_what_cannot_be_told_is_refused_with_the_export_that_works(how, train, message):
    with pytest.raises(pyweb.UnsupportedError, match=f"{message}.*optimize=False"):
        trainer_for(exported(how), train)


@pytest.mark.parametrize("train", [["body.*"], ["*.weight", "*.bias"]])
def test_a_file_in_training_mode_predicts_and_exports_for_inference(tmp_path, train):
    trainer, feeds = trainer_for(exported("old, training"), train), {"x": X.numpy()}
    net, stored = Net().eval(), onnx.load_from_string(exported("old, training")).graph.initializer
    statistics = {
        x.name: torch.tensor(numpy_helper.to_array(x)) for x in stored
    }  # tracing moved them
    net.load_state_dict(statistics, strict=False)
    assert_close(trainer.predict(feeds), [net(X).detach().numpy()])
    assert trainer.evaluate(feeds, TARGET) != float(trainer.step(feeds, TARGET))
    assert ("norm.running_mean" in trainer.weights()) == (train != ["body.*"])
    assert_export_is_predicts(trainer, feeds, tmp_path / "tuned.onnx")


def test_a_trainer_shows_what_it_trains():
    assert repr(trainer_for(exported("the manual's"), "body.*")).splitlines() == [
        "Trains 36 parameters in 3 tensors (40.0%), and leaves 54 in 9 frozen.",
        "  body.*.weight [4, 4] × 2",
        "  body.0.bias [4]",
    ]


FEEDS = {"x": noise(3, 4)}


def test_a_wildcard_trains_no_constant():
    body = """c = Sub(x, average) a = MatMul(c, w) b = Add(a, shift) p = Pow(b, two)
        e = Add(p, epsilon) s = Mul(e, scale) m = Add(s, mask) k = Mul(m, keep) t = Softmax(k)
        l = Clip(t, low) o = MatMul(l, last) y = Add(o, offset)"""
    weights = {"w": noise(4, 4), "shift": noise(4), "last": noise(4, 1), "offset": noise(1)}
    constants = {"two": 2, "epsilon": 1e-6, "scale": [0.125], "low": 0, "average": noise(4, seed=1)}
    constants |= {"mask": [0, 0, 0, -1e9], "keep": [1, 0, 1, 1]}
    model = model_of(body, FEEDS, weights | {k: np.float32(x) for k, x in constants.items()})
    assert trainer_for(model, "*").trained.keys() == weights.keys()
    assert trainer_for(model, ["scale"]).trained == {"scale": (1,)}


def test_weights_that_may_have_been_merged_are_trained_only_by_name():
    body = "a = LayerNormalization(x, ones) b = MatMul(a, w) y = LayerNormalization(b, ones)"
    model = model_of(body, FEEDS, {"ones": np.ones(4, np.float32), "w": noise(4, 4)})
    with pytest.raises(pyweb.UnsupportedError, match="as weights that were merged have"):
        trainer_for(model, "*")
    assert len(trainer_for(model, ["*", "ones"]).trained) == 2


@pytest.mark.parametrize("train", ["w", "*"])
def test_an_export_has_every_source_of_weights(tmp_path, train):
    body = """a = MatMul(x, w) b = Add(a, added) c = Add(b, sparse)
        k = Constant <value = float[4] {1, 2, 3, 4}> () d = Mul(c, k)
        y = If(yes) <then_branch = t () => (float[n, 4] p) {
                i = MatMul(d, inner) j = Dropout(i, half, yes)
                p, m, v = BatchNormalization <training_mode = 1> (j, k, k, k, k) },
            else_branch = e () => (float[n, 4] q) { q = Neg(d) }>"""
    weights = {"w": noise(4, 4), "added": noise(4), "yes": np.array(True), "half": np.float32(0.5)}
    model = model_of(body, FEEDS, weights)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [3, 4]))
    model.graph.node[3].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([1, 2, 3, 4])))
    inner = numpy_helper.from_array(noise(4, 4, seed=1), "inner")
    model.graph.node[-1].attribute[0].g.initializer.append(inner)
    parts = numpy_helper.from_array(noise(2), "sparse"), numpy_helper.from_array(ints(0, 3))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    external = {"location": "data", "size_threshold": 40, "convert_attribute": True}
    onnx.save(copy.deepcopy(model), tmp_path / "model.onnx", save_as_external_data=True, **external)
    options = pyweb.SessionOptions()
    options.add_initializer("added", pyweb.OrtValue.ortvalue_from_numpy(noise(4, seed=5)))
    trainer = trainer_for(tmp_path / "model.onnx", train, loss="y", options=options)
    assert trainer.trained.keys() == ({"w", "added", "sparse", "inner"} if train == "*" else {"w"})
    assert trainer.evaluate(FEEDS) != float(trainer.step(FEEDS))
    (tmp_path / "new").mkdir()
    assert_export_is_predicts(trainer, FEEDS, tmp_path / "new/tuned.onnx")
    trainer.save(tmp_path / "run")
    with pytest.raises(pyweb.InputError, match="for added initializers"):
        trainer_for(tmp_path / "model.onnx", train, loss="y").load(tmp_path / "run")
