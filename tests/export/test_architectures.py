"""Small models of common architectures export with no range given, and take what they can."""

import re
import warnings

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from pyweb.host.cli import main
from torch import nn
from torch.nn import functional

import pyweb
from tests.graphs import assert_close, noise, ort, session_of

pytestmark = pytest.mark.models


class UNet(nn.Module):
    """`fit` makes an upsampled image as large as the one that has skipped its level."""

    def __init__(self, fit):
        super().__init__()
        self.fit = fit
        self.down, self.up = (
            nn.ModuleList(
                nn.Sequential(nn.Conv2d(n, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU())
                for n in widths
            )
            for widths in ([3, 4, 4], [8, 8, 8])
        )

    def forward(self, x):
        skipped = []
        for layer in self.down:
            skipped.append(layer(x))
            x = functional.max_pool2d(skipped[-1], 2)
        for layer, y in zip(self.up, reversed(skipped), strict=True):
            x = layer(torch.cat([self.fit(x, y), y], 1))
        return x


def doubled(x, like):
    return functional.interpolate(x, scale_factor=2.0)


def resized(x, like):
    return functional.interpolate(x, size=like.shape[2:], mode="bilinear")


def padded(x, like):
    x = doubled(x, like)
    high, wide = like.shape[2] - x.shape[2], like.shape[3] - x.shape[3]
    return functional.pad(x, [wide // 2, wide - wide // 2, high // 2, high - high // 2])


class FirstOutput(nn.Module):
    def __init__(self, name, **config):
        super().__init__()
        self.model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(name, **config)
        )

    def forward(self, x):
        return self.model(x)[0]


STAGES = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
LAYERS |= {"intermediate_size": 16, "vocab_size": 99}
RELATIVE = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
IMAGES = [noise(*x) for x in [(2, 3, 64, 96), (1, 3, 33, 47), (3, 3, 57, 32), (1, 3, 288, 512)]]
TOKENS = [noise(*x, dtype=np.int64) % 99 for x in [(2, 17), (1, 1), (3, 2), (1, 300)]]
MODELS = {
    "U-Net": (lambda: UNet(doubled), IMAGES),
    "U-Net that pads": (lambda: UNet(padded), IMAGES),
    "U-Net that resizes": (lambda: UNet(resized), IMAGES),
    "ResNet": (lambda: FirstOutput("resnet", embedding_size=8, **STAGES), IMAGES),
    "ConvNeXt V2": (lambda: FirstOutput("convnextv2", **STAGES), IMAGES),
    "SegFormer": (lambda: FirstOutput("segformer", num_attention_heads=[1] * 4, **STAGES), IMAGES),
    "DINOv2": (lambda: FirstOutput("dinov2", patch_size=8, image_size=32, **LAYERS), IMAGES),
    "Swin": (
        lambda: FirstOutput("swin", embed_dim=8, depths=[2, 2], num_heads=[1, 1], window_size=4),
        IMAGES,
    ),
    "RoBERTa": (lambda: FirstOutput("roberta", **LAYERS), TOKENS),
    "DeBERTa": (lambda: FirstOutput("deberta-v2", **LAYERS, **RELATIVE), TOKENS),
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_it_takes_what_onnxruntime_takes(name, dynamo, tmp_path, capsys):
    torch.manual_seed(0)
    (build, inputs), path = MODELS[name], str(tmp_path / "model.onnx")
    axes = {0: "batch", 2: "height", 3: "width"} if inputs is IMAGES else {0: "batch", 1: "length"}
    options = {"dynamic_shapes": [axes]} if dynamo else {"dynamic_axes": {"x": axes}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.from_numpy(inputs[0]),)
        torch.onnx.export(
            build().eval(), example, path, input_names=["x"], dynamo=dynamo, **options
        )
    assert main(["export", path, "-o", str(tmp_path / "out"), "--no-check"]) == 0
    assert "narrowed" not in capsys.readouterr().out
    with session_of(tmp_path / "out" / "model.json") as session:
        assert len(session._engine.plans._plans) <= 25
        for feeds in ({"x": x} for x in inputs):
            try:
                wanted = ort(path, feeds)
            except Exception:  # onnxruntime's errors share no other class
                with pytest.raises(pyweb.InputError, match=r"in multiples of|and so on"):
                    session.run(None, feeds)
            else:
                assert_close(session.run(None, feeds), wanted, 1e-3)


def test_a_piper_voice_takes_few_plans(tmp_path, capsys):
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/john/medium/en_US-john-medium.onnx")
    assert main(["export", voice, "-o", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert int(re.search(r"(\d+) plans", printed)[1]) <= 50
    assert "It takes phonemes from 1 up." in printed
    assert "agrees with the model at 4 sizes" in printed
