"""The operators of ai.onnx.ml."""

from pyweb.frontend.ops.ml import features, linear, trees  # noqa: F401
