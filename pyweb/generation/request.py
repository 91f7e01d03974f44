"""Checks what `generate` is asked for, before any work, and makes a row of each prompt."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyweb.errors import InputError, OutOfMemoryError
from pyweb.frontend.onnx.decoder import EMBEDS
from pyweb.generation.cache import Cache, check_cache_fits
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
    tokens, decoder, engine = _tokens(prompt, embeds), models.decoder, models.later.engine
    context = min(filter(None, (context, decoder.context)), default=len(tokens) + max_tokens)
    if len(tokens) > context:
        raise InputError(
            f"the prompt has {len(tokens)} tokens, but the model's context is {context}."
        )
    count = min(max_tokens, context - len(tokens) + 1)
    positions = len(tokens) + max(count - 1, 0)
    check_cache_fits(engine, decoder, positions)
    return Row(
        tokens=tokens,
        left=count,
        limit="max_tokens" if count == max_tokens else "context",
        cache=Cache(engine, decoder, most=positions),
        feeds=feeds,
        embeds=embeds,
        random=np.random.default_rng(seed),
    )


def _tokens(prompt: Any, embeds: Any) -> list[int]:
    ids = as_array("the prompt", prompt)
    if embeds is not None and embeds.size and not ids.size:
        return [EMBEDDED] * int(embeds.shape[1])
    if not ids.size or ids.dtype.kind not in "iu" or ids.shape[:-1] not in ((), (1,)):
        raise InputError(
            "the prompt must be one list of token ids, with at least one in it."
            " For several, use generate_batch."
        )
    if ids.min() < 0:
        raise InputError("token ids must be at least 0.")
    if embeds is not None and embeds.shape[:2] != (1, ids.size):
        raise InputError(f"the prompt has {ids.size} tokens, but {EMBEDS} is {list(embeds.shape)}.")
    return list(map(int, ids.ravel()))


def can_join(models: Models, rows: list[Row]) -> bool:
    """Returns whether one step can serve all rows, with their caches side by side."""
    if len(rows) < 2 or not models.decoder.padding:
        return False
    positions = max(len(row.tokens) for row in rows) + max(row.left for row in rows)
    if positions > (models.decoder.context or positions) and models.decoder.padding == "left":
        return False  # the padded rows might outgrow a table that the model keeps for its masks
    try:
        check_cache_fits(models.later.engine, models.decoder, positions, rows=2 * len(rows))
    except OutOfMemoryError:  # joining holds two copies for a moment
        return False
    return True
