"""`Stepper`: submits the steps of one language model, compiled on demand or from an export."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from pyweb.errors import OutOfMemoryError, UnsupportedError
from pyweb.executor import transfer
from pyweb.executor.executor import Controls
from pyweb.frontend.decoder import LENGTHS, LONG, PAST, TOKENS, Decoder, Layout, StepKind
from pyweb.frontend.onnx.decoder import token_feeds
from pyweb.generation.cache import Cache
from pyweb.ir.dtypes import Array
from pyweb.loader import description
from pyweb.loader.engine import Engine, Entry
from pyweb.loader.stored import Export
from pyweb.plan.manifest import StoredDecoder, Version1Decoder

Results = Callable[[], Awaitable[list[Array]]]  # waits for a step's tokens, and any logits


class Stepper:
    """Submits one engine's decoder steps. It looks for the decoder only when it is first used."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._entries: dict[StepKind, Entry] = {}

    @functools.cached_property
    def _decoder(self) -> Decoder:
        return self.engine.compiler.decoder()

    @functools.cached_property
    def _exported(self) -> StoredDecoder | Version1Decoder | None:
        if not isinstance(plans := self.engine.plans, Export):
            return None
        if not (described := plans.manifest["decoder"]):
            raise UnsupportedError("generate needs a decoder, and this export has none.")
        return described

    @functools.cached_property
    def _version_1(self) -> Version1Decoder | None:
        exported = self._exported
        return exported if exported and "steps" not in exported else None

    @functools.cached_property
    def _stored_steps(self) -> dict[StepKind, str]:
        """The names of an export's steps, by their kind. Version 1 lists none."""
        steps = () if self._version_1 else cast(StoredDecoder, self._exported)["steps"]
        return {description.to_kind(x): x["name"] for x in steps}

    @functools.cached_property
    def layout(self) -> Layout:
        return description.to_layout(self._exported) if self._exported else self._decoder.layout

    @property
    def longest_chunk(self) -> int | None:
        return self._exported["chunk"] if self._exported else None

    @property
    def keeps_token(self) -> bool:
        """Whether a step leaves its token on a GPU for the next. Version 1 exports do not."""
        return bool(self.engine.gpu) and not self._version_1

    def nearest(self, wanted: StepKind) -> StepKind:
        """Returns the kind of step to run. An export may lack one, and gives logits instead."""
        if not self._exported:
            return wanted
        for kind in self._stored_steps:
            counts = wanted.candidates, kind.candidates
            if kind.one_token == wanted.one_token and 0 < (counts[0] or 0) <= (counts[1] or 0):
                return kind
        return dataclasses.replace(wanted, candidates=None, gives_logits=True)

    async def submit(
        self,
        cache: Cache,
        tokens: Sequence[Sequence[int]] | None,
        kind: StepKind,
        given: Mapping[str, Any],
    ) -> Results:
        """Starts a step that appends tokens to a cache: for None, those that the last step chose.

        `given` are further inputs of this step alone.
        """
        await self.engine.executor.recover()  # before the cache is made on a device that is lost
        layout, past = self.layout, max(cache.lengths)
        count = len(tokens[0]) if tokens else 1
        feeds = {**cache.extras, **cache.with_room(count), **given}
        feeds[PAST] = np.empty((past + 1, 0), np.uint8)
        feeds[LONG] = np.empty((int(cache.is_long), 0), np.uint8)
        feeds[LENGTHS] = np.array(cache.lengths, np.int32)
        if tokens and kind.one_token:
            transfer.assign(feeds[TOKENS], np.array(tokens, np.int32))
        elif tokens:
            feeds[TOKENS] = np.array(tokens, np.int32)
        for x in layout.cross:
            feeds.setdefault(x.name, np.empty((1, x.heads, 0, x.width), x.dtype.numpy))
        if self._version_1:
            feeds |= _version_1_feeds(self._version_1, np.array(tokens), past)
        controls = Controls(deferred=[])
        outputs = await self.engine.execute(self._entry(kind), feeds, controls=controls)
        read = 1 + kind.gives_logits
        cache.extras |= zip([x.name for x in layout.cross], outputs[read:], strict=False)
        cache.lengths = [length + count for length in cache.lengths]

        async def results() -> list[Array]:
            try:
                for finish in controls.deferred or ():
                    await finish()
            except OutOfMemoryError:  # a browser reports it only with the results
                if replayer := self.engine.executor.replayer:
                    replayer.shrink()
                raise
            return [outputs[0].reshape(-1), *outputs[1:read]]  # version 1 gives a token more axes

        return results

    def _entry(self, kind: StepKind) -> Entry:
        if self._version_1:
            return self._version_1["token"] if kind.one_token else self._version_1["prompt"]
        if self._exported:
            return self._stored_steps[kind]
        if kind not in self._entries:
            self._entries[kind] = self._decoder.entry(kind, self.engine.compiler.mode)
        return self._entries[kind]


def _version_1_feeds(exported: Version1Decoder, tokens: Array, past: int) -> dict[str, Array]:
    """Returns what the steps of a version 1 export take in place of the tokens."""
    declared = {x["name"]: description.to_value(x) for x in exported["inputs"]}
    return token_feeds(declared, tokens, past) | {exported["length"]: np.empty((past, 0), np.uint8)}
