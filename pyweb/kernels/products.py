"""Chooses the tiling of a product, for MatMul and for dense Conv."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from pyweb.ir.dims import Size, at_most_for_speed, bounds, ceil_div, divides, prod
from pyweb.ir.dtypes import FLOAT16
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.step import Choice, Step
from pyweb.kernels.core.target import FULL, Target
from pyweb.kernels.core.tiling import Tiling, forced_or, tuned_or
from pyweb.plan.schema import Tunable

_SIMD = 8  # invocations that a software adapter runs as one vector
_SUBGROUP = 64  # a multiple of every GPU's subgroup size
_MOST_SLICES = 64
_LARGEST_WORKGROUP = 256


@dataclass(frozen=True, kw_only=True)
class Product:
    """The sizes of a step as a matrix product, with its kernel's own template variables.

    `run` is how much of K lies along the last axis of `a`.
    """

    rows: Size
    depth: Size
    run: Size
    constants: Mapping[str, Hashable]
    sizes: Mapping[str, Size]

    def in_tiles(self, step: Step, height: int, width: int, **fields: Any) -> Choice:
        """Returns a choice with a workgroup for each tile. `fields` are passed to `Choice`."""
        batches, _, columns = step.operands["b"].shape
        tiles = {"row_tiles": ceil_div(self.rows, height), "column_tiles": ceil_div(columns, width)}
        extents = {"batches": batches, "M": self.rows, "N": columns, "K": self.depth}
        own = {"ragged": not divides(4, self.run), "T": register(step.operands["a"].expr.dtype)}
        return Choice(
            template=f"{step.kernel.name}/{fields['variant']}",
            workgroups=batches * prod(tiles.values()),
            constants={**self.constants, **fields.pop("constants"), **own},
            sizes={**self.sizes, **extents, **tiles},
            **fields,
        )


@dataclass(frozen=True)
class ProductTiling(Tiling):
    """A workgroup's invocations along N and along M. Each computes four columns of its rows.

    In "gemv" a workgroup has one row, and `workgroup_y` invocations share out K instead.
    """

    workgroup_x: int
    workgroup_y: int
    rows_per_thread: int

    @property
    def height(self) -> int:
        return 1 if self.variant == "gemv" else self.workgroup_y * self.rows_per_thread

    @property
    def width(self) -> int:
        return self.workgroup_x * 4

    @property
    def quads(self) -> int:
        """How much of K a workgroup of "tiled" holds at a time."""
        return 8 if self.height <= 32 else 4


@dataclass(frozen=True)
class SlicedTiling(ProductTiling):
    """A small tile of "tiled", for which `slices` times as many invocations share out K."""

    slices: int

    @property
    def quads(self) -> int:
        return 16


_ORDINARY, _LARGE = ProductTiling("tiled", 8, 8, 4), ProductTiling("tiled", 16, 8, 8)
_HALF = SlicedTiling("tiled", 8, 4, rows_per_thread=4, slices=4)
_QUARTERS = [SlicedTiling("tiled", 4, 4, rows_per_thread=4, slices=n) for n in (4, 8, 16)]
_EIGHTH = SlicedTiling("tiled", 4, 2, rows_per_thread=4, slices=16)
_SHALLOW_HALF = ProductTiling("tiled", 8, 8, 2)

# What the tuner tries.
_TILINGS = (
    *(ProductTiling("tiled", *x) for x in [(8, 16, 4), (16, 16, 8)]),
    *(_ORDINARY, _LARGE, _SHALLOW_HALF, _HALF, *_QUARTERS, _EIGHTH),
    *(ProductTiling("registers", _SIMD, 1, rows_per_thread=n) for n in (8, 16, 24, 32, 48)),
)
_GEMV_TILINGS = tuple(
    ProductTiling("gemv", lanes, slices, rows_per_thread=1)
    for lanes, slices in [(8, 1), (8, 8), (8, 16), (8, 32), (4, 16), (4, 64), (2, 32), (1, 64)]
)


def general_variant(step: Step, target: Target) -> tuple[str, str]:
    """Returns the variant for a product of many rows, and the reason for it."""
    family = "registers" if target.software else "tiled"
    return forced_or(step, target, family, target.family_reason)


def product_tiling(
    step: Step,
    target: Target,
    product: Product,
    *,
    variant: str,
    reason: str,
    chunk: int = 4,
) -> tuple[ProductTiling, str, Tunable | None]:
    """Returns the tiling of a product. "gemv" reads `b` in units of `chunk` rows."""
    (batches, _, columns), rows, depth = step.operands["b"].shape, product.rows, product.depth
    tiling = size_class = _size_class(variant, rows, columns, software=target.software)
    if isinstance(depth, int) and isinstance(columns, int):
        if variant == "gemv" and not target.software:
            tiling = _balanced_gemv(columns, chunks=-(-depth // chunk))
        elif variant == "tiled" and isinstance(batches, int):
            if size_class == _LARGE and not _large_tiles_fill(rows, columns):
                tiling = _ORDINARY
            if tiling == _ORDINARY:
                tiling = _filling(batches, rows, depth=depth, columns=columns)
    candidates = _GEMV_TILINGS if variant == "gemv" else _TILINGS
    return tuned_or(
        step, target, tiling, reason=reason, candidates=candidates, size_class=size_class
    )


def product_choice(
    step: Step,
    target: Target,
    chosen: tuple[ProductTiling, str, Tunable | None],
    product: Product,
) -> Choice:
    """Returns the choice for a tiling."""
    tiling, reason, tunable = chosen
    a, b = step.operands["a"], step.operands["b"]
    is_tiled = tiling.variant == "tiled"
    may_hold_halves = is_tiled and "f16" in target.features and a.expr.dtype is FLOAT16
    sums_halves = may_hold_halves and target.fast_float16
    holds_halves = sums_halves or (may_hold_halves and b.expr.dtype is FLOAT16)
    features: tuple[str, ...] = ("f16",) if holds_halves else ()
    is_one_vector = tiling.variant == "registers" and tiling.workgroup_x == _SIMD
    if is_one_vector and tiling.rows_per_thread >= _SIMD and "broadcast" in target.features:
        features = "subgroups", "broadcast"
    reason += f"; {tiling.height}×{tiling.width} outputs a workgroup"
    if isinstance(tiling, SlicedTiling):
        reason += f", with K in {tiling.slices} slices"
    tiles = {
        "quads": tiling.quads,
        "has_whole_chunks": divides(4 * tiling.quads, product.depth),
        "sums_halves": sums_halves,
    }
    return product.in_tiles(
        step,
        tiling.height,
        tiling.width,
        variant=tiling.variant,
        reason=reason,
        constants={**tiling.tile_sizes, **(tiles if is_tiled else {})},
        tunable=tunable,
        features=features,
        shared=target.software and tiling.variant == "registers",
        is_approximate=sums_halves,
    )


def _size_class(variant: str, rows: Size, columns: Size, *, software: bool) -> ProductTiling:
    """Returns a first tiling, which also names the class of the sizes in tuning files."""
    if variant == "gemv":
        return ProductTiling(variant, _SIMD, 1 if software else 32, rows_per_thread=1)
    if variant == "registers":
        return _in_registers(rows, columns)
    # Large tiles must still fill a GPU.
    if isinstance(rows, int) and isinstance(columns, int):
        is_large = rows * columns >= 2**19 and min(rows, columns) >= 64
    else:
        is_large = isinstance(columns, int) and columns >= 64 and at_most_for_speed(2048, rows)
    return _LARGE if is_large else _ORDINARY


def _large_tiles_fill(rows: Size, columns: int) -> bool:
    """Returns whether a product has enough rows, or columns, to fill a GPU with large tiles."""
    if isinstance(rows, int) or columns >= 4 * _LARGE.width:
        return True
    return at_most_for_speed(FULL * _LARGE.height, rows)


def _in_registers(rows: Size, columns: Size) -> ProductTiling:
    """Returns a tiling for "registers".

    Its lanes lie along N if they fit, so that they share each load of `a`.
    """
    lanes = _SIMD
    while isinstance(columns, int) and lanes > 1 and columns <= lanes * 2:
        lanes //= 2
    if lanes < _SIMD:
        per_thread = 8
    elif isinstance(rows, int):
        per_thread = -(-rows // -(-rows // 32))  # as even as tiles of at most 32 rows can be
    else:
        per_thread = 4 if at_most_for_speed(rows, 8) else 32
    return ProductTiling("registers", lanes, _SIMD // lanes, rows_per_thread=per_thread)


def typical_rows(rows: Size, differs: Callable[[int, int], bool]) -> int:
    """Returns a representative count for the class of `rows`: up to 64, up to 256, or more.

    A class costs a plan, so two are told apart only if the choice `differs` between them.
    """
    if isinstance(rows, int):
        return rows
    least = bounds(rows)[0]
    few, some, many = (least if least > limit // 4 else limit // 2 for limit in (64, 256, 1024))
    if differs(some, many) and not at_most_for_speed(rows, 256):
        return many
    return few if differs(few, some) and at_most_for_speed(rows, 64) else some


def _filling(batches: int, rows: Size, *, depth: int, columns: int) -> ProductTiling:
    """Returns the largest tile that gives enough workgroups to fill a GPU, or else a small one.

    Small tiles share K out in slices, unless it is too short for that.
    """
    is_deep, quarter = depth >= 128, _QUARTERS[depth >= 1024]
    tilings = [_ORDINARY, _HALF, quarter, _EIGHTH] if is_deep else [_ORDINARY, _SHALLOW_HALF]
    if is_deep and columns >= _LARGE.width:
        tilings.insert(0, _LARGE)

    def tiling_for(count: int) -> ProductTiling:
        for tiling in tilings:
            tiles = batches * -(-count // tiling.height) * -(-columns // tiling.width)
            if tiles >= FULL and (tiling != _LARGE or count >= _LARGE.height):
                return tiling
        return quarter if is_deep else _ORDINARY

    return tiling_for(typical_rows(rows, lambda a, b: tiling_for(a) != tiling_for(b)))


def _balanced_gemv(columns: int, *, chunks: int) -> ProductTiling:
    """Returns the widest tile that gives enough workgroups to fill a GPU, in whole subgroups.

    It uses the fewest slices of K that still minimize the loop's trip count.
    """
    lanes = next((x for x in (8, 4, 2) if columns >= FULL * 4 * x), 1)
    most = min(max(2**18 // columns, 8), _LARGEST_WORKGROUP // lanes, _MOST_SLICES)
    slices = -(-chunks // -(-chunks // most))
    return ProductTiling("gemv", lanes, slices + -slices % (_SUBGROUP // lanes), rows_per_thread=1)
