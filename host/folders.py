"""Reads a language model's folder, as onnxruntime-genai's builder or Optimum writes it."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyweb

from .tools import needing

_HALVES = ("encoder_", "decoder_with_past_")  # these serve another file, and are no choice
_FOLLOWED = (
    "repetition_penalty",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "suppress_tokens",
    "begin_suppress_tokens",
    "bad_words_ids",
)
_UNFOLLOWED = {  # each with the value that does nothing
    "num_beams": 1,
    "min_length": 0,
    "sequence_bias": None,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "guidance_scale": 1,
    "penalty_alpha": 0,
}


def _read_config(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise pyweb.ModelError(f"{str(path)!r} is not a JSON object: {error}.") from None


@dataclass(frozen=True)
class Folder:
    path: Path

    def models(self, file: str | None) -> dict[str, Path]:
        """Returns the decoder as "session", and any "encoder" and "with_past" that belong to it."""
        decoder = self.path / file if file else self._only_decoder()
        found, name = {"session": decoder}, decoder.name
        if name.startswith("decoder_model"):
            rest = name.removeprefix("decoder_model").removeprefix("_merged")
            found["encoder"] = decoder.with_name(f"encoder_model{rest}")
            if "_merged" not in name:
                found["with_past"] = decoder.with_name(f"decoder_with_past_model{rest}")
        return {role: x for role, x in found.items() if role == "session" or x.exists()}

    def _only_decoder(self) -> Path:
        found = sorted([*self.path.glob("*.onnx"), *self.path.glob("onnx/*.onnx")])
        found = [x for x in found if not x.name.startswith(_HALVES)] or found
        found = [x for x in found if "_merged" in x.name] or found
        if len(found) != 1:
            names = [path.relative_to(self.path).as_posix() for path in found]
            advice = f": {names}. Choose one with --file" if found else ""
            raise pyweb.InputError(f"{str(self.path)!r} holds {len(found)} .onnx files{advice}.")
        return found[0]

    @cached_property
    def _configs(self) -> list[dict[str, Any]]:
        names = ("genai_config", "generation_config", "config")
        genai, *others = (_read_config(self.path / f"{name}.json") for name in names)
        return [genai.get("model", {}), others[0], genai.get("search", {}), others[1]]

    def setting(self, *names: str) -> Any:
        """Returns the value of the first of some names that a config has, or None."""
        values = (config.get(name) for name in names for config in self._configs)
        return next((value for value in values if value is not None), None)

    def generation_options(self) -> dict[str, Any]:
        """Returns the penalties and bans that the model's authors set, as `generate` names them."""
        return {name: x for name in _FOLLOWED if (x := self.setting(name)) is not None}

    def unfollowed_options(self) -> list[str]:
        """Returns the settings that would change a greedy answer, and that pyweb lacks."""
        return [
            name for name, usual in _UNFOLLOWED.items() if (self.setting(name) or usual) != usual
        ]

    def stop_tokens(self) -> set[int]:
        found = [self.tokenizer.eos_token_id, *(x.get("eos_token_id") for x in self._configs)]
        lists = (x if isinstance(x, list) else [x] for x in found if x is not None)
        return {token for tokens in lists for token in tokens}

    @cached_property
    def tokenizer(self) -> Any:
        # Without this, transformers warns that PyTorch is absent.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
        with needing("generate"):
            from transformers import PreTrainedTokenizerFast
        if not (self.path / "tokenizer.json").is_file():
            raise pyweb.InputError(f"{str(self.path)!r} has no tokenizer.json.")
        return PreTrainedTokenizerFast.from_pretrained(self.path)
