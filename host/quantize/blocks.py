"""To weights of 4 or 8 bits, with a scale and a zero point for each block."""

import functools
from typing import Any

import numpy as np
import onnx

from .editor import Editor, attributes_of, is_standard

_MICROSOFT = "com.microsoft"


def _packed(codes: Any, bits: int) -> Any:
    """Along the last axis, the first code in the low bits."""
    codes = codes.astype(np.uint8)
    if bits == 8:
        return codes
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    return codes[..., ::2] | codes[..., 1::2] << 4


def _quantized(rows: Any, bits: int, block: int) -> tuple[Any, Any, Any]:
    """Codes [N, blocks, bytes], scales [N, blocks] and zero points, from [N, K]."""
    blocks = np.pad(rows, [(0, 0), (0, -rows.shape[1] % block)]).reshape(len(rows), -1, block)
    low, high, top = blocks.min(2, initial=0), blocks.max(2, initial=0), 2**bits - 1
    scales = np.maximum(high / top - low / top, np.finfo(np.float32).tiny)
    zeros = np.rint(-low / scales).clip(0, top)
    codes = (np.rint(blocks / scales[..., None]) + zeros[..., None]).clip(0, top)
    return _packed(codes, bits), scales, _packed(zeros, bits)


def to_blocks(editor: Editor, bits: int, block: int) -> None:
    shared = {"bits": bits, "block_size": block, "domain": _MICROSOFT}

    @functools.cache
    def stored(name: str, transposed: bool, as_table: bool) -> list[str]:
        weight = editor.weight(name)
        codes, *others = _quantized(weight if transposed else weight.T, bits, block)
        editor.changed += 1
        arrays = [codes.reshape(len(codes), -1) if as_table else codes, *others]
        parts = zip(("codes", "scales", "zeros"), arrays, strict=True)
        return [editor.constant(f"{name}_{part}", x) for part, x in parts]

    for node in editor.old:
        if _is_product(editor, node):
            transposed = bool(attributes_of(node).get("transB"))
            depth, width = editor.weight(node.input[1]).shape[:: -1 if transposed else 1]
            inputs = [node.input[0], *stored(node.input[1], transposed, False)]
            bias = list(filter(None, node.input[2:]))
            product = editor.name(f"{node.output[0]}_product") if bias else node.output[0]
            editor.add("MatMulNBits", inputs, product, name=node.name, K=depth, N=width, **shared)
            if bias:
                editor.add("Add", [product, *bias], node.output[0])
        elif _is_table(editor, node, block):
            codes, *others = stored(node.input[0], True, True)
            inputs = [codes, node.input[1], *others]
            editor.add("GatherBlockQuantized", inputs, node.output[0], name=node.name, **shared)
        else:
            editor.copy(node)


def _is_product(editor: Editor, node: onnx.NodeProto) -> bool:
    if not is_standard(node, "MatMul", "Gemm"):
        return False
    weight, given = editor.finite_weight(node.input[1]), attributes_of(node)
    plain = (given.get("alpha", 1), given.get("beta", 1), given.get("transA", 0)) == (1, 1, 0)
    return plain and weight is not None and weight.ndim == 2


def _is_table(editor: Editor, node: onnx.NodeProto, block: int) -> bool:
    """A short one is not worth it, and may be added to every token."""
    if not is_standard(node, "Gather") or attributes_of(node).get("axis", 0):
        return False
    table = editor.finite_weight(node.input[0])
    if table is None or table.ndim != 2:
        return False
    return len(table) >= 1024 and not table.shape[1] % block
