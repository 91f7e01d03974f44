"""Checks what `generate` is asked for, before any work, and makes a row of each prompt."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from pyweb.errors import InputError, OutOfMemoryError
from pyweb.frontend.decoder import EMBEDS
from pyweb.generation.cache import Cache, check_caches_fit
from pyweb.generation.models import Models
from pyweb.generation.streams import EMBEDDED, Row
from pyweb.loader.feeds import as_array


def row_for(
    models: Models,
    prompt: Any,
    *,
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


def can_join(models: Models, rows: list[Row]) -> bool:
    """Returns whether one step can serve all rows, with their caches side by side."""
    layout = models.layout
    if len(rows) < 2 or not layout.padding:
        return False
    positions = max(len(row.tokens) for row in rows) + max(row.left for row in rows)
    if positions > (layout.context or positions) and layout.padding == "left":
        return False  # the padded rows might outgrow a table that the model keeps for its masks
    if limit := layout.long_from:  # a step has one set of rotary tables for all its rows
        lengths = [n for row in rows for n in (len(row.tokens), row.cache.most)]
        if min(lengths) <= limit < max(lengths):
            return False
    try:  # joining holds two copies for a moment
        check_caches_fit(models.later.engine, layout, [positions] * 2 * len(rows), joined=True)
    except OutOfMemoryError:
        return False
    return True
