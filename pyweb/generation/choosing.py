"""`Chooser`: from a step's results to each row's next token, reading back as little as it can."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pyweb.errors import InputError
from pyweb.frontend.onnx.decoder import PENALTY, SEEN, Candidates, Results
from pyweb.generation.sampling import Sampler
from pyweb.ir.dtypes import Array

LogitsHook = Callable[[list[int], Array], Array | None]

_MOST_CANDIDATES = 1024  # for more, sorting on the GPU costs more than reading all logits
_MARKS_AT_ONCE = 4096  # so that the size of a step's input seldom changes


class History(Protocol):
    random: np.random.Generator

    @property
    def known_tokens(self) -> list[int]: ...


@dataclass(frozen=True, kw_only=True)
class Chooser:
    can_compile: bool  # whether a step can be made to choose candidates on a GPU
    sampler: Sampler
    penalty: float
    hook: LogitsHook | None

    def __post_init__(self) -> None:
        if not 0 < self.penalty < np.inf:
            raise InputError("repetition_penalty must be above 0.")
        if not (self.hook is None or callable(self.hook)):
            raise InputError("process_logits must be a function of the tokens and the logits.")

    @property
    def results(self) -> Results:
        """What a step must give."""
        if self.hook:
            return "logits"
        if self.sampler.is_greedy and self.penalty == 1:
            return "token"
        count = 1 if self.sampler.is_greedy else self.sampler.top_k
        if self.can_compile and 0 < count <= _MOST_CANDIDATES:
            return Candidates(count, is_penalized=self.penalty != 1)
        return "logits"

    def feeds(self, rows: Sequence[History]) -> dict[str, Any]:
        """Returns what a step needs for its `results`."""
        if self.penalty == 1 or not isinstance(self.results, Candidates):
            return {}
        words = 1 + max(max(row.known_tokens, default=0) for row in rows)
        seen = np.stack([_seen(row, words + -words % _MARKS_AT_ONCE) for row in rows])
        return {SEEN: seen, PENALTY: np.array([self.penalty], np.float32)}

    def choose(self, outputs: Sequence[Array], rows: Sequence[History]) -> list[int]:
        if self.results == "token":
            return list(map(int, outputs[0].ravel()))
        every = outputs[0].reshape(len(rows), -1)
        if self.results == "logits":
            return [self._from_logits(x, row) for x, row in zip(every, rows, strict=True)]
        return [
            int(tokens[self.sampler(logits, row.random)])
            for logits, tokens, row in zip(every, outputs[1], rows, strict=True)
        ]

    def _from_logits(self, logits: Array, row: History) -> int:
        if self.penalty != 1:
            penalty = np.float32(self.penalty)
            lowered = np.where(logits > 0, logits / penalty, logits * penalty)
            logits = np.where(_seen(row, len(logits)), lowered, logits)
        if self.hook and (changed := self.hook(row.known_tokens, logits)) is not None:
            if np.shape(changed) != logits.shape:
                raise InputError(
                    f"process_logits returned the shape {list(np.shape(changed))},"
                    f" and not [{len(logits)}]."
                )
            logits = np.asarray(changed)
        return self.sampler(logits, row.random)


def _seen(row: History, words: int) -> Array:
    marks = np.zeros(words, bool)
    marks[[token for token in row.known_tokens if token < words]] = True
    return marks
