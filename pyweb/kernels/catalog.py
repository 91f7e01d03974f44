"""Lists the kernel for each primitive, and the variants that a user can force."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from pyweb.errors import InputError
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor
from pyweb.kernels import (
    attention,
    bisection,
    conv,
    custom,
    linear_attention,
    linear_recurrence,
    matmul,
    nms,
    pool,
    quantized_rows,
    recurrence,
    roi_align,
    rows,
    scan,
    transpose,
    update,
)
from pyweb.kernels.builder import Builder
from pyweb.kernels.core.expr import Operand
from pyweb.kernels.core.target import Target

# A lowering arranges a tensor's inputs as its kernel expects them, and launches the kernel.
LOWERINGS: Mapping[type[p.Primitive], Callable[[Builder, Tensor, Any], Operand]] = {
    p.MatMul: matmul.lower,
    matmul.Projection: matmul.lower,
    p.ExpertMatMul: matmul.lower_experts,
    quantized_rows.QuantizedRows: quantized_rows.lower,
    p.Conv: conv.lower,
    p.Pool: pool.lower,
    p.Attention: attention.lower,
    p.Recurrence: recurrence.lower,
    p.LinearAttention: linear_attention.lower,
    p.LinearRecurrence: linear_recurrence.lower,
    p.Reduce: rows.lower,
    p.Normalize: rows.lower,
    p.Softmax: rows.lower,
    p.Search: bisection.lower_search,
    p.Argsort: bisection.lower_sort,
    p.Scan: scan.lower,
    update.UpdateInPlace: update.lower,
    p.Greedy: nms.lower,
    p.SampleCells: roi_align.lower,
    p.Custom: custom.lower,
}

VARIANTS: Mapping[str, tuple[str, ...]] = {
    kernel.name: kernel.variants
    for kernel in (
        matmul.MatMul,
        conv.Conv,
        transpose.Transpose,
        attention.Attention,
        recurrence.Recurrence,
        linear_attention.LinearAttention,
        rows.Reduce,
        rows.Normalize,
        rows.Softmax,
    )
}


def with_variants(target: Target, variants: str) -> Target:
    """Returns a target with a user's list applied, such as "hardware, matmul=gemv"."""
    for entry in filter(None, map(str.strip, variants.split(","))):
        kernel, _, variant = entry.partition("=")
        if entry in ("hardware", "software"):
            target = dataclasses.replace(target, software=entry == "software")
        elif entry == "portable":
            target = dataclasses.replace(target, features=frozenset())
        elif entry == "no_matrix_units":
            others = frozenset(x for x in target.features if not x.startswith("matrix:"))
            target = dataclasses.replace(target, features=others)
        elif variant in VARIANTS.get(kernel, ()):
            target = dataclasses.replace(target, forced={**target.forced, kernel: variant})
        else:
            known = ", ".join(f"{name}={'|'.join(each)}" for name, each in VARIANTS.items())
            raise InputError(
                f"{entry!r} names no variant."
                f" Use hardware, software, portable, no_matrix_units, {known}."
            )
    return target
