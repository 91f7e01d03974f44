"""LoRA on a GGUF file or a folder of safetensors, as a `Trainable`."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyweb._files import replacing
from pyweb._waiting import block
from pyweb.api.values import OrtValue
from pyweb.errors import InputError, UnsupportedError
from pyweb.frontend.graph import Signature
from pyweb.frontend.patterns import matches, matching
from pyweb.frontend.safetensors import adapter
from pyweb.ir.dtypes import Array
from pyweb.loader.feeds import Interface
from pyweb.models._graph import ModelGraph
from pyweb.models._module import HEAD
from pyweb.text.files import read_files
from pyweb.text.tokenizer import Tokenizer
from pyweb.training import files, text
from pyweb.training.lora import LoRA
from pyweb.training.trainable import Choices, Forward, Operands, Trainable

_ROUTER = "*.mlp.gate"  # of a mixture of experts, which is no linear layer to peft


def _names_of(layer: str) -> tuple[str, str]:
    return f"{layer}.lora_A.weight", f"{layer}.lora_B.weight"


class _Forward(Forward):
    def __init__(self, model: "LanguageModel", inputs: Sequence[str]) -> None:
        self._model = model
        self.inputs = tuple(map(model.interface.input, inputs))
        self.outputs, self.output_index = model.graph.signature.outputs[:1], 0

    def __call__(self, operands: Operands) -> Sequence[Any]:
        model = self._model
        parameters, given = (
            model.graph.parameters(),
            dict(zip((x.name for x in self.inputs), operands.feeds, strict=True)),
        )
        for layer in model.layers:
            down, up = (operands.weights[name] for name in _names_of(layer))
            parameters.adapters[layer] = down, up * model.lora._scale
        return model.graph.run(given, parameters)[:1]


class LanguageModel(Trainable):
    """A language model with LoRA adapters, whose weights are named and laid out as in `peft`."""

    graph: ModelGraph

    def __init__(self, graph: ModelGraph, choices: Choices) -> None:
        if choices.patterns or not choices.lora or choices.settings.adapter:
            raise UnsupportedError(
                f"{graph.name} is trained by LoRA alone. Pass lora=LoRA(), without train or an"
                " adapter. To train all of it, pass transformers' module."
            )
        if not graph.layout.stands_alone:
            raise UnsupportedError(f"LoRA needs a model that reads only text, unlike {graph.name}.")
        choices.objective.index_among(["logits"])
        self.graph, self.lora, self._bits = graph, choices.lora, choices.settings.quantize
        self.layers, self.buffers = _chosen(graph.projections, self.lora), {}
        random, weights = np.random.default_rng(choices.seed), dict[str, Array]()
        for layer in self.layers:
            first = self.lora._first_weights(*graph.projections[layer][::-1], random)
            weights |= zip(_names_of(layer), (x.T for x in first), strict=True)
        self.weights, self.frozen = weights, graph.shapes
        tokens, others = graph.signature.inputs[:1], graph.signature.overridable
        self.interface = Interface(Signature(inputs=tokens, outputs=(), overridable=others))
        self._forward = functools.cache(functools.partial(_Forward, self))
        self._files, self._identity = graph.checkpoint.source.locations, dict[str, str]()

    def batch_of(self, batch: Any) -> tuple[Any, Any]:
        is_pair = isinstance(batch, list | tuple) and batch and isinstance(batch[0], Mapping)
        return super().batch_of(batch) if is_pair and not text.is_example(batch) else (batch, None)

    def labelled(self, feeds: Any, labels: Any) -> tuple[Any, Any]:
        if isinstance(feeds, Mapping):
            return feeds, labels
        if labels is not None:
            raise InputError("text is its own label. Pass no labels with it.")
        tokens, labels = text.tokens_and_labels(feeds, self._tokenizer)
        return {"input_ids": tokens}, labels

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        checkpoint = self.graph.checkpoint
        return Tokenizer(block(read_files(checkpoint.source, checkpoint.metadata)))

    def prepare(self, feeds: Any, *, training: bool) -> tuple[Forward, dict[str, Any]]:
        if isinstance(feeds, Mapping):
            feeds = {k: x._value if isinstance(x, OrtValue) else x for k, x in feeds.items()}
        checked, most = self.interface.feeds(feeds), self.graph.layout.context
        if most and (length := checked["input_ids"].shape[1]) > most:
            raise InputError(
                f"a row has {length:,} tokens, but the model takes {most:,}. Split it."
            )
        return self._forward(tuple(checked)), checked

    async def identity(self) -> dict[str, str]:
        self._identity = self._identity or {
            "model": await files.fingerprint(self.graph.checkpoint.source, self._files),
            "pyweb.quantize": str(self._bits),
        }
        return self._identity

    async def export(self, path: Path, values: Mapping[str, Array]) -> None:
        """Writes a folder for `peft`."""
        if path.exists() and not path.is_dir():
            raise InputError(f"an adapter is a folder, but {str(path)!r} is a file.")
        checkpoint = self.graph.checkpoint
        if any((path / name).exists() for name in ("config.json", "model.safetensors")):
            raise InputError(f"{str(path)!r} holds a model. Give the adapter a folder of its own.")
        # In transformers, a model that also takes images has its text's layers one level down.
        inner = "model.language_model." if "text_config" in checkpoint.config else "model."

        def own(name: str) -> str:
            return inner + name.removeprefix("model.") if name.startswith("model.") else name

        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "r": self.lora.rank,
            "lora_alpha": float(self.lora.alpha),
            "target_modules": list(map(own, self.layers)),
        }
        path.mkdir(parents=True, exist_ok=True)
        with replacing(path / adapter.CONFIG) as file:
            file.write(json.dumps(config, indent=2).encode())
            arrays = {adapter.PREFIX + own(name): x for name, x in values.items()}
            files.write_safetensors(path / adapter.TENSORS, arrays, {"format": "pt"})


def _chosen(projections: Mapping[str, Any], lora: LoRA) -> list[str]:
    """Returns the layers that get an adapter.

    A pattern may match the end of a name, as "q_proj" does. The head is chosen only by its exact
    name.
    """
    names = [x for x in projections if not matches([_ROUTER], x)]
    names = [x for x in names if x != HEAD or HEAD in lora._patterns]
    patterns = [
        x if any(matches([x], name) for name in names) else f"*.{x}" for x in lora._patterns
    ]
    return matching(patterns, names, "linear layer")
