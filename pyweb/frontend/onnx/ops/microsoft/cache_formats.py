"""The formats of a key-value cache: floats as they are, or codes that are multiples of a scale."""

from dataclasses import dataclass

from pyweb.frontend.onnx.ops.registry import one_of
from pyweb.frontend.onnx.ops.standard.casts import convert
from pyweb.frontend.onnx.ops.standard.packing import bit_fields
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dtypes import DType
from pyweb.ir.tensor import OperandError, Tensor, apply


@dataclass(frozen=True, kw_only=True)
class CacheFormat:
    """How rows [..., heads, length, width] are stored. A uint8 holds two codes, each plus 8."""

    plain: DType
    stored: DType
    scale: Tensor | None  # it broadcasts to the rows

    @staticmethod
    def of(
        rows: Tensor, cache: Tensor | None, *, scale: Tensor | None, kind: str, bits: int = 0
    ) -> "CacheFormat":
        """Returns the format of a cache for these rows. `kind` is the node's quantization type."""
        one_of("quantization type", kind, "NONE", "PER_TENSOR", "PER_CHANNEL")
        if kind == "NONE":
            return CacheFormat(plain=rows.dtype, stored=rows.dtype, scale=None)
        if scale is None:
            raise OperandError("a quantized cache needs k_scale and v_scale")
        stored = dtypes.UINT8 if bits == 4 else dtypes.INT8
        stored = stored if cache is None else cache.dtype
        one_of("the cache's type", stored.name, "int8", "uint8", "float8_e4m3fn")
        one_of("kv_cache_bit_width", bits, 0, 4 if stored is dtypes.UINT8 else 8)
        shape = () if kind == "PER_TENSOR" else (rows.shape[-3], 1, rows.shape[-1])
        return CacheFormat(plain=rows.dtype, stored=stored, scale=f.widened(scale).reshape(*shape))

    def encode(self, rows: Tensor) -> Tensor:
        if self.scale is None:
            return rows
        ratio = f.where(f.eq(self.scale, 0), 0, f.widened(rows) / self.scale)
        if self.stored.is_float:
            return convert(ratio, self.stored, saturate=True)
        if self.stored is dtypes.INT8:
            return f.clip(apply("round", ratio), -128, 127).cast(self.stored)
        codes = (f.clip(apply("round", ratio), -8, 7) + 8).cast(self.stored)
        pairs = codes.reshape(*rows.shape[:-1], rows.shape[-1] // 2, 2)
        return pairs.entry(-1, 0) + pairs.entry(-1, 1) * 16

    def decode(self, codes: Tensor) -> Tensor:
        if self.scale is None:
            return codes
        if self.stored is dtypes.UINT8:
            values = bit_fields(codes, bits=4, count=2).cast(dtypes.FLOAT32) - 8
        else:
            values = codes.cast(dtypes.FLOAT32)
        return (values * self.scale).cast(self.plain)
