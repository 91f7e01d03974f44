"""The router that DeepSeek-V3 and similar models put before a mixture of experts."""

import math

from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.ir import ops as f
from pyweb.ir.dims import prod
from pyweb.ir.tensor import OperandError, Tensor, apply
from pyweb.library.sort import top_k

_LEAST_SHARE = 1e-20


def _is_among_best(scores: Tensor, count: int) -> Tensor:
    """Returns a mask of the `count` highest scores of each row."""
    _, indices = top_k(scores, count)
    hits = f.eq(f.iota(scores.shape[1], live=True), indices.unsqueeze(2))
    return f.reduce("max", hits.cast(scores.dtype), [1]).entry(1, 0) > 0


@microsoft("MoEGroupRouter", outputs=3)
def moe_group_router(
    logits: Tensor,
    bias: Tensor,
    projection: Tensor | None = None,
    *,
    top_k: int,
    group_topk: int = 2,
    n_group: int = 1,
    router_sentinel: float = -10000.0,
    topk_group: int = 1,
) -> list[Tensor]:
    """Returns the chosen experts' log-shares, the biased scores that chose them, and all shares.

    The best groups of experts are chosen first, and then the best experts within those.
    """
    x = f.widened(logits).reshape(prod(logits.shape[:-1]), logits.shape[-1])
    x = x if projection is None else f.matmul(x, f.widened(projection).move(0, 1))
    tokens, experts = x.shape[0], int(x.shape[1])
    if n_group < 1 or experts % n_group:
        raise OperandError(f"{experts} experts do not form {n_group} groups")
    shares = apply("sigmoid", x)
    scores = eligible = shares + bias
    if topk_group < n_group:
        members = experts // n_group
        strengths = _sum_of_best(
            scores.reshape(tokens * n_group, members), min(group_topk, members)
        )
        is_active = _is_among_best(strengths.reshape(tokens, n_group), topk_group)
        eligible = f.where(f.repeated(is_active, 1, members), scores, -math.inf)
    logarithms = apply("log", apply("max", shares, _LEAST_SHARE))
    routed = f.where(_is_among_best(eligible, top_k), logarithms, router_sentinel)
    return [routed.cast(logits.dtype), scores, shares]


def _sum_of_best(scores: Tensor, count: int) -> Tensor:
    return f.reduce("add", top_k(scores, count)[0], [1])
