"""MatMul: `a` [batches, M, K] by `b` [batches, K, N]. Dense Conv shares its tilings.

A constant `b` is packed in panels. A quantized one has words of codes along K, with the operands
`scales` and `zeros`. For a few rows the kernel can also normalize them, with a `gain`, and multiply
them by a second matrix `up_b` that gates the first product.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from pyweb.ir import primitives as p
from pyweb.ir.dims import Size, at_most_for_speed, ceil_div, divides, prod, same
from pyweb.ir.dtypes import FLOAT16
from pyweb.ir.tensor import Tensor
from pyweb.kernels.builder import Builder, Fused, result_of
from pyweb.kernels.codegen.formulas import register
from pyweb.kernels.core.expr import Declined, Operand, Storage
from pyweb.kernels.core.layout import varies
from pyweb.kernels.core.step import Choice, Kernel, Step
from pyweb.kernels.core.target import Target
from pyweb.kernels.core.tiling import Tiling, forced_or, tuned_or
from pyweb.kernels.rows import Reduce

FEW_ROWS = 2  # for which a product's time all goes to reading its weights
_SIMD = 8  # invocations that a software adapter runs as one vector


@dataclass(frozen=True, eq=False)
class Projection(Fused):
    """A product with constant weights, with the work around it that the compiler has taken in.

    Its inputs are the rows and the weights. With `epsilon`, the rows are first brought to unit mean
    square and multiplied by a third input. A fourth is a second matrix: the result is then the
    Swish of the first product times the second.
    """

    epsilon: float | None = None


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


# What the tuner tries.
_TILINGS = (
    *(
        ProductTiling("tiled", *x)
        for x in [(8, 8, 2), (8, 8, 4), (8, 16, 4), (16, 8, 8), (16, 16, 8)]
    ),
    *(ProductTiling("registers", _SIMD, 1, rows_per_thread=n) for n in (8, 16, 24, 32, 48)),
)
_GEMV_TILINGS = tuple(ProductTiling("gemv", _SIMD, n, rows_per_thread=1) for n in (1, 8, 16, 32))


@dataclass(frozen=True, kw_only=True)
class MatMul(Kernel):
    name = "matmul"
    variants = ("tiled", "gemv", "registers")

    bits: int | None = None  # of each code, if `b` is quantized
    block: int | None = None  # rows of `b` that share a scale
    epsilon: float | None = None  # of the norm, if it applies one

    def choose(self, step: Step, target: Target) -> Choice:
        _, rows, depth = step.operands["a"].shape
        variant, reason = self._variant(step, target, rows)
        return product_choice(
            step,
            target,
            variant=variant,
            reason=reason,
            rows=rows,
            depth=depth,
            run=depth,
            constants=vars(self),
            sizes={},
        )

    def _variant(self, step: Step, target: Target, rows: Size) -> tuple[str, str]:
        if self.epsilon is not None:
            return "gemv", "it applies a norm"
        most = (FEW_ROWS if self.bits else 0) if target.software else 4
        if self.name not in target.forced and at_most_for_speed(rows, most):
            return "gemv", f"at most {most} rows"
        return general_variant(step, target)

    def operations(self, step: Step) -> Size:
        matrices = 2 if "up_b" in step.operands else 1
        return 2 * prod(step.shape) * step.operands["a"].shape[2] * matrices


def general_variant(step: Step, target: Target) -> tuple[str, str]:
    """Returns the variant for a product of many rows, and the reason for it."""
    family = "registers" if target.software else "tiled"
    return forced_or(step, target, family, target.family_reason)


def product_choice(
    step: Step,
    target: Target,
    *,
    variant: str,
    reason: str,
    rows: Size,
    depth: Size,
    run: Size,
    constants: Mapping[str, Hashable],
    sizes: Mapping[str, Size],
) -> Choice:
    """Tiles a product of `rows` rows. `run` is how much of K lies along the last axis of `a`."""
    a, b = step.operands["a"], step.operands["b"]
    batches, _, columns = b.shape
    tiling, reason, tunable = tuned_or(
        step,
        target,
        _default_tiling(variant, rows, columns, software=target.software),
        reason=reason,
        candidates=_GEMV_TILINGS if variant == "gemv" else _TILINGS,
    )
    row_tiles, column_tiles = ceil_div(rows, tiling.height), ceil_div(columns, tiling.width)
    holds_halves = tiling.variant == "tiled" and a.expr.dtype is b.expr.dtype is FLOAT16
    return Choice(
        variant=tiling.variant,
        reason=f"{reason}; {tiling.height}×{tiling.width} outputs a workgroup",
        template=f"{step.kernel.name}/{tiling.variant}",
        workgroups=batches * row_tiles * column_tiles,
        constants={
            **constants,
            **tiling.tile_sizes,
            "ragged": not divides(4, run),
            "T": register(a.expr.dtype),
        },
        sizes={
            **sizes,
            "batches": batches,
            "M": rows,
            "N": columns,
            "K": depth,
            "row_tiles": row_tiles,
            "column_tiles": column_tiles,
        },
        tunable=tunable,
        features=tuple({"f16"} & target.features) if holds_halves else (),
        shared=target.software and tiling.variant == "registers",
    )


def _default_tiling(variant: str, rows: Size, columns: Size, *, software: bool) -> ProductTiling:
    if variant == "gemv":
        return ProductTiling(variant, _SIMD, 1 if software else 32, rows_per_thread=1)
    if variant == "registers":
        return _in_registers(rows, columns)
    # Large tiles must still fill a GPU.
    if isinstance(rows, int) and isinstance(columns, int):
        is_large = rows * columns >= 2**19 and min(rows, columns) >= 64
    else:
        is_large = isinstance(columns, int) and columns >= 64 and at_most_for_speed(2048, rows)
    if is_large:
        return ProductTiling(variant, 16, 8, rows_per_thread=8)
    return ProductTiling(variant, 8, 8, rows_per_thread=4)


def _in_registers(rows: Size, columns: Size) -> ProductTiling:
    """Lays the lanes along N if they fit, since each element of `a` is then loaded once for all."""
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


def lower(builder: Builder, tensor: Tensor, op: p.MatMul | Projection) -> Operand:
    left, right, *fused = tensor.inputs
    *batch, rows, columns = tensor.shape
    depth = right.shape[-2]
    leading, m, n = range(len(batch)), len(batch), len(batch) + 1
    a = builder.buffer_of(left).expand((*batch, rows, depth))
    extras = {"gain": builder.buffer_of(fused[0])} if fused else {}
    for up in fused[1:]:
        extras |= {f"up_{name}": x for name, x in _packed(builder, up).items()}
    if right.is_constant and all(same(size, 1) for size in right.shape[:-2]):
        extras |= _packed(builder, right)
        b = extras.pop("b")
    else:
        b = builder.buffer_of(right).expand((*batch, depth, columns)).group(leading, [m], [n])
    assert b.expr.layout
    if varies(b.expr.layout.axes[0]):
        a = a.group(leading, [m], [n])
    else:  # one matrix for the whole batch, whose rows then fill the same tiles
        a, b = a.group([], [*leading, m], [n]), b.narrow(0, 0, 1)
    if not extras and (total := _split_k(builder, tensor, a, b)):
        return result_of(tensor, total)
    quantized = right.op if isinstance(right.op, p.Dequantize) else None
    kernel = MatMul(
        bits=quantized.bits if quantized else None,
        block=quantized.block if quantized else None,
        epsilon=op.epsilon if isinstance(op, Projection) else None,
    )
    operands = {"a": a, "b": b} | extras
    storage = builder.launch(kernel, tensor, shape=(*a.shape[:2], columns), operands=operands)
    return result_of(tensor, storage)


def _packed(builder: Builder, matrix: Tensor) -> dict[str, Operand]:
    """Returns a constant matrix as the operand `b`, with `scales` and `zeros` if it has them."""
    parts = matrix.inputs if isinstance(matrix.op, p.Dequantize) else [matrix]
    packed = (builder.weights.packed(x.reshape(1, *x.shape[-2:])) for x in parts)
    return dict(zip(["b", "scales", "zeros"], packed, strict=False))


def _split_k(builder: Builder, tensor: Tensor, a: Operand, b: Operand) -> Storage | None:
    """Computes parts of a long K as a batch of products, and sums them, if that fills the GPU."""
    (batches, rows, depth), columns = a.shape, b.shape[2]
    parts = (
        _split_k_parts(rows, depth, columns)
        if same(batches, 1) and not builder.target.software
        else 1
    )
    if parts == 1:
        return None
    try:
        a = a.reshape((rows, parts, depth // parts)).permute((1, 0, 2))
        b = b.reshape((parts, depth // parts, columns))
    except Declined:
        return None
    partial = builder.launch(
        MatMul(), tensor, shape=(parts, rows, columns), operands={"a": a, "b": b}
    )
    terms = Operand.of(partial, (parts, rows * columns)).permute((1, 0))
    return builder.launch(Reduce("add"), tensor, shape=(rows * columns,), operands={"x": terms})


def _split_k_parts(rows: Size, depth: Size, columns: Size) -> int:
    if not isinstance(depth, int) or not isinstance(columns, int) or depth < 1024 or columns > 1024:
        return 1
    if at_most_for_speed(rows, 4) or not at_most_for_speed(rows, 64):
        return 1
    return next((parts for parts in (8, 4, 2) if depth % (parts * 64) == 0), 1)
