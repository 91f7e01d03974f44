"""Checks what `generate` is asked for, before any work, and makes a row of each prompt."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from pyweb.errors import InputError
from pyweb.frontend.decoder import EMBEDS
from pyweb.generation.bans import Bans
from pyweb.generation.cache import Cache
from pyweb.generation.choosing import Chooser, LogitsHook
from pyweb.generation.models import Models
from pyweb.generation.sampling import Sampler
from pyweb.generation.streams import EMBEDDED, Row
from pyweb.loader.feeds import as_array


def chooser_for(
    models: Models,
    *,
    stop: int | Iterable[int] = (),
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    repetition_penalty: float = 1.0,
    min_new_tokens: int = 0,
    no_repeat_ngram_size: int = 0,
    suppress_tokens: Iterable[int] = (),
    begin_suppress_tokens: Iterable[int] = (),
    bad_words_ids: Iterable[Sequence[int]] = (),
    process_logits: LogitsHook | None = None,
) -> Chooser:
    bans = Bans(
        stop=set(token_ids("stop", stop)),
        min_new_tokens=min_new_tokens,
        no_repeat_ngram_size=no_repeat_ngram_size,
        suppress_tokens=token_ids("suppress_tokens", suppress_tokens),
        begin_suppress_tokens=token_ids("begin_suppress_tokens", begin_suppress_tokens),
        bad_words_ids=[token_ids("bad_words_ids", words) for words in bad_words_ids],
    )
    return Chooser(
        has_gpu=bool(models.later.engine.gpu),
        sampler=Sampler(temperature, top_k, top_p),
        penalty=repetition_penalty,
        bans=bans,
        hook=process_logits,
    )


def row_for(
    models: Models,
    prompt: Any,
    *,
    chooser: Chooser,
    feeds: Mapping[str, Any],
    max_tokens: int,
    context: int | None,
    seed: int | None,
) -> Row:
    models.check(feeds)
    embeds = None
    if EMBEDS in feeds:
        embeds = models.checked(EMBEDS, as_array(EMBEDS, feeds[EMBEDS]))
    tokens, layout, engine = _tokens(prompt, embeds), models.layout, models.later.engine
    context = min(filter(None, (context, layout.context)), default=len(tokens) + max_tokens)
    if len(tokens) > context:
        raise InputError(
            f"the prompt has {len(tokens)} tokens, but the model's context is {context}."
        )
    count = min(max_tokens, context - len(tokens) + 1)
    return Row(
        tokens=tokens,
        left=count,
        limit="max_tokens" if count == max_tokens else "context",
        cache=Cache(engine, layout, most=len(tokens) + max(count - 1, 0)),
        feeds=feeds,
        embeds=embeds,
        chooser=chooser,
        random=np.random.default_rng(seed),
    )


def token_ids(what: str, given: Any) -> list[int]:
    """Returns one id, or any collection, array or tensor of them, as a list."""
    is_lazy = isinstance(given, Set | Iterator | Mapping)
    ids = as_array(what, list(given) if is_lazy else given)
    if ids.size and ids.dtype.kind not in "iu":
        raise InputError(f"{what} must be token ids, not {given!r:.60}.")
    if ids.size and not 0 <= ids.min() <= ids.max() < 2**31:
        raise InputError(f"the token ids of {what} must be at least 0, and below 2**31.")
    return list(map(int, ids.ravel()))


def _tokens(prompt: Any, embeds: Any) -> list[int]:
    ids = as_array("the prompt", prompt)
    if embeds is not None and embeds.size and not ids.size:
        return [EMBEDDED] * int(embeds.shape[1])
    if not ids.size or ids.dtype.kind not in "iu" or ids.shape[:-1] not in ((), (1,)):
        raise InputError(
            "the prompt must be one list of token ids, with at least one in it."
            " For several, use generate_batch."
        )
    if embeds is not None and embeds.shape[:2] != (1, ids.size):
        raise InputError(f"the prompt has {ids.size} tokens, but {EMBEDS} is {list(embeds.shape)}.")
    return token_ids("the prompt", ids)
