"""onnxruntime's operators, in the domain com.microsoft."""

from pyweb.frontend.ops.microsoft import attention, blocks, decoding, fused, quantized  # noqa: F401
