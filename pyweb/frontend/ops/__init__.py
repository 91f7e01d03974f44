"""One function for each ONNX operator, written in primitives. Importing a family registers it."""

from pyweb.frontend.ops import decoder_io, microsoft, ml, standard  # noqa: F401
