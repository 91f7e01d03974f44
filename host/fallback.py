"""Fetches onnxruntime-web's WebAssembly build, for `pyweb export --fallback`."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from pyweb.api.exporting import Exporter
from pyweb.api.fallback import add_fallback, onnx_files

from .site.pins import unpack_npm

_SCRIPT, _WASM = "ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"


def prepare_fallback(exporter: Exporter) -> Callable[[Path], str]:
    """Returns a function that adds the fallback to an export's folder, and describes it.

    Whatever can fail does so here, before the model is compiled.
    """
    model = onnx_files(exporter)
    with tempfile.TemporaryDirectory() as folder:
        unpack_npm("onnxruntime-web", [f"dist/{_SCRIPT}", f"dist/{_WASM}"], Path(folder))
        script, wasm = (Path(folder, name).read_bytes() for name in (_SCRIPT, _WASM))

    def add(export: Path) -> str:
        size = add_fallback(export, model, script=script, wasm=wasm)
        return f"Visitors without WebGPU get onnxruntime-web and the model, {size / 1e6:.1f} MB."

    return add
