"""Builds Vite apps around the packed npm package, outside the checkout."""

import os
import re
from contextlib import closing, contextmanager
from subprocess import PIPE, Popen

import numpy as np
import onnx
from onnx import helper

from tests import encoder_decoders
from tests.decoders import decoder
from tests.graphs import model_of, noise
from tests.installing import ROOT, run

PHONE = {"width": 375, "height": 700}
# It also uses onnxruntime-web's types, as a ported app would.
MAIN = """
import ort, * as pyweb from "pyweb";

ort.env.wasm.numThreads = 1;
const usual: pyweb.InferenceSession.SessionOptions = { enableCpuMemArena: true, logId: "app" };
const doubled = async (values: number[], options = usual): Promise<number[]> => {
  const session = await ort.InferenceSession.create("model.onnx", options);
  const type: pyweb.Tensor.Type = "float32";
  const feeds: pyweb.InferenceSession.FeedsType = { x: new ort.Tensor(type, values) };
  const { y } = await session.run(feeds, { tag: "a run" });
  await session.release();
  return [...(y as pyweb.TypedTensor<"float32">).data];
};
const caught = async (work: () => unknown) => {
  try {
    await work();
  } catch (error) {
    return `${error}`;
  }
};
Object.assign(window, { pyweb, doubled, caught });
"""
TYPES = {
    "i": np.int64([1]),
    "b": np.array([True]),
    "h": np.float16([1]),
    "s": np.array(["a"], object),
}


def install_package(folder, *others):
    run("npm", "pack", "--silent", "--pack-destination", folder, cwd=ROOT)
    (folder / "package.json").write_text('{"type": "module"}')
    packages = [*folder.glob("*.tgz"), "vite@8", *others]
    run("npm", "install", "--silent", "--ignore-scripts", *packages, cwd=folder)
    (folder / "index.html").write_text('<script type="module" src="./main.ts"></script>')


def doubling(body="y = Add(x, x) z = Neg(x)"):
    return model_of(body, {"x": noise(2)}, None, "yz", {"x": ["n"]})


def _write_models(folder):
    folder.mkdir()
    joined = model_of("y = ConcatFromSequence <axis = 0> (s)", {})
    joined.graph.input.append(helper.make_tensor_sequence_value_info("s", 1, None))
    body = "I = Add(i, i) B = Not(b) H = Neg(h) S = Identity(s)"
    embedded, embedder, _ = encoder_decoders.decoder_of_embeddings()
    models = encoder_decoders.files() | {
        "model": doubling(),
        "types": model_of(body, TYPES, None, "IBHS"),
        "joined": joined,
        "decoder": decoder(bits=4),
        "embedded": embedded,
        "embedder": embedder,
    }
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    weighted = model_of("y = Add(x, w)", {"x": noise(1)}, {"w": np.full(400, 2, np.float32)})
    onnx.save(weighted, folder / "split.onnx", save_as_external_data=True, location="w.bin")


def build_app(folder):
    """Nothing is copied by hand: Vite finds the runtime."""
    install_package(folder)
    (folder / "main.ts").write_text(MAIN)
    _write_models(folder / "public")
    strict = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext", "main.ts"]
    run(ROOT / "node_modules/.bin/tsc", *strict, cwd=folder)
    run("npx", "vite", "build", cwd=folder)
    return folder


@contextmanager
def dev_server(folder):
    """Yields the URL of Vite's own server."""
    command = ["node", "node_modules/vite/bin/vite.js", "--host", "127.0.0.1", "--port", "0"]
    environment = os.environ | {"NO_COLOR": "1"}
    with Popen(command, cwd=folder, stdin=PIPE, stdout=PIPE, text=True, env=environment) as vite:
        try:
            yield next(found[0] for line in vite.stdout if (found := re.search("http://.*/", line)))
        finally:
            vite.terminate()


def drop(page, path):
    """Drops a file or a folder on the middle of the page, as a file manager would."""
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    place = {"x": page.viewport_size["width"] / 2, "y": page.viewport_size["height"] / 2}
    devtools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})


@contextmanager
def offline_page(browser, *mocked, **options):
    """Yields a page, and checks afterwards that it has asked only this machine and `mocked`."""
    with closing(browser.new_context(**options)) as context:
        asked, allowed = [], ("http://127.0.0.1:", *mocked)
        context.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        context.set_default_timeout(240_000)
        yield context.new_page()
        assert [x for x in asked if x.startswith("http") and not x.startswith(allowed)] == []
