"""Operators that com.microsoft had before ONNX took them up, written with their successors."""

from typing import Any

from pyweb.frontend.onnx.ops.context import known_ints
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.registry import like
from pyweb.frontend.onnx.ops.standard import creation, image_sampling, indexing, ordering, shapes
from pyweb.frontend.onnx.ops.standard.transposed import conv_transpose_
from pyweb.ir.tensor import Tensor, as_tensor

microsoft("ExpandDims")(shapes.unsqueeze)
microsoft("GatherND")(indexing.gather_nd)
microsoft("GridSample")(image_sampling.grid_sample)
microsoft("Pad")(shapes.pad)
microsoft("Trilu")(creation.trilu)


@microsoft("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return creation.range_(start, limit, as_tensor(1, start.dtype) if delta is None else delta)


@microsoft("Unique", outputs=3)
def unique(x: Tensor) -> list[Tensor]:
    values, _, inverse, counts = ordering.unique(x, sorted=0)
    return [values, inverse, counts]


@microsoft("ConvTransposeWithDynamicPads")
@like(conv_transpose_)
def conv_transpose_with_dynamic_pads(
    x: Tensor, w: Tensor, amounts: Tensor | None = None, bias: Tensor | None = None, **window: Any
) -> Tensor:
    if amounts is not None:
        window["pads"] = known_ints(amounts)
    return conv_transpose_(x, w, bias, **window)
