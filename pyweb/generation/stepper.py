"""`Stepper`: runs a language model for one step, with the callees that it needs kept at hand."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyweb.frontend.onnx.decoder import Decoder, Results
from pyweb.generation.cache import Cache
from pyweb.loader.engine import Engine, Entry
from pyweb.loader.stored import Export


class Stepper:
    """One for each engine. It looks for the decoder only when it is first used."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._entries: dict[object, tuple[Entry, int]] = {}

    @functools.cached_property
    def decoder(self) -> Decoder:
        return self.engine.plans.decoder()

    async def step(
        self,
        cache: Cache,
        tokens: Sequence[Sequence[int]],
        *,
        results: Results,
        given: Mapping[str, Any],
    ) -> list[Any]:
        """Appends a row of tokens to each row of a cache, and returns the `results` of each.

        `given` are extra inputs of this step alone.
        """
        await (
            self.engine.executor.recover()
        )  # a device that was lost is opened before the cache is made
        decoder, count = self.decoder, len(tokens[0])
        gives_cross = bool(decoder.cross) and not any(cache.lengths)
        kind = {"one_token": count == 1, "is_batch": len(tokens) > 1, "gives_cross": gives_cross}
        if (key := (results, *kind.values())) not in self._entries:
            if isinstance(plans := self.engine.plans, Export):
                name = plans.manifest["decoder"]["token" if count == 1 else "prompt"]
                self._entries[key] = name, int(results != "token")
            else:
                mode = self.engine.compiler.mode
                self._entries[key] = decoder.entry(mode, results=results, **kind), 0
        feeds = decoder.feeds(tokens, cache.lengths) | cache.with_room(count)
        feeds |= {k: x for k, x in cache.extras.items() if k in decoder.extras} | dict(given)
        if decoder.takes_pasts:
            for x in decoder.cross:
                empty = np.empty((1, x.heads, 0, x.width), x.dtype.numpy)
                feeds[x.past] = cache.extras.get(x.past, empty)
        entry, place = self._entries[key]
        outputs = await self.engine.execute(entry, feeds)
        if gives_cross:
            cache.extras |= zip(
                [x.past for x in decoder.cross], outputs[-len(decoder.cross) :], strict=True
            )
        cache.lengths = [length + count for length in cache.lengths]
        return outputs[place:]
