"""Fetches onnxruntime-web's WebAssembly build, for `pyweb export --fallback`."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import pyweb
from pyweb.api.exporting import Exporter
from pyweb.api.fallback import add_fallback, onnx_files

from .site.pins import unpack_npm
from .tools import call

_SCRIPT, _WASM = "ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"
# Prints why onnxruntime-web cannot open the file 0, whose external data are the files 1, 2 ...
_OPEN = f"""
import {{ readFileSync as read }} from "node:fs";
import {{ env, InferenceSession }} from "./{_SCRIPT}";
Object.assign(env.wasm, {{ wasmBinary: read("{_WASM}"), numThreads: 1 }});
const paths = JSON.parse(read("paths.json"));
const externalData = paths.map((path, index) => ({{ path, data: read(`${{index + 1}}`) }}));
await InferenceSession.create(read("0"), {{ externalData }}).catch((x) => console.log(`${{x}}`));
"""


def _check_that_it_opens(folder: Path, model: Mapping[str | None, memoryview]) -> None:
    """Opens the model on the build in `folder`. Otherwise only visitors would see that fail."""
    paths = [path for path in model if path]
    for number, path in enumerate([None, *paths]):
        (folder / str(number)).write_bytes(model[path])
    (folder / "paths.json").write_text(json.dumps(paths), "utf-8")
    (folder / "open.mjs").write_text(_OPEN, "utf-8")
    if reason := " ".join(call("node", "open.mjs", cwd=folder).split()):
        raise pyweb.InputError(
            f"--fallback is not possible: onnxruntime-web cannot open the model. {reason}"
        )


def prepare_fallback(exporter: Exporter) -> Callable[[Path], str]:
    """Returns a function that adds the fallback to an export's folder, and describes it.

    Whatever can fail does so here, before the model is compiled.
    """
    model = onnx_files(exporter)
    with tempfile.TemporaryDirectory() as folder:
        unpack_npm("onnxruntime-web", [f"dist/{_SCRIPT}", f"dist/{_WASM}"], Path(folder))
        script, wasm = (Path(folder, name).read_bytes() for name in (_SCRIPT, _WASM))
        _check_that_it_opens(Path(folder), model)

    def add(export: Path) -> str:
        size = add_fallback(export, model, script=script, wasm=wasm)
        return f"Visitors without WebGPU get onnxruntime-web and the model, {size / 1e6:.1f} MB."

    return add
