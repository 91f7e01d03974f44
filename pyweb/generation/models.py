"""`Models`: the one to four models that generate together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.frontend.decoder import EMBEDS, Layout, StepKind
from pyweb.generation.cache import Cache
from pyweb.generation.stepper import Results, Stepper
from pyweb.loader.engine import Engine

_STATE, _STATE_MASK = "encoder_hidden_states", "encoder_attention_mask"
_UPLOADED_ONCE = 2**14  # bytes. A smaller input is sent with each step, and may decide shapes.


@dataclass(frozen=True, kw_only=True)
class Models:
    """`first` runs the first step, and `later` the others. They differ only for a split decoder."""

    first: Stepper
    later: Stepper
    encoder: Engine | None
    embedder: Engine | None

    @property
    def layout(self) -> Layout:
        return self.later.layout

    @property
    def reads_prompts_whole(self) -> bool:
        """Whether later steps take only one token each, as Optimum traces them."""
        return self.first is not self.later or bool(self.layout.cross)

    @property
    def _encoded(self) -> dict[str, str]:
        """Maps the decoder's inputs that the encoder computes to the encoder's names for them.

        onnxruntime-genai's encoders also compute the keys and values that the decoder attends to.
        """
        if not self.encoder:
            return {}
        outputs = [x.name for x in self.encoder.signature.outputs]
        found = {x.replace("present_", "past_", 1): x for x in outputs if x.startswith("present_")}
        needed = {*self.first.layout.extras, *self.later.layout.extras}
        return {name: x for name, x in {_STATE: outputs[0], **found}.items() if name in needed}

    def check(self, feeds: Mapping[str, Any]) -> None:
        """Refuses models that do not belong together, and feeds that do not suit them."""
        first, later = self.first.layout, self.later.layout
        engines = filter(None, [self.first.engine, self.encoder, self.embedder])
        if any(x.gpu is not self.later.engine.gpu for x in engines):
            raise InputError("the sessions are on different devices.")
        if not later.can_continue:
            raise InputError("this decoder takes no cache. Pass the one that does as with_past.")
        if not first.can_start:
            raise InputError(
                "this decoder cannot take the first step. Pass it as with_past, beside the one"
                " without a past."
            )
        if _carried(first) != _carried(later):
            raise InputError("the decoder and with_past have different caches.")
        needed = {*first.extras, *later.extras}
        if EMBEDS in needed and not self.embedder:
            raise InputError(
                f"the decoder takes {EMBEDS}. Pass the model that computes them as embedder."
            )
        if self.encoder and not self._encoded:
            raise InputError(f"the decoder takes no {_STATE}, and so needs no encoder.")
        encoded = [x.name for x in self.encoder.signature.inputs] if self.encoder else []
        if unknown := [name for name in feeds if name not in {*needed, *encoded}]:
            raise InputError(
                f"feeds has {unknown}, but only {sorted({*needed, *encoded})} can be fed."
            )
        supplied = {*feeds, EMBEDS, _STATE_MASK, "attention_mask", *self._encoded}
        if missing := sorted({*needed, *encoded} - supplied):
            way = ", or an encoder" if _STATE in missing else ""
            raise InputError(f"generate needs {missing}. Pass feeds{way}.")

    def checked(self, name: str, value: Any) -> Any:
        """Returns an extra input in the type that the decoders take."""
        stepper = self.first if name in self.first.layout.extras else self.later
        return stepper.engine.interface.checked(name, value)

    async def extras(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the encoder, and returns the inputs that all steps share, large ones on the GPU."""
        needed = {*self.first.layout.extras, *self.later.layout.extras} - {EMBEDS}
        given, gpu = dict(feeds), self.later.engine.gpu
        if self.encoder:
            names = [x.name for x in self.encoder.signature.inputs]
            own = {name: feeds[name] for name in names if name in feeds}
            if "attention_mask" in names and "attention_mask" not in own:
                own["attention_mask"] = np.ones(np.shape(own[names[0]])[:2], np.int64)
            outputs = await _outputs(self.encoder, list(self._encoded.values()), own)
            given |= zip(self._encoded, outputs, strict=True)
            if "attention_mask" in own:
                given.setdefault(_STATE_MASK, own["attention_mask"])
        extras = {name: self.checked(name, given[name]) for name in needed if name in given}
        if _STATE_MASK in needed and _STATE_MASK not in extras:
            ones = np.ones(extras[_STATE].shape[:2], np.int64)
            extras[_STATE_MASK] = self.checked(_STATE_MASK, ones)
        for name, x in extras.items():
            if gpu and isinstance(x, np.ndarray) and x.nbytes > _UPLOADED_ONCE:
                extras[name] = transfer.copy(x, gpu)
        return extras

    def stepper_for(self, cache: Cache) -> Stepper:
        return self.later if any(cache.lengths) else self.first

    async def submit(
        self,
        cache: Cache,
        tokens: Sequence[Sequence[int]] | None,
        kind: StepKind,
        given: Mapping[str, Any],
    ) -> Results:
        """Does what `Stepper.submit` does. It embeds the tokens, unless `given` has that."""
        if self.embedder and EMBEDS not in given:
            ids = {self.embedder.signature.inputs[0].name: np.array(tokens, np.int64)}
            (embeds,) = await _outputs(
                self.embedder, [self.embedder.signature.outputs[0].name], ids
            )
            given = {**given, EMBEDS: self.checked(EMBEDS, embeds)}
        return await self.stepper_for(cache).submit(cache, tokens, kind, given)


def _carried(layout: Layout) -> set[object]:
    return {*layout.cache, *layout.cross, *layout.states}


async def _outputs(engine: Engine, names: list[str], feeds: Mapping[str, Any]) -> list[Any]:
    """Runs a model, and leaves the results where they are computed."""
    return await engine.run(names, feeds, kept=dict.fromkeys(names) if engine.gpu else {})
