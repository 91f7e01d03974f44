"""Fused attention, which never stores its matrix of scores.

Its operands are `q` [batches, heads, queries, D], `k` [.., keys, D], `v` [.., keys, E] and `bias`
[.., queries, keys]. In "tiled" a workgroup shares a tile of queries, and in "registers" an
invocation owns whole queries. In "split" a workgroup shares out the keys of one query, as decoding
needs, and can write a cache's new rows first.
On hardware, several workgroups share a long row of keys, and a second kernel joins them.
"matrix" takes the place of "tiled" where matrix units may round the operands.
"""

import dataclasses
import math
from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import (
    Shape,
    Size,
    at_most_for_speed,
    ceil_div,
    divides,
    maximum,
    minimum,
    prod,
    same,
    same_shape,
)
from pyweb.ir.dtypes import FLOAT16, FLOAT32
from pyweb.ir.tensor import Tensor, replaced
from pyweb.kernels import matrix_units
from pyweb.kernels.builder import Builder, result_of, step_for
from pyweb.kernels.core.expr import Operand, Storage
from pyweb.kernels.core.layout import Layout, varies
from pyweb.kernels.core.step import MAX_INPUTS, Choice, Kernel, Step
from pyweb.kernels.core.target import FULL, MatrixUnit, Target
from pyweb.kernels.core.tiling import Tiling, forced_or, is_tuned, tuned_or
from pyweb.plan.schema import Tunable

_FEW_QUERIES = 2
_KEYS_A_PART = 128  # at the least
_MOST_PARTS = 32
_MOST_SHARED_HEADS = 4


@dataclass(frozen=True)
class AttentionTiling(Tiling):
    workgroup_size: int
    queries_per_thread: int = 1  # in "registers"

    def rows_a_team(self, width: int) -> int:
        """Returns how many queries a team of eight invocations shares in "tiled".

        `width` is that of the values. Four queries need more registers and workgroup memory, which
        pays off only in a large workgroup.
        """
        return 4 if width <= 96 and self.workgroup_size >= 128 else 2

    def queries(self, width: int) -> int:
        """Returns how many queries a workgroup computes."""
        if self.variant == "matrix":
            return 32
        if self.variant == "tiled":
            return self.workgroup_size // 8 * self.rows_a_team(width)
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
    is_partial: bool = False  # whether it writes partial results for `Merge`
    unit: MatrixUnit | None = None  # the matrix unit that it may use
    capacities: Shape = (0, 0)  # of the caches of keys and values, if it writes them

    def choose(self, step: Step, target: Target) -> Choice:
        batches, heads, queries, _ = step.shape
        keys = step.operands["k"].shape[2]
        depth, width = (int(step.operands[name].shape[3]) for name in "kv")
        parts = step.shape[3] // _part_width(width) if self.is_partial else 1
        tiling, reason, tunable = _tiling(step, target, *self.variant(step, target))
        unit = self.unit if tiling.variant == "tiled" else None
        if unit:
            tiling, tunable = AttentionTiling("matrix", 0), None
            reason = "the keys and values carry float16's rounding"
        tiles = ceil_div(queries, tiling.queries(width))
        share = _shared_heads(step) if tiling.variant == "split" else 1
        written = {
            x: step.operands[x].expr.storages[0] for x in "kv" if f"{x}_new" in step.operands
        }
        if tiling.variant == "split":
            reason += f"; {tiling.workgroup_size} keys at a time"
            reason += f", for {share} heads" if share > 1 else ""
        else:
            reason += f"; {tiling.queries(width)} queries a tile"
        return Choice(
            variant=tiling.variant,
            reason=reason,
            template=f"attention/{tiling.variant}",
            workgroups=batches * (heads // share) * tiles * parts,
            constants={
                **{name: x for name, x in vars(self).items() if name not in ("unit", "capacities")},
                **tiling.tile_sizes,
                **(matrix_units.unit_constants(unit) if unit else {}),
                "D": depth,
                "E": width,
                "rows": tiling.rows_a_team(width),
                "is_masked": _varies_by_key(step.operands["bias"]),
                "share": share,
                "caches": tuple(
                    (name, step.inputs.index(cache), _repeats(step.operands[name]))
                    for name, cache in written.items()
                ),
            },
            uniforms={f"{name}_capacity": self.capacities[name == "v"] for name in written},
            sizes={
                "batches": batches,
                "heads": heads,
                "queries": queries,
                "keys": keys,
                "tiles": tiles,
                "parts": parts,
            },
            tunable=tunable,
            features=matrix_units.unit_features(unit) if unit else (),
            is_approximate=unit is not None,
        )

    def variant(self, step: Step, target: Target) -> tuple[str, str]:
        queries, keys = step.shape[2], step.operands["k"].shape[2]
        may_decode = self.name not in target.forced and not same(queries, keys)
        if may_decode and at_most_for_speed(queries, _FEW_QUERIES):
            return "split", f"at most {_FEW_QUERIES} queries"
        family = "registers" if target.software else "tiled"
        return forced_or(step, target, family, target.family_reason)

    def operations(self, step: Step) -> Size:
        *_, keys, depth = step.operands["k"].shape
        return 2 * prod(step.shape[:3]) * keys * (depth + step.operands["v"].shape[3])


@dataclass(frozen=True, kw_only=True)
class Merge(Kernel):
    """Combines the partial results of an `Attention`, which are its operand `x`."""

    name = "attention"

    zero_masked: bool
    zero_nan: bool

    def choose(self, step: Step, target: Target) -> Choice:
        batches, heads, queries, width = step.shape
        parts = step.operands["x"].shape[3] // _part_width(int(width))
        return Choice(
            variant="merge",
            reason="the keys were shared out to fill the GPU",
            template="attention/merge",
            workgroups=batches * heads * queries,
            constants={**vars(self), "E": int(width)},
            sizes={"batches": batches, "heads": heads, "queries": queries, "parts": parts},
        )


def _tiling(
    step: Step, target: Target, variant: str, reason: str
) -> tuple[AttentionTiling, str, Tunable | None]:
    depth, width = (step.operands[name].shape[3] for name in "kv")
    default = size_class = {
        "tiled": AttentionTiling("tiled", 64),
        "registers": AttentionTiling("registers", 8, 2 if depth + width <= 128 else 1),
        "split": AttentionTiling("split", 8 if target.software else 128),
    }[variant]
    if variant == "tiled" and not at_most_for_speed(prod(step.shape[:3]), 64 * FULL - 1):
        default = AttentionTiling("tiled", 128)
    candidates = _SPLIT_TILINGS if variant == "split" else _TILINGS
    return tuned_or(
        step, target, default, reason=reason, candidates=candidates, size_class=size_class
    )


def _part_width(width: int) -> int:
    """Returns a part's width: its sum in whole quads, and a quad for its maximum and total."""
    return width + -width % 4 + 4


def _repeats(x: Operand) -> int:
    """Returns how many neighbouring heads read the same keys or values."""
    heads = x.expr.layout.axes[1] if x.expr.layout else ()
    is_repeated = heads and not heads[-1].moves
    return heads[-1].size if is_repeated and isinstance(heads[-1].size, int) else 1


def _shared_heads(step: Step) -> int:
    """Returns how many heads a workgroup of "split" computes."""
    group = math.gcd(*(_repeats(step.operands[name]) for name in "kv"))
    return max(count for count in range(1, _MOST_SHARED_HEADS + 1) if group % count == 0)


def with_cache_write(step: Step, update: Step, target: Target) -> Step | None:
    """Returns attention's step with a key or value cache's update merged in, or None."""
    kernel, cache = step.kernel, update.output
    if not isinstance(kernel, Attention) or kernel.variant(step, target)[0] != "split":
        return None
    readers = [name for name, x in step.operands.items() if cache in x.expr.storages]
    if readers not in (["k"], ["v"]) or cache in step.epilogue.storages:
        return None
    (name,), new = readers, update.operands["x"]
    if not (
        cache.dtype in (FLOAT32, FLOAT16)
        and divides(4, update.shape[3])
        and same(new.shape[2], step.shape[2])
        and _reads_every_head(step.operands[name], update.shape)
    ):
        return None
    capacities = replaced(kernel.capacities, name == "v", update.shape[2])
    merged = dataclasses.replace(
        step,
        kernel=dataclasses.replace(kernel, capacities=capacities),
        operands={**step.operands, f"{name}_new": new, f"{name}_starts": update.operands["starts"]},
        caches=(*step.caches, cache),
        origins=step.origins | update.origins,
    )
    return merged if len(merged.inputs) <= MAX_INPUTS else None


def _reads_every_head(x: Operand, cache: Shape) -> bool:
    """Returns whether keys or values are whole rows of each head of a cache, in their order."""
    repeats, (batches, heads, _, width) = _repeats(x), cache
    whole = Layout.dense((batches, heads, 1, *cache[2:]))
    whole = whole.expanded((batches, heads, 1, *cache[2:]), (batches, heads, repeats, *cache[2:]))
    expected = whole.grouped([[0], [1, 2]]).axes
    assert x.expr.layout
    leading, along_keys = x.expr.layout.axes[:2], x.expr.layout.axes[2]
    return (
        same_shape((*x.shape[:2], x.shape[3]), (batches, heads * repeats, width))
        and all(len(a) == len(b) for a, b in zip(leading, expected, strict=True))
        and all(map(same_shape, sum(leading, ()), sum(expected, ())))
        and all(same(mode.stride, width) for mode in along_keys)
    )


def _varies_by_key(bias: Operand) -> bool:
    return any(varies(x.layout.axes[-1]) for x in bias.expr.parts if x.layout)


def lower(builder: Builder, tensor: Tensor, op: p.Attention) -> Operand:
    *batch, queries, width = tensor.shape
    rank = tensor.rank
    # The tiled kernel reads its queries again for each tile of keys.
    is_read_once = builder.target.software or same(queries, 1)
    q = builder.inlined(tensor.inputs[0], passes=1 if is_read_once else 2)
    q = builder.direct(q) if _can_be_an_epilogue(q) else q
    k, v = map(builder.buffer_of, tensor.inputs[1:3])
    q, k, v = (x.expand((*batch, *x.shape[-2:])) for x in (q, k, v))
    q, k, v, bias = builder.fitted([q, k, v, builder.inlined(tensor.inputs[3], passes=1)])
    bias = bias.expand((*batch, queries, k.shape[-2]))
    groups = (range(rank - 3), range(rank - 2)[-1:], [rank - 2], [rank - 1])
    operands = {
        name: x.group(*groups) for name, x in {"q": q, "k": k, "v": v, "bias": bias}.items()
    }
    # Keep the queries' layout: heads that were split from one projection are joined by the next.
    nesting = operands["q"].natural_order
    order = (0, 2, 1, 3) if nesting.index(2) < nesting.index(1) else (0, 1, 2, 3)
    unit = matrix_units.unit_for(Attention.name, builder.target)
    if unit and not all(map(matrix_units.carries_float16_rounding, tensor.inputs[1:3])):
        unit = None
    kernel = Attention(
        unit=unit,
        scale=float(op.scale),
        zero_masked=op.zero_masked,
        zero_nan=op.zero_nan,
        cap=float(op.cap) or None,
    )
    shape = (*operands["q"].shape[:3], width)
    step = step_for(kernel, tensor, shape=shape, operands=operands, order=order)
    if _leaves_the_gpu_idle(kernel, step, builder.target):
        storage = _in_parts(builder, tensor, kernel, step)
    else:
        storage = builder.add(step)
    return result_of(tensor, storage, [axis for group in order for axis in groups[group]])


def _leaves_the_gpu_idle(kernel: Attention, step: Step, target: Target) -> bool:
    if target.software or kernel.variant(step, target)[0] != "split" or is_tuned(step, target):
        return False
    has_few_keys = at_most_for_speed(step.operands["k"].shape[2], 2 * _KEYS_A_PART)
    return not has_few_keys and at_most_for_speed(prod(step.shape[:3]), FULL - 1)


def _in_parts(builder: Builder, tensor: Tensor, kernel: Attention, whole: Step) -> Storage:
    """Adds a step that splits each query's keys among workgroups, and one that merges the parts."""
    *rows, width = whole.shape
    enough = minimum(maximum(2 * FULL * _shared_heads(whole) // prod(rows), 1), _MOST_PARTS)
    parts = minimum(ceil_div(whole.operands["k"].shape[2], _KEYS_A_PART), enough)
    shape = (*rows, parts * _part_width(int(width)))
    partial = builder.launch(
        dataclasses.replace(kernel, is_partial=True), tensor, shape=shape, operands=whole.operands
    )
    merge = Merge(zero_masked=kernel.zero_masked, zero_nan=kernel.zero_nan)
    operands = {"x": Operand.of(partial, shape)}
    return builder.launch(merge, tensor, shape=whole.shape, operands=operands, order=whole.order)


def _can_be_an_epilogue(x: Operand) -> bool:
    """Returns whether `x` reads exactly one kernel's result, and has the same size as it."""
    results = [storage for storage, _ in x.expr.loads if storage.is_result]
    return len(results) == 1 and same(results[0].size, prod(x.shape))
