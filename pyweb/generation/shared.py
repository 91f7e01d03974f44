"""`SharedStreams`: rows that come and go, from any thread or task, and share their steps.

It has no loop of its own. Whoever needs a token takes the next step, for all rows in it.
"""

from collections import deque
from collections.abc import Sequence

from pyweb._waiting import Mutex, in_background
from pyweb.errors import Error, OutOfMemoryError
from pyweb.frontend.decoder import StepKind
from pyweb.generation.cache import Cache, check_caches_fit
from pyweb.generation.models import Models
from pyweb.generation.streams import Row, Streams
from pyweb.ir.dtypes import Array

_CHUNK = 256


class SharedStreams(Streams):
    """Decodes rows together, as they come and go.

    A row waits while the device has no room for its cache. A failure ends only the rows of its
    step.

    The cache of the last row that has ended well is kept, for a prompt that starts as it did.
    """

    def __init__(self, models: Models) -> None:
        super().__init__(models, [], chunk=_CHUNK, keeps_cache=True)
        self._mutex = Mutex()
        self._waiting: deque[Row] = deque()
        self._spare: Row | None = None

    def fits(self, positions: Sequence[int]) -> bool:
        try:
            check_caches_fit(self._models.later.engine, self._models.layout, positions)
        except OutOfMemoryError:
            return False
        return True

    def add(self, row: Row) -> None:
        check_caches_fit(self._models.later.engine, self._models.layout, [row.cache.most])
        self._waiting.append(row)

    async def token(self, row: Row, index: int) -> int | None:
        """Returns a token of a row's answer, or None if it has ended before that."""
        while index >= len(row.answer) and not row.finish_reason:
            await self._mutex.run(self._step_for, row, index)
        if index < len(row.answer):
            return row.answer[index]
        if row.error:
            raise row.error
        return None

    def drop(self, row: Row) -> None:
        """Ends a row at once. Its cache is freed as soon as no step is under way."""
        if not row.finish_reason:
            row.finish_reason = "cancelled"
            in_background(self._mutex.run(self._tidy))

    async def clear(self) -> None:
        """Frees the cache that is kept for the next prompt."""
        await self._mutex.run(self._tidy, False)

    async def _tidy(self, keeps_spare: bool = True) -> None:
        self._close_unused()
        if not keeps_spare:
            self._keep(None)

    async def _step_for(self, row: Row, index: int) -> None:
        if index < len(row.answer) or row.finish_reason:  # another has taken that step
            return
        self._close_unused()
        self._admit()
        if not (rows := [x for x in self.rows if not x.finish_reason]):
            return
        group = self._next_group(rows)
        try:
            await self._advance(group)
        except BaseException as error:
            is_failure = isinstance(error, Exception)
            problem = error if isinstance(error, Exception) else Error("a step was interrupted.")
            caches = {x.cache for x in group}
            for other in (x for x in self.rows if x.cache in caches):
                if not other.finish_reason and (is_failure or other is not row):
                    other.error, other.finish_reason = problem, "error"
                other.finish_reason = other.finish_reason or "cancelled"
            for cache in caches:  # the step may have been left half done
                self._ahead.pop(cache, None)
                cache.close()
            if not is_failure:
                raise
        finally:
            self._close_unused()

    def _admit(self) -> None:
        while self._waiting:
            row = self._waiting[0]
            if not row.finish_reason and row not in self.rows:
                if self.rows and not self.fits([x.cache.most for x in (*self.rows, row)]):
                    return
                spare, self._spare = self._spare, None
                if spare:
                    row.take_over(spare)
                self._caches.add(row.cache)
                self.rows.append(row)
            self._waiting.popleft()

    def _choose(self, row: Row, kind: StepKind, outputs: Sequence[Array]) -> None:
        try:
            super()._choose(row, kind, outputs)
        except Exception as error:
            row.error, row.finish_reason = error, "error"

    def _close_unused(self) -> None:
        ended = [row for row in self.rows if row.finish_reason]
        self.rows = [row for row in self.rows if row not in ended]
        self._ready.clear()
        used = {row.cache for row in self.rows}
        for cache in self._ahead.keys() - used:
            cache.lengths = self._ahead.pop(cache).lengths
        kept = [x for x in ended if x.finish_reason not in ("cancelled", "error") and not x.feeds]
        if kept and kept[-1].cache.is_alive:
            self._keep(kept[-1])
        for cache in self._caches - used - {self._spare.cache if self._spare else None}:
            cache.close()
        self._caches = used

    def _keep(self, row: Row | None) -> None:
        if self._spare:
            self._spare.cache.close()
        self._spare = None
        if row and len(row.cache.lengths) > 1:
            try:
                row.cache, row.index = Cache.joined([(row.cache, row.index)], more=1), 0
            except Error:  # the next prompt is then read whole
                return
        self._spare = row
