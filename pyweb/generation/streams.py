"""`Streams`: continues some prompts, a token at a time.

Each prompt is read alone, so that none is padded. If the decoder allows it, their caches are then
joined, and one step serves all. A row that ends leaves the batch.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pyweb.errors import InputError
from pyweb.frontend.onnx.decoder import EMBEDS
from pyweb.generation.cache import Cache
from pyweb.generation.choosing import Chooser
from pyweb.generation.models import Models

FinishReason = Literal["stop", "max_tokens", "context", "cancelled", "error"]
EMBEDDED = -1  # stands for a token of which only the embedding is known


@dataclass(eq=False, kw_only=True)
class Row:
    """One prompt and its continuation. It may gain `left` tokens, and then ends for `limit`."""

    tokens: list[int]
    left: int
    limit: FinishReason
    cache: Cache
    place: int = 0  # among the cache's rows
    feeds: Mapping[str, Any]
    embeds: Any  # of the prompt, or None
    random: np.random.Generator
    answer: list[int] = field(default_factory=list)
    finish_reason: FinishReason | None = None

    @property
    def known_tokens(self) -> list[int]:
        return [token for token in self.tokens if token != EMBEDDED]


class Streams:
    """`chunk` tokens of a prompt are read at a time. With `keeps_cache`, the caller closes that."""

    def __init__(
        self,
        models: Models,
        rows: list[Row],
        *,
        chooser: Chooser,
        stop: Collection[int],
        chunk: int,
        joins: bool,
        keeps_cache: bool,
    ) -> None:
        self.rows, self.is_busy = rows, False
        self._models, self._chooser, self._stop, self._chunk = models, chooser, stop, chunk
        self._joins, self._keeps_cache = joins, keeps_cache
        self._ready: deque[tuple[int, int]] = deque()
        self._caches = {row.cache for row in rows}
        for row in rows:
            if not row.left:
                row.finish_reason = row.limit

    def cancel(self, reason: FinishReason = "cancelled") -> None:
        for row in self.rows:
            row.finish_reason = row.finish_reason or reason
        self._ready.clear()
        if not self.is_busy:
            self._close_unused()

    async def next(self) -> tuple[int, int] | None:
        """Returns a row's number and its next token, or None at the end. A failure ends all."""
        if self.is_busy:
            raise InputError("the token before is still being computed.")
        self.is_busy = True
        try:
            while not self._ready and (rows := [x for x in self.rows if not x.finish_reason]):
                await self._advance(rows)
                self._close_unused()
        except BaseException as error:
            self._keeps_cache = False  # a step may have been left half done
            self.cancel("error" if isinstance(error, Exception) else "cancelled")
            raise
        finally:
            self.is_busy = False
            self._close_unused()
        return self._ready.popleft() if self._ready else None

    async def _advance(self, rows: list[Row]) -> None:
        """Gives a token to the row that is furthest behind, and to all that share its step."""
        first = min(rows, key=lambda row: len(row.answer))
        if not first.answer:
            rows, output = [first], await self._read_prompt(first)
        else:
            rows = self._joined(rows) if self._joins else [first]
            output = await self._step(rows, [row.tokens[-1:] for row in rows], {})
        if output is not None:
            for row, token in zip(rows, self._chooser.choose(output, rows), strict=True):
                self._append(row, token)

    async def _read_prompt(self, row: Row) -> Any:
        """Returns the results for the last token, or None if it is cancelled before that."""
        models, cache, output = self._models, row.cache, None
        if not cache.lengths[0]:
            cache.extras = await models.extras(row.feeds)
        while (start := cache.lengths[0]) < len(row.tokens):
            if row.finish_reason:
                return None
            end = start + self._chunk
            if models.reads_prompts_whole:
                end = start + 1 if start else len(row.tokens)
            given = {} if row.embeds is None else {EMBEDS: row.embeds[:, start:end]}
            output = await self._step([row], [[max(x, 0) for x in row.tokens[start:end]]], given)
        return output

    async def _step(self, rows: list[Row], tokens: list[list[int]], given: dict[str, Any]) -> Any:
        results, given = self._chooser.results, given | self._chooser.feeds(rows)
        return await self._models.step(rows[0].cache, tokens, results=results, given=given)

    def _joined(self, rows: list[Row]) -> list[Row]:
        """Gives some rows a cache that holds just them, unless they have one."""
        if {row.cache for row in rows} != {rows[0].cache} or len(rows[0].cache.lengths) > len(rows):
            sources = [(row.cache, row.place) for row in rows]
            joint = Cache.joined(sources, more=max(row.left for row in rows))
            self._caches.add(joint)
            for place, row in enumerate(rows):
                row.cache, row.place = joint, place
        return rows

    def _append(self, row: Row, token: int) -> None:
        if row.finish_reason:
            return
        if token in self._stop:
            row.finish_reason = "stop"
            return
        row.tokens.append(token)
        row.answer.append(token)
        row.left -= 1
        self._ready.append((self.rows.index(row), token))
        if not row.left:
            row.finish_reason = row.limit

    def _close_unused(self) -> None:
        if not self._keeps_cache:
            used = {row.cache for row in self.rows if not row.finish_reason}
            for cache in self._caches - used:
                cache.close()
            self._caches = used
