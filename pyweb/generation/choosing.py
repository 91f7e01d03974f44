"""`Chooser`: says how a step must choose a row's token, and chooses where a step cannot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pyweb.errors import InputError
from pyweb.frontend.decoder import MARKS, MARKS_AT_ONCE, MOST_MARKS, SETTINGS, StepKind
from pyweb.generation.bans import Bans
from pyweb.generation.sampling import Sampler, not_finite
from pyweb.ir.dtypes import Array
from pyweb.library.sampling import BANNED, NO_TOKEN, SEEN

LogitsHook = Callable[[list[int], Array], Array | None]

_MOST_CANDIDATES = 1024  # for more, sorting on the GPU costs more than reading all logits


class History(Protocol):
    answer: list[int]
    chooser: "Chooser"

    @property
    def known_tokens(self) -> list[int]: ...

    def uniform(self, index: int) -> float:
        """Returns the random number for the answer's token at this index."""


@dataclass(frozen=True, kw_only=True)
class Chooser:
    has_gpu: bool
    sampler: Sampler
    penalty: float
    bans: Bans
    hook: LogitsHook | None

    def __post_init__(self) -> None:
        if not 0 < self.penalty < np.inf:
            raise InputError("repetition_penalty must be above 0.")
        if not (self.hook is None or callable(self.hook)):
            raise InputError("process_logits must be a function of the tokens and the logits.")

    def kind(self, **fields: bool) -> StepKind:
        """Returns the step that chooses as wanted, or else one that gives the logits."""
        count = 1 if self.sampler.is_greedy else self.sampler.top_k
        if self._is_plain:
            return StepKind(**fields)
        needs_a_sort = count > _MOST_CANDIDATES or (count == 0 and self.sampler.top_p < 1)
        if self.hook or needs_a_sort or not self.has_gpu:
            return StepKind(gives_logits=True, **fields)
        # A power of two, so that few plans serve every top_k.
        return StepKind(candidates=count and 1 << int(count - 1).bit_length(), **fields)

    def is_chosen_by(self, kind: StepKind) -> bool:
        """Returns whether the token of such a step is the one to take."""
        return self._is_plain or kind.candidates is not None

    @property
    def _is_plain(self) -> bool:
        return self.sampler.is_greedy and self.penalty == 1 and not (self.hook or self.bans)

    def choose(self, kind: StepKind, outputs: Sequence[Array], row: History) -> int:
        """Returns a row's token, from its own part of a step's outputs."""
        if not self.is_chosen_by(kind):
            return self._from_logits(outputs[1], row)
        if (token := int(outputs[0])) == NO_TOKEN:
            raise not_finite()
        return token

    def settings(self, row: History, answered: int) -> tuple[float, ...]:
        sampler = self.sampler
        temperature = min(max(sampler.temperature, 1e-30), 1e30)  # within float32
        top_k = 1 if sampler.is_greedy else sampler.top_k
        return temperature, top_k, sampler.top_p, self.penalty, row.uniform(answered)

    def marks(self, row: History, answered: int) -> Array:
        """Returns a mark for each token up to the last that has one, and then at least one zero."""
        known = row.known_tokens if self.penalty != 1 or self.bans.need_last_token else []
        seen = np.array(known if self.penalty != 1 else [], np.int64)
        banned = np.array(self.bans.after(known, answered=answered), np.int64)
        seen, banned = seen[seen < MOST_MARKS], banned[banned < MOST_MARKS]
        size = 2 + max(seen.max(initial=0), banned.max(initial=0))
        marks = np.zeros(size + -size % MARKS_AT_ONCE, np.uint8)
        marks[seen] = SEEN
        marks[banned] = BANNED
        return marks

    def _from_logits(self, logits: Array, row: History) -> int:
        marks = self.marks(row, len(row.answer))[: len(logits)]
        seen, penalty = np.flatnonzero(marks == SEEN), np.float32(self.penalty)
        logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
        logits[np.flatnonzero(marks == BANNED)] = -np.inf
        if self.hook and (changed := self.hook(row.known_tokens, logits)) is not None:
            if np.shape(changed) != logits.shape:
                raise InputError(
                    f"process_logits returned the shape {list(np.shape(changed))},"
                    f" and not [{len(logits)}]."
                )
            logits = np.asarray(changed)
        return self.sampler(logits, row.uniform(len(row.answer)))


def shared_kind(rows: Sequence[History], **fields: bool) -> StepKind:
    """Returns the step that all rows want. If they differ, it gives logits for each to draw."""
    kinds = {row.chooser.kind(**fields) for row in rows}
    return kinds.pop() if len(kinds) == 1 else StepKind(gives_logits=True, **fields)


def choosing_feeds(kind: StepKind, rows: Sequence[History], *, unread: int) -> dict[str, Any]:
    """Returns what a step needs to choose. Only the GPU has the last `unread` tokens."""
    if kind.candidates is None:
        return {}
    settings = [row.chooser.settings(row, len(row.answer) + unread) for row in rows]
    each = [row.chooser.marks(row, len(row.answer) + unread) for row in rows]
    marks = np.zeros((len(rows), max(map(len, each))), np.uint8)
    for index, own in enumerate(each):
        marks[index, : len(own)] = own
    return {SETTINGS: np.array(settings, np.float32), MARKS: marks}
