"""Converts weights to 4 or 8 bits, with a scale and a zero point for each block of values."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from .graphs import Weight, add_initializer, finite_weight_of, is_standard, operand, unused_name

_MICROSOFT = "com.microsoft"
_SHORTEST_TABLE = 1024  # rows; a shorter one saves little, and may be added to every token


def to_blocks(graph: ir.Graph, *, bits: int, block_size: int) -> bool:
    """Quantizes products and embedding tables in place. Returns whether there were any."""
    attributes = {"bits": bits, "block_size": block_size}

    @functools.cache
    def quantized(value: ir.Value, *, transpose: bool, flat_codes: bool) -> list[ir.Value]:
        """Adds a weight's codes, scales and zero points, once for all the nodes that read it."""
        weight = finite_weight_of(value)
        assert weight is not None
        codes, scales, zeros = _quantize_rows(weight.T if transpose else weight, bits, block_size)
        if flat_codes:
            codes = codes.reshape(len(codes), -1)
        parts = {"codes": codes, "scales": scales, "zeros": zeros}
        return [add_initializer(graph, f"{value.name}_{part}", x) for part, x in parts.items()]

    changed = False
    for node in list(graph):
        if (weight := _product_weight(node)) is not None:
            is_transposed = bool(node.attributes.get_int("transB"))
            depth, width = weight.T.shape if is_transposed else weight.shape
            parts = quantized(operand(node, 1), transpose=not is_transposed, flat_codes=False)
            inputs, sizes = [node.inputs[0], *parts], {"K": depth, "N": width}
            new = [ir.node("MatMulNBits", inputs, attributes | sizes, domain=_MICROSOFT)]
            if len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
                product = new[0].outputs[0]
                product.name = unused_name(graph, f"{node.outputs[0].name}_product")
                new.append(ir.node("Add", [product, bias]))
        elif _is_table_lookup(node, block_size):
            codes, scales, zeros = quantized(operand(node, 0), transpose=False, flat_codes=True)
            inputs = [codes, node.inputs[1], scales, zeros]
            new = [ir.node("GatherBlockQuantized", inputs, attributes, domain=_MICROSOFT)]
        else:
            continue
        new[0].name = node.name
        ir.convenience.replace_nodes_and_values(
            graph,
            insertion_point=node,
            old_nodes=[node],
            new_nodes=new,
            old_values=node.outputs,
            new_values=new[-1].outputs,
        )
        graph.opset_imports.setdefault(_MICROSOFT, 1)
        changed = True
    return changed


def _product_weight(node: ir.Node) -> Weight | None:
    """Returns `w` if the node computes `x @ w` or `x @ w.T`, with or without a bias."""
    if not is_standard(node, "MatMul", "Gemm"):
        return None
    attributes = node.attributes
    is_scaled = attributes.get_float("alpha", 1) != 1 or attributes.get_float("beta", 1) != 1
    if is_scaled or attributes.get_int("transA"):
        return None
    weight = finite_weight_of(operand(node, 1))
    return weight if weight is not None and weight.ndim == 2 else None


def _is_table_lookup(node: ir.Node, block_size: int) -> bool:
    """Returns whether the node gathers rows from a long table of whole blocks."""
    if not is_standard(node, "Gather") or node.attributes.get_int("axis"):
        return False
    table = finite_weight_of(operand(node, 0))
    if table is None or table.ndim != 2:
        return False
    return len(table) >= _SHORTEST_TABLE and table.shape[1] % block_size == 0


def _quantize_rows(rows: Weight, bits: int, block_size: int) -> tuple[Any, Any, Any]:
    """Returns codes [N, blocks, bytes], scales [N, blocks] and packed zero points for [N, K]."""
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % block_size)])
    blocks = padded.reshape(len(rows), -1, block_size)
    low, high = blocks.min(axis=2, initial=0), blocks.max(axis=2, initial=0)
    largest_code = 2**bits - 1
    scales = np.maximum(high / largest_code - low / largest_code, np.finfo(np.float32).tiny)
    zeros = np.rint(-low / scales).clip(0, largest_code)
    codes = (np.rint(blocks / scales[..., None]) + zeros[..., None]).clip(0, largest_code)
    return _pack(codes, bits), scales, _pack(zeros, bits)


def _pack(codes: Any, bits: int) -> Any:
    """Packs codes into bytes along the last axis, with the first code in the low bits."""
    codes = codes.astype(np.uint8)
    if bits == 8:
        return codes
    if codes.shape[-1] % 2:
        codes = np.concatenate([codes, np.zeros_like(codes[..., :1])], axis=-1)
    return codes[..., ::2] | codes[..., 1::2] << 4
