"""What `pyweb export --fallback` adds: the ONNX model, and onnxruntime-web. It is not public."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from pyweb._waiting import block
from pyweb.api.exporting import Exporter
from pyweb.errors import InputError
from pyweb.plan.manifest import HashedFile
from pyweb.plan.stored import MANIFEST, parse_manifest, sealed, to_json


def onnx_files(exporter: Exporter) -> dict[str | None, memoryview]:
    """Returns the model's file under None, and its external data by location."""
    signature, source = exporter._engine.signature, exporter._engine.plans.source

    async def read(location: str | None) -> memoryview:
        assert source
        blob = await source.fetch(location)
        return await blob.read(0, blob.size)

    model = block(read(None)) if source else None
    if not source or model is None or bytes(model[:64]).lstrip().startswith((b"GGUF", b"{")):
        raise InputError("--fallback needs an ONNX model, since onnxruntime-web runs no other.")
    for value in (*signature.inputs, *signature.outputs):
        if value.containers or (value.dtype and value.dtype.is_foreign):
            raise InputError(f"--fallback is not possible: onnxruntime-web cannot pass {value}.")
    return {None: model} | {location: block(read(location)) for location in source.locations}


def add_fallback(
    folder: Path, model: Mapping[str | None, memoryview], *, script: bytes, wasm: bytes
) -> int:
    """Adds `onnx_files` and onnxruntime-web's two to an export. Returns their size in bytes."""

    def written(data: bytes | memoryview, suffix: str = "bin") -> HashedFile:
        digest = hashlib.sha256(data).hexdigest()
        (folder / (name := f"fallback-{digest[:16]}.{suffix}")).write_bytes(data)
        return {"file": name, "size": len(data), "sha256": digest}

    manifest = parse_manifest((folder / MANIFEST).read_bytes())
    manifest["fallback"] = {
        "script": written(script, "js"),
        "wasm": written(wasm),
        "model": written(model[None]),
        "externalData": [{**written(x), "path": path} for path, x in model.items() if path],
    }
    (folder / MANIFEST).write_bytes(to_json(sealed(manifest)))
    return len(script) + len(wasm) + sum(map(len, model.values()))
