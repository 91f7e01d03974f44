"""`Streams`: continues some prompts, a token at a time.

Each prompt is read alone, so that none is padded. If the decoder allows it, their caches are then
joined, and one step serves all. A row that ends leaves the batch.

A step leaves its token on the GPU, so the next step is submitted before that token is read. If the
token then ends the stream, the step ahead is dropped: it has only written a position of the cache
that does not count yet.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pyweb.errors import Error, InputError
from pyweb.frontend.decoder import EMBEDS, StepKind
from pyweb.generation.cache import Cache
from pyweb.generation.choosing import Chooser
from pyweb.generation.models import Models
from pyweb.generation.stepper import Results

FinishReason = Literal["stop", "max_tokens", "context", "cancelled", "error"]
EMBEDDED = -1  # stands for a token of which only the embedding is known


@dataclass(eq=False, kw_only=True)
class Row:
    """One prompt and its continuation. It may gain `left` tokens, and then ends for `limit`."""

    tokens: list[int]
    left: int
    limit: FinishReason
    cache: Cache
    index: int = 0  # among the cache's rows
    feeds: Mapping[str, Any]
    embeds: Any  # of the prompt, or None
    random: np.random.Generator
    answer: list[int] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    _uniforms: list[float] = field(default_factory=list)

    def uniform(self, index: int) -> float:
        while len(self._uniforms) <= index:
            self._uniforms.append(self.random.random())
        return self._uniforms[index]

    @property
    def known_tokens(self) -> list[int]:
        return [token for token in self.tokens if token != EMBEDDED]


class _Step(NamedTuple):
    """A step that has been submitted. `lengths` are those of its cache before it."""

    rows: list[Row]
    kind: StepKind
    lengths: list[int]
    results: Results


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
        self._ahead: dict[Cache, _Step] = {}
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
        if first.cache in self._ahead:
            step = self._ahead.pop(first.cache)
        elif first.answer and self._joins:
            rows = self._joined(rows)
            step = await self._submit(rows, [row.tokens[-1:] for row in rows])
        elif last := await self._catch_up(first):
            step = last
        else:
            return
        if self._can_run_ahead(step):
            self._ahead[step.rows[0].cache] = await self._submit_ahead(step.rows)
        tokens = self._chooser.choose(step.kind, await step.results(), step.rows)
        for row, token in zip(step.rows, tokens, strict=True):
            self._append(row, token)

    async def _catch_up(self, row: Row) -> _Step | None:
        """Submits the tokens that a row's cache lacks. Returns the last step, unless cancelled."""
        models, cache, step = self._models, row.cache, None
        cache.prepare_for(len(row.tokens))
        if not cache.lengths[0]:
            cache.extras = await models.extras(row.feeds)
        while (start := cache.lengths[0]) < len(row.tokens):
            if step:
                await step.results()
            if row.finish_reason:
                return None
            end, given = start + self._chunk, {}
            if models.reads_prompts_whole:
                end = start + 1 if start else len(row.tokens)
            if row.embeds is not None and start < row.embeds.shape[1]:
                end = min(end, row.embeds.shape[1])
                given[EMBEDS] = row.embeds[:, start:end]
            step = await self._submit([row], [row.tokens[start:end]], given)
        return step

    async def _submit(
        self, rows: list[Row], tokens: list[list[int]] | None, given: Mapping[str, Any] = {}
    ) -> _Step:
        """Without `tokens`, the step reads those that the one before has chosen."""
        models, cache = self._models, rows[0].cache
        wanted = self._chooser.kind(
            one_token=tokens is None or len(tokens[0]) == 1,
            is_batch=len(rows) > 1,
            gives_cross=bool(models.layout.cross) and not any(cache.lengths),
        )
        kind, lengths = models.stepper_for(cache).nearest(wanted), cache.lengths
        given = {**given, **self._chooser.feeds(kind, rows, unread=int(tokens is None))}
        return _Step(rows, kind, lengths, await models.submit(cache, tokens, kind, given))

    def _can_run_ahead(self, step: _Step) -> bool:
        models, chooser = self._models, self._chooser
        if models.embedder or chooser.bans.need_last_token or not models.later.keeps_token:
            return False
        if self._keeps_cache and models.layout.states:  # these could not be taken back
            return False
        # A first token is not kept waiting while the step for the second is compiled.
        return (step.kind.one_token and chooser.is_chosen_by(step.kind)) and all(
            row.answer
            and row.left > 1
            and not row.finish_reason
            and row.cache.suits(len(row.tokens) + 1)
            for row in step.rows
        )

    async def _submit_ahead(self, rows: list[Row]) -> _Step:
        """A failure is kept until its token is asked for, since the one before it is sound."""
        lengths = rows[0].cache.lengths
        try:
            return await self._submit(rows, None)
        except Error as error:
            failure = error

        async def fail() -> list[Any]:
            raise failure

        return _Step(rows, StepKind(one_token=False), lengths, fail)  # which nothing runs ahead of

    def _joined(self, rows: list[Row]) -> list[Row]:
        """Gives some rows a cache that holds just them, unless they have one."""
        if {row.cache for row in rows} != {rows[0].cache} or len(rows[0].cache.lengths) > len(rows):
            sources = [(row.cache, row.index) for row in rows]
            joint = Cache.joined(sources, more=max(row.left for row in rows))
            self._caches.add(joint)
            for index, row in enumerate(rows):
                row.cache, row.index = joint, index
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
        used = {row.cache for row in self.rows if not row.finish_reason}
        for cache in self._ahead.keys() - used:
            cache.lengths = self._ahead.pop(cache).lengths
        if not self._keeps_cache:
            for cache in self._caches - used:
                cache.close()
            self._caches = used
