"""`Bans`: the tokens that may not come next, by the rules and the names of transformers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pyweb.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Bans:
    """The rules for banning tokens.

    `stop` tokens are banned until an answer has `min_new_tokens`.
    """

    stop: Collection[int]
    min_new_tokens: int
    suppress_tokens: Collection[int]
    begin_suppress_tokens: Collection[int]
    bad_words_ids: Sequence[Sequence[int]]
    no_repeat_ngram_size: int

    def __post_init__(self) -> None:
        if self.min_new_tokens < 0 or self.no_repeat_ngram_size < 0:
            raise InputError("min_new_tokens and no_repeat_ngram_size must be at least 0.")
        if not all(self.bad_words_ids):
            raise InputError("each list in bad_words_ids must have a token.")

    def __bool__(self) -> bool:
        lists = self.suppress_tokens, self.begin_suppress_tokens, self.bad_words_ids
        return bool(any(lists) or self.no_repeat_ngram_size or (self.min_new_tokens and self.stop))

    @property
    def need_last_token(self) -> bool:
        return self.no_repeat_ngram_size > 0 or any(len(x) > 1 for x in self.bad_words_ids)

    def after(self, tokens: list[int], *, answered: int) -> list[int]:
        """Returns the tokens that may not follow `tokens`, of which `answered` were generated."""
        banned = [*self.suppress_tokens]
        if answered == 0:
            banned += self.begin_suppress_tokens
        if answered < self.min_new_tokens:
            banned += self.stop
        for *start, last in self.bad_words_ids:
            if not start and last in self.stop:  # an answer must be able to end
                continue
            if not start or (len(start) < len(tokens) and tokens[-len(start) :] == start):
                banned.append(last)
        if size := self.no_repeat_ngram_size:
            tail = tokens[len(tokens) - size + 1 :]
            ends = range(size - 1, len(tokens))
            banned += [tokens[end] for end in ends if tokens[end - size + 1 : end] == tail]
        return banned
