"""A transformers.js app on pyweb and on onnxruntime-web. As a program, it times both on WebGPU.

python -m tests.browser.transformers_js [TASK ...]
"""

import json
import shutil
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from pyweb.host.bench.language import SMOLLM, built
from pyweb.host.browsers import driver, launch
from pyweb.host.serve import serving

from tests.browser.apps import install_package, offline_page
from tests.installing import ROOT, run
from tests.speech import record

VERSION = "4.3.2"
TASKS = ["embed", "generate", "transcribe"]
MAIN = """
import { env, pipeline } from "@huggingface/transformers";

Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, useBrowserCache: false });
env.backends.onnx.wasm.wasmPaths = undefined; // the peer's own files, and not its CDN's
const audio = Float32Array.from(await (await fetch("/speech.json")).json());
const TASKS = {
  embed: ["feature-extraction", "minilm", async (pipe) =>
    (await pipe(["Let the dough rise.", "A GPU has many threads."], { pooling: "mean" })).tolist()],
  generate: ["text-generation", "smollm", (pipe) =>
    pipe("The capital of France", { max_new_tokens: 8 })],
  transcribe: ["automatic-speech-recognition", "whisper", (pipe) => pipe(audio)],
};
window.perform = async (name, device, runs) => {
  const [task, model, use] = TASKS[name], seconds = [];
  let [start, result] = [performance.now()];
  const pipe = await pipeline(task, model, { device, dtype: "fp32" });
  while (seconds.length < runs) {
    result = await use(pipe);
    seconds.push((performance.now() - start) / 1000);
    start = performance.now();
  }
  await pipe.dispose();
  return { result, seconds };
};
"""
_COMMON = ["config.json", "tokenizer.json", "tokenizer_config.json"]
_HUB_FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", [*_COMMON, "onnx/model.onnx"]),
    "smollm": (SMOLLM, [*_COMMON, "generation_config.json"]),
    "whisper": (
        "Xenova/whisper-tiny.en",
        [
            *_COMMON,
            *("generation_config.json", "preprocessor_config.json"),
            *("onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"),
        ],
    ),
}


def _manuals_config():
    manual = (ROOT / "docs/browser.md").read_text("utf-8")
    return "// vite.config.js" + manual.partition("// vite.config.js")[2].partition("```")[0]


def _smollm():
    """onnxruntime-web's WebAssembly cannot gather from 4-bit weights, so its table is in floats.

    transformers.js takes the width of an empty cache from the inputs, so they must declare it.
    """
    model = onnx.load(built(SMOLLM, "int4", untied=True) / "model.onnx")
    for value in [*model.graph.input, *model.graph.output]:
        if value.name.endswith((".key", ".value")):
            value.type.tensor_type.shape.dim[3].dim_value = 64
    return model


def build(folder):
    """Writes the app, with the manual's config. It is built into `pyweb/` and into `peer/`."""
    install_package(folder, f"@huggingface/transformers@{VERSION}")
    (folder / "main.ts").write_text(MAIN)
    for name, (repository, files) in _HUB_FILES.items():
        (folder / "public/models" / name / "onnx").mkdir(parents=True)
        for file in files:
            shutil.copyfile(
                hf_hub_download(repository, file), folder / "public/models" / name / file
            )
    onnx.save(_smollm(), folder / "public/models/smollm/onnx/model.onnx")
    with wave.open(record(folder / "speech.wav")) as file:
        audio = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
    (folder / "public/speech.json").write_text(json.dumps(audio.tolist()))
    run("npx", "vite", "build", "--outDir", "peer", cwd=folder)
    (folder / "vite.config.js").write_text(_manuals_config())
    run("npx", "vite", "build", "--outDir", "pyweb", cwd=folder)
    return folder


def perform(browser, site, task, *, device=None, runs=1):
    """Returns a task's result, and the seconds of each run. The first includes loading."""
    with offline_page(browser) as page:
        page.goto(site)
        page.wait_for_function("!!window.perform")
        return page.evaluate("(given) => perform(...given)", [task, device, runs])


def main():
    with tempfile.TemporaryDirectory() as work, driver() as playwright:
        folder, browser = build(Path(work)), launch(playwright, "chromium")
        for task in sys.argv[1:] or TASKS:
            for runtime in ("pyweb", "peer"):
                with serving(folder / runtime) as site:
                    first, warm = perform(browser, site, task, device="webgpu", runs=2)["seconds"]
                print(f"{task} on {runtime}: {first:.1f} s at first, then {warm:.2f} s", flush=True)


if __name__ == "__main__":
    main()
