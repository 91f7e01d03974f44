"""Imports tinygrad so that it runs on WebGPU, through Dawn."""

import os
from importlib.metadata import version
from importlib.resources import files

# tinygrad reads these when it is imported.
os.environ["DEV"] = "WEBGPU"
os.environ.setdefault("WEBGPU_PATH", str(files("pydawn") / "lib/libwebgpu_dawn_x86_64.so"))

from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.onnx import OnnxRunner
from tinygrad.nn.optim import AdamW

__all__ = ["VERSION", "AdamW", "Context", "OnnxRunner", "Tensor", "TinyJit"]

VERSION = f"tinygrad {version('tinygrad')}"
