"""`generate`: a stream of tokens from a language model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from pyweb._waiting import block
from pyweb.api.session import InferenceSession
from pyweb.api.values import OrtValue
from pyweb.errors import InputError
from pyweb.generation.cache import check_caches_fit
from pyweb.generation.choosing import LogitsHook
from pyweb.generation.models import Models
from pyweb.generation.request import chooser_for, row_for
from pyweb.generation.streams import FinishReason, Row, Streams

T = TypeVar("T")
Feeds = Mapping[str, Any]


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
    repetition_penalty: float = 1.0,
    min_new_tokens: int = 0,
    no_repeat_ngram_size: int = 0,
    suppress_tokens: Iterable[int] = (),
    begin_suppress_tokens: Iterable[int] = (),
    bad_words_ids: Iterable[Sequence[int]] = (),
    process_logits: LogitsHook | None = None,
    conversation: "Conversation | None" = None,
    feeds: Feeds | None = None,
    encoder: InferenceSession | None = None,
    with_past: InferenceSession | None = None,
    embedder: InferenceSession | None = None,
) -> "Generation":
    """Returns the ids of the tokens that follow a prompt of ids, for `for` or `async for`.

    It ends after `max_tokens`, before a token in `stop`, or when the context is full. `context` is
    the most tokens that the model takes, for one that has no table of positions to tell it. A
    `temperature` of 0 takes the likeliest token. The prompt is read `chunk` tokens at a time.
    `repetition_penalty` and the five options after it mean what they do in transformers.

    `process_logits(tokens, logits)` may change the logits, or return others, before each choice.
    `feeds` are further inputs of the decoder, and those of the `encoder`. `with_past` is the second
    half of a split decoder. `embedder` turns tokens into a decoder's `inputs_embeds`.
    """
    streams = _streams(
        session,
        [(prompt, feeds or {})],
        max_tokens=max_tokens,
        stop=stop,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        context=context,
        chunk=chunk,
        repetition_penalty=repetition_penalty,
        min_new_tokens=min_new_tokens,
        no_repeat_ngram_size=no_repeat_ngram_size,
        suppress_tokens=suppress_tokens,
        begin_suppress_tokens=begin_suppress_tokens,
        bad_words_ids=bad_words_ids,
        process_logits=process_logits,
        conversation=conversation,
        encoder=encoder,
        with_past=with_past,
        embedder=embedder,
    )
    return Generation(streams)


def generate_batch(
    session: InferenceSession,
    prompts: Iterable[Sequence[int] | Any],
    *,
    feeds: Sequence[Feeds] | None = None,
    **options: Any,
) -> "BatchGeneration":
    """Continues several prompts at once, each as `generate` would with the same `options`.

    `feeds` has one dict for each prompt.
    """
    prompts = list(prompts)
    if feeds is not None and (isinstance(feeds, Mapping) or len(feeds) != len(prompts)):
        raise InputError("feeds must be a list with one dict for each prompt.")
    if options.get("conversation"):
        raise InputError("a conversation has one prompt at a time. Use generate.")
    defaults = {k: x for k, x in (generate.__kwdefaults__ or {}).items() if k != "feeds"}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise TypeError(f"generate_batch() takes no {unknown}")
    pairs = list(zip(prompts, feeds or [{}] * len(prompts), strict=True))
    return BatchGeneration(_streams(session, pairs, **defaults | options))


def _streams(
    session: InferenceSession,
    prompts: Sequence[tuple[Any, Feeds]],
    *,
    max_tokens: int,
    seed: int | None,
    context: int | None,
    chunk: int,
    conversation: "Conversation | None",
    encoder: InferenceSession | None,
    with_past: InferenceSession | None,
    embedder: InferenceSession | None,
    **choosing: Any,
) -> Streams:
    if max_tokens < 0 or chunk < 1:
        raise InputError("max_tokens must be at least 0, and chunk at least 1.")
    models = Models(
        first=session._stepper,
        later=(with_past or session)._stepper,
        encoder=encoder._engine if encoder else None,
        embedder=embedder._engine if embedder else None,
    )
    chooser, rows = chooser_for(models, **choosing), []
    limits: dict[str, Any] = {"max_tokens": max_tokens, "context": context}
    for prompt, given in prompts:
        feeds = {name: x._value if isinstance(x, OrtValue) else x for name, x in given.items()}
        rows.append(row_for(models, prompt, chooser=chooser, feeds=feeds, seed=seed, **limits))
    check_caches_fit(models.later.engine, models.layout, [row.cache.most for row in rows])
    if conversation and (earlier := conversation._end_latest()):
        rows[0].take_over(earlier)
    streams = Streams(models, rows, chunk=chunk, keeps_cache=conversation is not None)
    if conversation:
        conversation._latest = streams
    return streams


class Conversation:
    """Keeps the cache from one call of `generate` to the next.

    A call then reads only those tokens of its prompt from the first that differs from what the
    model has read. It ends the stream of the call before.
    """

    def __init__(self) -> None:
        self._latest: Streams | None = None

    def clear(self) -> None:
        """Frees the cache now, and not when the conversation is collected."""
        if earlier := self._end_latest():
            earlier.cache.close()

    def _end_latest(self) -> Row | None:
        if self._latest and self._latest.is_busy:
            raise InputError("the conversation's last token is still being computed.")
        latest, self._latest = self._latest, None
        if latest:
            latest.cancel()
        return latest.rows[0] if latest else None


class _Stream(Generic[T]):
    """An iterator, and an async iterator. The GPU works at most one item ahead of it."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams

    def cancel(self) -> None:
        """Ends the stream, from any thread or task, and frees its cache."""
        self._streams.cancel()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if (found := block(self._streams.next(), instead="async for")) is None:
            raise StopIteration
        return self._item(*found)

    async def __anext__(self) -> T:
        if (found := await self._streams.next()) is None:
            raise StopAsyncIteration
        return self._item(*found)

    def _item(self, row: int, token: int) -> T:
        raise NotImplementedError


class Generation(_Stream[int]):
    """A stream of token ids. `cached_tokens` of its prompt came from a conversation's cache."""

    def __init__(self, streams: Streams) -> None:
        super().__init__(streams)
        self.cached_tokens = streams.rows[0].cached_tokens

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why it has ended: "stop", "max_tokens", "context", "cancelled" or "error"."""
        return self._streams.rows[0].finish_reason

    def _item(self, row: int, token: int) -> int:
        return token


class BatchGeneration(_Stream[tuple[int, int]]):
    """A stream of pairs: the number of a prompt, and its next token."""

    @property
    def finish_reasons(self) -> list[FinishReason | None]:
        return [row.finish_reason for row in self._streams.rows]

    def collect(self) -> list[list[int]]:
        """Runs to the end, and returns all tokens that follow each prompt."""
        for _ in self:
            pass
        return [row.answer for row in self._streams.rows]

    def _item(self, row: int, token: int) -> tuple[int, int]:
        return row, token
