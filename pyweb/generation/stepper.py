"""`Stepper`: runs a language model for one step, with the callees that it needs kept at hand."""

from functools import cached_property
from typing import Any

from pyweb.engine.engine import Engine
from pyweb.frontend.decoder import Decoder
from pyweb.generation.cache import Cache
from pyweb.ir.function import Callee


class Stepper:
    """One for each engine. It looks for the decoder only when it is first used."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._entries: dict[tuple[bool, bool], tuple[Callee, int]] = {}

    @cached_property
    def decoder(self) -> Decoder:
        return self.engine.find_decoder()

    async def step(self, cache: Cache, tokens: list[int], *, greedy: bool) -> Any:
        """Appends tokens to a cache. Returns the next token if `greedy`, and else its logits."""
        await self.engine.recover()  # a device that was lost is opened before the cache is made
        one_token = len(tokens) == 1
        if (one_token, greedy) not in self._entries:
            self._entries[one_token, greedy] = self.engine.step_entry(
                self.decoder, one_token=one_token, greedy=greedy
            )
        feeds = self.decoder.feeds(tokens, cache.length) | cache.extend(len(tokens))
        entry, place = self._entries[one_token, greedy]
        return (await self.engine.execute(entry, feeds))[place]
