"""Attention that stores no scores.

Its operands are `q` [batches, heads, queries, D], `k` [.., keys, D], `v` [.., keys, E] and `bias`
[.., queries, keys]. In "tiled" and "registers" an invocation owns whole queries. In "split" a
workgroup shares out the keys of one query, as decoding needs.
"""

from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, prod, same
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, result_of
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import Tiling, forced_or, tuned_or

_FEW_QUERIES = 2


@dataclass(frozen=True)
class AttentionTiling(Tiling):
    workgroup_size: int
    queries_per_thread: int = 1

    @property
    def queries(self) -> int:
        """How many queries a workgroup computes."""
        return 1 if self.variant == "split" else self.workgroup_size * self.queries_per_thread


# What the tuner tries.
_TILINGS = (
    *(AttentionTiling("tiled", size) for size in (32, 64, 128)),
    *(AttentionTiling("registers", 8, queries_per_thread=count) for count in (1, 2)),
)
_SPLIT_TILINGS = tuple(AttentionTiling("split", size) for size in (8, 64, 128, 256))


@dataclass(frozen=True, kw_only=True)
class Attention(Kernel):
    """The parameters are those of `primitives.Attention`."""

    name = "attention"
    variants = ("tiled", "split", "registers")

    scale: float
    zero_masked: bool
    zero_nan: bool
    cap: float | None

    def choose(self, step: Step, target: Target) -> Choice:
        batches, heads, queries, _ = step.shape
        keys = step.operands["k"].shape[2]
        depth, width = int(step.operands["k"].shape[3]), int(step.shape[3])
        variant, reason = self._variant(step, target)
        default = {
            "tiled": AttentionTiling("tiled", 64),
            "registers": AttentionTiling("registers", 8, 2 if depth + width <= 128 else 1),
            "split": AttentionTiling("split", 8 if target.software else 128),
        }[variant]
        candidates = _SPLIT_TILINGS if variant == "split" else _TILINGS
        tiling, reason, tunable = tuned_or(
            step, target, default, reason=reason, candidates=candidates
        )
        tiles = ceil_div(queries, tiling.queries)
        if tiling.variant == "split":
            reason += f"; {tiling.workgroup_size} keys at a time"
        else:
            reason += f"; {tiling.queries} queries a tile"
        return Choice(
            variant=tiling.variant,
            reason=reason,
            template=f"attention/{tiling.variant}",
            workgroups=batches * heads * tiles,
            constants={**vars(self), **tiling.tile_sizes, "D": depth, "E": width},
            sizes={
                "batches": batches,
                "heads": heads,
                "queries": queries,
                "keys": keys,
                "tiles": tiles,
            },
            tunable=tunable,
        )

    def _variant(self, step: Step, target: Target) -> tuple[str, str]:
        queries, keys = step.shape[2], step.operands["k"].shape[2]
        may_decode = self.name not in target.forced and not same(queries, keys)
        if may_decode and at_most_for_speed(queries, _FEW_QUERIES):
            return "split", f"at most {_FEW_QUERIES} queries"
        family = "registers" if target.software else "tiled"
        return forced_or(step, target, family, target.family_reason)

    def operations(self, step: Step) -> Size:
        *_, keys, depth = step.operands["k"].shape
        return 2 * prod(step.shape[:3]) * keys * (depth + step.shape[3])


def lower(builder: Builder, tensor: Tensor, op: p.Attention) -> Operand:
    *batch, queries, width = tensor.shape
    rank = tensor.rank
    q = builder.inlined(tensor.inputs[0], passes=1)
    q = builder.direct(q) if _can_be_an_epilogue(q) else q
    k, v = map(builder.buffer_of, tensor.inputs[1:3])
    q, k, v = (x.expand((*batch, *x.shape[-2:])) for x in (q, k, v))
    q, k, v, bias = builder.fitted([q, k, v, builder.inlined(tensor.inputs[3], passes=1)])
    bias = bias.expand((*batch, queries, k.shape[-2]))
    groups = (range(rank - 3), range(rank - 2)[-1:], [rank - 2], [rank - 1])
    operands = {
        name: x.group(*groups) for name, x in {"q": q, "k": k, "v": v, "bias": bias}.items()
    }
    # Heads that were split from one projection are joined again by the next. Keep them so.
    nesting = operands["q"].natural_order
    order = (0, 2, 1, 3) if nesting.index(2) < nesting.index(1) else (0, 1, 2, 3)
    kernel = Attention(
        scale=float(op.scale),
        zero_masked=op.zero_masked,
        zero_nan=op.zero_nan,
        cap=float(op.cap) or None,
    )
    shape = (*operands["q"].shape[:3], width)
    storage = builder.launch(kernel, tensor, shape=shape, operands=operands, order=order)
    return result_of(tensor, storage, [axis for group in order for axis in groups[group]])


def _can_be_an_epilogue(x: Operand) -> bool:
    """Returns whether `x` reads one kernel's result, which is of its own size."""
    results = [storage for storage, _ in x.expr.loads if storage.is_result]
    return len(results) == 1 and same(results[0].size, prod(x.shape))
