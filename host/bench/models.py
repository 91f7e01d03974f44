"""The real models that pyweb is measured on, fetched or exported into a cache."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from pyweb._cache import cache
from pyweb._files import drafting

Feeds = dict[str, Any]


@dataclass(frozen=True)
class RealModel:
    """A model to measure, and its feeds.

    `source` is a repository and a file on the hub, or a function that makes a PyTorch module.
    """

    name: str
    source: tuple[str, str] | Callable[[], Any]
    feeds: Callable[[], Feeds]
    dynamic_axes: dict[int, str] = field(default_factory=dict)  # the same for every input

    def fetch(self, dynamo: bool = False) -> Path:
        """Returns the model's path in the cache, after downloading or exporting it if need be."""
        path = cache("models") / (f"{self.name}-dynamo.onnx" if dynamo else f"{self.name}.onnx")
        if not path.exists():
            with drafting(path) as written:
                if isinstance(self.source, tuple):
                    shutil.copyfile(hf_hub_download(*self.source), written)
                else:
                    export(
                        self.source, self.feeds(), self.dynamic_axes, path=written, dynamo=dynamo
                    )
        return path


def tokens(batch: int = 1, length: int = 128) -> Feeds:
    """Returns seeded feeds for a BERT-like model."""
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length), np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def noise(*shape: int, name: str = "x") -> Feeds:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def export(
    make: Callable[[], Any], feeds: Feeds, axes: dict[int, str], path: Path, dynamo: bool
) -> None:
    """Exports the first output of the module that `make` returns. Random weights are seeded.

    `dynamo` chooses PyTorch's newer exporter over the TorchScript one.
    """
    import torch

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            torch.manual_seed(0)
            self.model = make()

        def forward(self, *inputs: Any) -> Any:
            return self.model(*inputs)[0]

    options: dict[str, Any] = {"opset_version": 17, "dynamic_axes": dict.fromkeys(feeds, axes)}
    if dynamo:
        options = {"dynamic_shapes": (tuple(axes for _ in feeds),), "external_data": False}
    # The exporters take an axis of size 1 for static, so a dynamic batch is doubled.
    copies = 2 if 0 in axes else 1
    examples = tuple(torch.from_numpy(np.repeat(x, copies, axis=0)) for x in feeds.values())
    names = {"input_names": list(feeds), "output_names": ["y"]}
    torch.onnx.export(FirstOutput().eval(), examples, path, dynamo=dynamo, **names, **options)


def _pretrained(kind: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository)


def _mobilenet() -> Any:
    """Returns MobileNetV2 with calibrated batch norms, without which its activations vanish."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    model = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.reset_running_stats()
    with torch.no_grad():
        model.train()(torch.randn(8, 3, 224, 224))
    return model


def _squeezebert() -> Any:
    from transformers import SqueezeBertConfig, SqueezeBertModel

    return SqueezeBertModel(SqueezeBertConfig())


def _unet() -> Any:
    from diffusers import UNet2DConditionModel

    return UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(64, 128),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=64,
    )


def _latents() -> Feeds:
    return noise(1, 4, 32, 32) | {"step": np.array([500], np.int64)} | noise(1, 77, 64, name="text")


def _vae_decoder() -> Any:
    from diffusers import AutoencoderKL

    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 3,
        "up_block_types": ["UpDecoderBlock2D"] * 3,
    }
    model = AutoencoderKL(block_out_channels=(32, 64, 64), **blocks)
    model.forward = model.decode
    return model


_BATCH = {0: "batch"}
MODELS = {
    model.name: model
    for model in (
        RealModel("minilm", ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokens),
        RealModel(
            "resnet-50",
            lambda: _pretrained("ResNetForImageClassification", "microsoft/resnet-50"),
            lambda: noise(1, 3, 224, 224),
            dynamic_axes=_BATCH,
        ),
        RealModel("mobilenet-v2", _mobilenet, lambda: noise(1, 3, 224, 224), dynamic_axes=_BATCH),
        RealModel(
            "wav2vec2",
            lambda: _pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"),
            lambda: noise(1, 32000),
            dynamic_axes=_BATCH | {1: "samples"},
        ),
        RealModel("squeezebert", _squeezebert, tokens, dynamic_axes=_BATCH | {1: "length"}),
        RealModel(
            "whisper-encoder",
            lambda: _pretrained("WhisperModel", "openai/whisper-tiny").encoder,
            lambda: noise(1, 80, 3000),
            dynamic_axes=_BATCH,
        ),
        RealModel("unet", _unet, _latents, dynamic_axes=_BATCH),
        RealModel("vae-decoder", _vae_decoder, lambda: noise(1, 4, 32, 32), dynamic_axes=_BATCH),
    )
}
