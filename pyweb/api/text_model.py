"""`TextModel`: the sessions and the tokenizer of a model, which language and speech both need."""

import os
from typing import Self

from pyweb._waiting import block, wait
from pyweb.api.device import DeviceLike
from pyweb.api.options import SessionOptions
from pyweb.api.session import InferenceSession
from pyweb.generation.models import Models
from pyweb.generation.shared import SharedStreams
from pyweb.loader.planning import Compiler
from pyweb.text.files import model_files, read_files, tokenizer_source
from pyweb.text.tokenizer import Tokenizer

ModelName = str | os.PathLike[str]

_AUDIO_INPUTS = "input_features", "audio_features"


class TextModel:
    """A model with its tokenizer.

    `session` runs the decoder. `context` is the most tokens that it takes, if that is known.
    """

    def __init__(
        self,
        model: ModelName,
        options: SessionOptions | None = None,
        *,
        file: str | None = None,
        device: DeviceLike = "auto",
    ) -> None:
        instead = f"await {type(self).__name__}.create(...)"
        block(self._open(model, options, file, device), instead=instead, on_gpu=device != "cpu")

    @classmethod
    async def create(
        cls,
        model: ModelName,
        options: SessionOptions | None = None,
        *,
        file: str | None = None,
        device: DeviceLike = "auto",
    ) -> Self:
        """Opens a model as the constructor does, without blocking."""
        opened = cls.__new__(cls)
        await opened._open(model, options, file, device)
        return opened

    async def _open(
        self, model: ModelName, options: SessionOptions | None, file: str | None, device: DeviceLike
    ) -> None:
        names = model_files(model, file)
        self.session = await InferenceSession.create(names["session"], options, device=device)
        first = self.session._stepper
        needs = {"encoder": bool(first.layout.extras), "with_past": not first.layout.can_continue}
        others = {
            role: await InferenceSession.create(name, options, device=device)
            for role, name in names.items()
            if needs.get(role)
        }
        self._models = Models(
            first=first,
            later=others.get("with_past", self.session)._stepper,
            encoder=others["encoder"]._engine if "encoder" in others else None,
            embedder=None,
        )
        plans = first.engine.plans
        checkpoint = (
            getattr(plans.graph, "checkpoint", None) if isinstance(plans, Compiler) else None
        )
        if checkpoint:
            self._files = await read_files(checkpoint.source, checkpoint.metadata)
        else:
            self._files = await read_files(await tokenizer_source(names["session"]), {})
        self.tokenizer = await wait(Tokenizer, self._files)
        self._files.contents.pop("tokenizer.json")  # which is large
        stated = ("context_length", "max_target_positions", "max_position_embeddings")
        limits = self._models.layout.context, None if checkpoint else self._files.setting(*stated)
        self.context: int | None = min(filter(None, limits), default=None)
        self._streams = SharedStreams(self._models)

    @property
    def unfollowed_settings(self) -> list[str]:
        """The settings of its generation_config.json that pyweb lacks, such as `num_beams`."""
        return self._files.unfollowed_options()

    @property
    def takes_speech(self) -> bool:
        return self._audio_input is not None

    @property
    def _audio_input(self) -> str | None:
        """The name of the input that takes a spectrogram, if there is one."""
        inputs = (self._models.encoder or self._models.first.engine).signature.inputs
        return next((x.name for x in inputs if x.name in _AUDIO_INPUTS), None)
