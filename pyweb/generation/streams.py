"""`Streams`: continues some prompts, a token at a time.

Each prompt is read alone, so that none is padded. If the decoder allows it, their caches are then
joined, and one step serves all. A row that ends leaves the batch. Otherwise the rows take turns.

A step leaves its token on the GPU, so the next step is submitted before that token is read. If the
token then ends the stream, the step ahead is dropped: it has only written a position of the cache
that does not count yet.
"""

import itertools
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pyweb.errors import Error, InputError, OutOfMemoryError
from pyweb.frontend.decoder import EMBEDS, StepKind
from pyweb.generation.cache import Cache, check_caches_fit
from pyweb.generation.choosing import Chooser, choosing_feeds, shared_kind
from pyweb.generation.models import Models
from pyweb.generation.stepper import Results
from pyweb.ir.dtypes import Array

FinishReason = Literal["stop", "max_tokens", "context", "cancelled", "error"]
EMBEDDED = -1  # stands for a token of which only the embedding is known


@dataclass(eq=False, kw_only=True)
class Row:
    """One prompt and its continuation.

    After `left` more tokens it ends, with the reason `limit`.
    """

    tokens: list[int]
    left: int
    limit: FinishReason
    cache: Cache
    index: int = 0  # among the cache's rows
    feeds: Mapping[str, Any]
    embeds: Any  # of the prompt, or None
    chooser: Chooser
    random: np.random.Generator
    last_step: int = 0  # the number of the last step that served it
    cached_tokens: int = 0  # of the prompt, which an earlier row had read
    error: Exception | None = None  # what has ended it, where other rows go on
    answer: list[int] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    _uniforms: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.left:
            self.finish_reason = self.limit

    def uniform(self, index: int) -> float:
        while len(self._uniforms) <= index:
            self._uniforms.append(self.random.random())
        return self._uniforms[index]

    @property
    def known_tokens(self) -> list[int]:
        return [token for token in self.tokens if token != EMBEDDED]

    def take_over(self, earlier: "Row") -> None:
        """Takes the part of an ended row's cache that this prompt starts with. Frees any other."""
        cache = earlier.cache
        if self.feeds or earlier.feeds or cache.engine is not self.cache.engine:
            cache.close()
        elif cache.is_alive:
            pairs = zip(earlier.tokens[: cache.lengths[0]], self.tokens[:-1], strict=False)
            cache.rewind(sum(1 for _ in itertools.takewhile(lambda x: x[0] == x[1], pairs)))
            cache.prepare_for(len(self.tokens))
            cache.most, self.cache = self.cache.most, cache
            self.cached_tokens = cache.lengths[0]
        else:
            cache.close()


class _Step(NamedTuple):
    """A step that has been submitted. `lengths` are those of its cache before it."""

    rows: list[Row]
    kind: StepKind
    lengths: list[int]
    results: Results


class Streams:
    """Generates for some rows, reading `chunk` tokens of a prompt at a time.

    With `keeps_cache`, the caller closes the cache.
    """

    def __init__(self, models: Models, rows: list[Row], *, chunk: int, keeps_cache: bool) -> None:
        self.rows, self.is_busy = rows, False
        self._models, self._keeps_cache = models, keeps_cache
        self._chunk = min(chunk, models.later.longest_chunk or chunk)
        self._ready: deque[tuple[int, int]] = deque()
        self._ahead: dict[Cache, _Step] = {}
        self._caches = {row.cache for row in rows}
        self._step_numbers = itertools.count(1)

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
                await self._advance(self._next_group(rows))
                self._close_unused()
        except BaseException as error:
            self._keeps_cache = False  # a step may have been left half done
            self.cancel("error" if isinstance(error, Exception) else "cancelled")
            raise
        finally:
            self.is_busy = False
            self._close_unused()
        return self._ready.popleft() if self._ready else None

    def _next_group(self, rows: list[Row]) -> list[Row]:
        """Returns the row that has waited longest, with all that can share its step."""
        first = min(rows, key=lambda row: row.last_step)
        return rows if _can_join(self._models, rows) else [first]

    async def _advance(self, group: list[Row]) -> None:
        """Gives a token to a group of rows, or to those whose step is already submitted."""
        if pending := next((x.cache for x in group if x.cache in self._ahead), None):
            step = self._ahead.pop(pending)
        elif len(self._joined(group)) > 1:
            step = await self._submit(group, [row.tokens[-1:] for row in group])
        elif last := await self._catch_up(group[0]):
            step = last
        else:
            return
        if step.rows == group and self._can_run_ahead(step):
            self._ahead[step.rows[0].cache] = await self._submit_ahead(step.rows)
        outputs, step_number = await step.results(), next(self._step_numbers)
        for index, row in enumerate(step.rows):
            row.last_step = step_number
            if not row.finish_reason:
                self._choose(row, step.kind, [x[index] for x in outputs])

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
        """Submits one step. Without `tokens`, it reads those that the previous step chose."""
        models, cache = self._models, rows[0].cache
        wanted = shared_kind(
            rows,
            one_token=tokens is None or len(tokens[0]) == 1,
            is_batch=len(rows) > 1,
            gives_cross=bool(models.layout.cross) and not any(cache.lengths),
        )
        kind, lengths = models.stepper_for(cache).nearest(wanted), cache.lengths
        given = {**given, **choosing_feeds(kind, rows, unread=int(tokens is None))}
        return _Step(rows, kind, lengths, await models.submit(cache, tokens, kind, given))

    def _can_run_ahead(self, step: _Step) -> bool:
        models = self._models
        if models.embedder or not models.later.keeps_token:
            return False
        if self._keeps_cache and models.layout.states:  # these could not be taken back
            return False
        # A first token is not kept waiting while the step for the second is compiled.
        return step.kind.one_token and all(
            row.answer
            and row.chooser.is_chosen_by(step.kind)
            and not row.chooser.bans.need_last_token
            and row.left > 1
            and not row.finish_reason
            and row.cache.suits(len(row.tokens) + 1)
            for row in step.rows
        )

    async def _submit_ahead(self, rows: list[Row]) -> _Step:
        """Submits the next step early.

        A failure is deferred until its token is asked for, since the previous token is valid.
        """
        lengths = rows[0].cache.lengths
        try:
            return await self._submit(rows, None)
        except Error as error:
            failure = error

        async def fail() -> list[Any]:
            raise failure

        return _Step(rows, StepKind(one_token=False), lengths, fail)  # which nothing runs ahead of

    def _joined(self, rows: list[Row]) -> list[Row]:
        """Joins the rows' caches into one that holds just them, unless they already share one."""
        if {row.cache for row in rows} != {rows[0].cache} or len(rows[0].cache.lengths) > len(rows):
            sources = [(row.cache, row.index) for row in rows]
            joint = Cache.joined(sources, more=max(row.left for row in rows))
            self._caches.add(joint)
            for index, row in enumerate(rows):
                row.cache, row.index = joint, index
        return rows

    def _choose(self, row: Row, kind: StepKind, outputs: Sequence[Array]) -> None:
        token = row.chooser.choose(kind, outputs, row)
        if row.finish_reason:  # it was cancelled meanwhile
            return
        if token in row.chooser.bans.stop:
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


def _can_join(models: Models, rows: list[Row]) -> bool:
    """Returns whether one step can now serve all rows, with their caches side by side."""
    layout = models.layout
    if len(rows) < 2 or not layout.padding or not all(row.answer for row in rows):
        return False
    lengths = [len(row.tokens) for row in rows]
    if layout.long_from and not all(
        row.cache.is_long == rows[0].cache.is_long and row.cache.suits(len(row.tokens))
        for row in rows
    ):
        return False  # a step has one set of rotary tables for all its rows
    most = max(lengths) + max(row.left for row in rows)
    capacity = min(most, 2 * max(*lengths, 64))
    try:  # joining, growing and parting hold two copies for a moment
        check_caches_fit(models.later.engine, layout, [capacity] * 2 * len(rows), joined=True)
    except OutOfMemoryError:
        return False
    return True
