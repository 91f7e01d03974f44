"""Finds a language model's sessions, and reads the small files that lie beside them."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyweb._waiting import wait
from pyweb.errors import InputError, ModelError
from pyweb.frontend.checkpoint import read_json
from pyweb.sources.locate import CONFIG, source_of
from pyweb.sources.source import Source
from pyweb.text import gguf

_TOKENIZER, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
_CONFIGS = (
    *(CONFIG, "generation_config.json", "genai_config.json"),
    *("tokenizer_config.json", "special_tokens_map.json"),
)
# Prefixes of files that only accompany a decoder.
_HALVES = ("encoder_", "encoder.", "decoder_with_past_")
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
    "condition_on_prev_tokens": False,  # Whisper's, as are the next
    "compression_ratio_threshold": None,
    "logprob_threshold": None,
    "no_speech_threshold": None,
}


@dataclass(frozen=True)
class Files:
    """A model's JSON files by name, and its chat_template.jinja. A GGUF's are made of its keys."""

    contents: dict[str, dict[str, Any]]
    template: str | None = None

    def __getitem__(self, name: str) -> Mapping[str, Any]:
        return self.contents.get(name, {})

    @property
    def configs(self) -> list[Mapping[str, Any]]:
        """The configs that hold settings for generation, in order of precedence."""
        genai, generation = self["genai_config.json"], self["generation_config.json"]
        return [genai.get("model", {}), generation, genai.get("search", {}), self[CONFIG]]

    def setting(self, *names: str) -> Any:
        """Returns the value of the first of some names that a config has, or None."""
        values = (config.get(name) for name in names for config in self.configs)
        return next((value for value in values if value is not None), None)

    def generation_options(self) -> dict[str, Any]:
        """Returns the penalties and bans that the model's authors set, as `generate` names them."""
        return {name: x for name in _FOLLOWED if (x := self.setting(name)) is not None}

    def unfollowed_options(self) -> list[str]:
        """Returns the settings that would change a greedy answer, and that pyweb lacks."""
        return [
            name for name, usual in _UNFOLLOWED.items() if (self.setting(name) or usual) != usual
        ]


async def read_files(source: Source, metadata: Mapping[str, Any]) -> Files:
    """Returns the files beside a source's own, or those that a GGUF's `metadata` stands for."""
    if metadata:
        return Files(await wait(gguf.tokenizer_files, metadata, source.name))
    try:
        blobs = {_TOKENIZER: await source.fetch(_TOKENIZER)}
    except ModelError as error:
        raise ModelError(f"text needs the model's {_TOKENIZER}: {error}") from None
    for name in (*_CONFIGS, _TEMPLATE):
        try:
            blobs[name] = await source.fetch(name)
        except ModelError:
            continue
    template = blobs.pop(_TEMPLATE, None)
    files = Files({name: await read_json(blob, repr(name)) for name, blob in blobs.items()})
    if not template:
        return files
    try:
        text = str(await template.read(0, template.size), "utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError(f"{_TEMPLATE!r} is not in UTF-8.") from None
    return dataclasses.replace(files, template=text)


def model_files(model: str | os.PathLike[str], file: str | None) -> dict[str, str]:
    """Returns what to open as "session", and as any "encoder" and "with_past" that belong to it."""
    name = os.fspath(model)
    if file:
        name = f"{name.rstrip('/')}/{file}"
    elif os.path.isdir(name):
        name = str(_only_model(Path(name)))
    found, last = {"session": name}, os.path.basename(name)
    folder = name.removesuffix(last)
    if last.startswith("decoder_model"):  # as Optimum names them
        rest = last.removeprefix("decoder_model").removeprefix("_merged")
        found["encoder"] = f"{folder}encoder_model{rest}"
        if "_merged" not in last:
            found["with_past"] = f"{folder}decoder_with_past_model{rest}"
    elif last == "decoder.onnx":  # as onnxruntime-genai's builder does
        found["encoder"] = f"{folder}encoder.onnx"
    return found


def _only_model(folder: Path) -> Path:
    """Returns a folder's one ONNX decoder, or else its safetensors, or else its one GGUF file."""
    found = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    found = [x for x in found if not x.name.startswith(_HALVES)] or found
    found = [x for x in found if "_merged" in x.name] or found
    if len(found) != 1 and (folder / CONFIG).is_file() and any(folder.glob("*.safetensors")):
        return folder
    found = found or sorted(folder.glob("*.gguf"))
    found = [x for x in found if "-of-" not in x.name or "-00001-of-" in x.name]
    if not found:
        raise InputError(f"{str(folder)!r} holds no safetensors, and no .gguf or .onnx file.")
    if len(found) > 1:
        names = [path.relative_to(folder).as_posix() for path in found]
        raise InputError(f"{str(folder)!r} holds the models {names}. Choose one with --file.")
    return found[0]


async def tokenizer_source(onnx_file: str) -> Source:
    """Returns the source of the tokenizer beside an ONNX file, or above its folder `onnx`."""
    folder = onnx_file.removesuffix(os.path.basename(onnx_file))
    source = source_of(folder + _TOKENIZER, None)
    if os.path.basename(folder[:-1]) == "onnx":
        try:
            await source.fetch()
        except ModelError:
            return source_of(folder[: -len("onnx/")] + _TOKENIZER, None)
    return source
