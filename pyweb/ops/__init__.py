"""One function per ONNX operator, written in primitives. Importing a family registers it."""

from pyweb.ops import (  # noqa: F401
    activations,
    arithmetic,
    generators,
    indexing,
    normalization,
    products,
    reductions,
    shapes,
    windows,
)
