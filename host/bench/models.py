"""The real models that pyweb is measured on, fetched or exported into a cache."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..cache import cache

Feeds = dict[str, Any]


@dataclass(frozen=True)
class RealModel:
    name: str
    write: Callable[[Path], None]
    feeds: Callable[[], Feeds]

    @property
    def path(self) -> Path:
        return cache("models") / f"{self.name}.onnx"

    def fetch(self) -> Path:
        if not self.path.exists():
            with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
                written = Path(folder, self.path.name)
                self.write(written)
                written.replace(self.path)
        return self.path


def tokens(batch: int = 1, length: int = 128) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length), np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def noise(*shape: int) -> Feeds:
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def export(
    model: Any, feeds: Feeds, axes: dict[int, str], path: Path, dynamo: bool = False
) -> None:
    """A transformers model's first output, by either of PyTorch's exporters."""
    import torch

    class First(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(*inputs)[0]

    options: dict[str, Any] = {"opset_version": 17, "dynamic_axes": dict.fromkeys(feeds, axes)}
    if dynamo:
        options = {"dynamic_shapes": (tuple(axes for _ in feeds),), "external_data": False}
    examples = tuple(map(torch.from_numpy, feeds.values()))
    names = {"input_names": list(feeds), "output_names": ["y"]}
    torch.onnx.export(First().eval(), examples, path, dynamo=dynamo, **names, **options)


def _minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _resnet(path: Path) -> None:
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export(model, noise(2, 3, 224, 224), {0: "batch"}, path)


def _mobilenet(path: Path) -> None:
    """Seeded weights. Unless the batch norms are calibrated, the activations vanish."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    model = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.reset_running_stats()
    with torch.no_grad():
        model.train()(torch.randn(8, 3, 224, 224))
    export(model, noise(2, 3, 224, 224), {0: "batch"}, path)


def _wav2vec2(path: Path) -> None:
    from transformers import Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    export(model, noise(2, 16000), {0: "batch", 1: "samples"}, path)


MODELS = {
    model.name: model
    for model in (
        RealModel("minilm", _minilm, tokens),
        RealModel("resnet-50", _resnet, lambda: noise(1, 3, 224, 224)),
        RealModel("mobilenet-v2", _mobilenet, lambda: noise(1, 3, 224, 224)),
        RealModel("wav2vec2", _wav2vec2, lambda: noise(1, 32000)),
    )
}
