"""`generate`: a stream of tokens from a language model."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from pyweb._waiting import block
from pyweb.api.session import InferenceSession
from pyweb.engine.feeds import as_array
from pyweb.errors import InputError
from pyweb.generation.cache import Cache, check_cache_fits
from pyweb.generation.sampling import Sampler
from pyweb.generation.stepper import Stepper


def generate(
    session: InferenceSession,
    prompt: Sequence[int] | Any,
    *,
    max_tokens: int = 256,
    stop: int | Iterable[int] = (),
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    seed: int | None = None,
    context: int | None = None,
    chunk: int = 256,
) -> "Generation":
    """Returns the ids of the tokens that follow a prompt of ids, for `for` or `async for`.

    It ends after `max_tokens`, before a token in `stop`, or when the context is full. `context` is
    the most tokens that the model takes, for one that has no table of positions to tell it. A
    `temperature` of 0 takes the likeliest token. The prompt is read `chunk` tokens at a time.
    """
    stepper, ids = session._stepper, as_array("the prompt", prompt)
    if not ids.size or ids.dtype.kind not in "iu" or ids.shape[:-1] not in ((), (1,)):
        raise InputError("the prompt must be one list of token ids, with at least one in it.")
    if max_tokens < 0 or chunk < 1 or ids.min() < 0:
        raise InputError("max_tokens and token ids must be at least 0, and chunk at least 1.")
    sampler = Sampler(temperature, top_k, top_p, random=np.random.default_rng(seed))
    decoder = stepper.decoder
    context = min(filter(None, (context, decoder.context)), default=ids.size + max_tokens)
    if ids.size > context:
        raise InputError(f"the prompt has {ids.size} tokens, but the model's context is {context}.")
    count = min(max_tokens, context - ids.size + 1)
    positions = ids.size + max(count - 1, 0)
    check_cache_fits(stepper.engine, decoder, positions)
    return Generation(
        stepper,
        Cache(stepper.engine, decoder, positions),
        prompt=ids.ravel().tolist(),
        count=count,
        stop=set(stop) if isinstance(stop, Iterable) else {stop},
        sampler=sampler,
        chunk=min(chunk, decoder.most_new or chunk),
    )


class Generation:
    """An iterator, and an async iterator, of token ids. Each is computed when it is asked for."""

    def __init__(
        self,
        stepper: Stepper,
        cache: Cache,
        *,
        prompt: list[int],
        count: int,
        stop: set[int],
        sampler: Sampler,
        chunk: int,
    ) -> None:
        self._stepper, self._cache, self._sampler = stepper, cache, sampler
        self._unread, self._left, self._stop, self._chunk = prompt, count, stop, chunk
        self._busy = False

    def cancel(self) -> None:
        """Ends the stream, from any thread or task, and frees its cache."""
        self._left = 0
        if not self._busy:
            self._cache.close()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> int:
        if (token := block(self._next())) is None:
            raise StopIteration
        return token

    async def __anext__(self) -> int:
        if (token := await self._next()) is None:
            raise StopAsyncIteration
        return token

    async def _next(self) -> int | None:
        """Returns the next token, or None at the end. A failure ends the stream too."""
        if self._busy:
            raise InputError("the token before is still being computed.")
        self._busy, token = True, None
        try:
            while self._left > 0 and self._unread:
                tokens, greedy = self._unread[: self._chunk], self._sampler.is_greedy
                output = await self._stepper.step(self._cache, tokens, greedy=greedy)
                del self._unread[: self._chunk]
            if self._left > 0:
                token = int(output.item()) if self._sampler.is_greedy else self._sampler(output)
                token = None if token in self._stop else token
        finally:
            self._busy = False
            self._left -= 1
            if token is None or self._left <= 0:
                self.cancel()
        self._unread = [] if token is None else [token]
        return token
