"""The packed npm package, inside a Vite app that is built outside the checkout."""

import json
import shutil
from contextlib import closing
from itertools import islice

import numpy as np
import onnx
import pytest
from pyweb.host.serve import serving
from pyweb.host.site.pins import PINS

from tests.decoders import PROMPT, by_plain_runs, decoder, on_ort
from tests.graphs import model_of, noise
from tests.installing import ROOT, run

pytestmark = pytest.mark.xdist_group("npm")
MAIN = """
import * as pyweb from "pyweb";

pyweb.env.runtime = "pyweb";
const doubled = async (values: number[], options?: pyweb.SessionOptions): Promise<number[]> => {
  const session = await pyweb.InferenceSession.create("model.onnx", options);
  const { y } = await session.run({ x: new pyweb.Tensor("float32", values, [values.length]) });
  await session.release();
  return [...(y as pyweb.Tensor<"float32">).data];
};
Object.assign(window, { pyweb, doubled });
"""
TYPES = {
    "i": np.int64([1]),
    "b": np.array([True]),
    "h": np.float16([1]),
    "s": np.array(["a"], object),
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    run("npm", "pack", "--silent", "--pack-destination", folder, cwd=ROOT)
    (folder / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--silent", *folder.glob("*.tgz"), "vite@8", cwd=folder)
    (folder / "index.html").write_text('<script type="module" src="./main.ts"></script>')
    (folder / "main.ts").write_text(MAIN)
    shutil.copytree(folder / "node_modules/pyweb/runtime", folder / "public/pyweb")
    double = model_of("y = Add(x, x) z = Neg(x)", {"x": noise(2)}, None, "yz", {"x": ["n"]})
    onnx.save(double, folder / "public/model.onnx")
    body = "I = Add(i, i) B = Not(b) H = Neg(h) S = Identity(s)"
    onnx.save(model_of(body, TYPES, None, "IBHS"), folder / "public/types.onnx")
    weighted = model_of("y = Add(x, w)", {"x": noise(1)}, {"w": np.full(400, 2, np.float32)})
    onnx.save(weighted, folder / "public/split.onnx", save_as_external_data=True, location="w.bin")
    onnx.save(decoder(bits=4), folder / "public/decoder.onnx")
    strict = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext", "main.ts"]
    run(ROOT / "node_modules/.bin/tsc", *strict, cwd=folder)
    run("npx", "vite", "build", cwd=folder)
    with serving(folder / "dist") as url:
        yield url


@pytest.fixture
def page(browser, app):
    with closing(browser.new_page()) as opened:
        asked = []
        opened.context.on("request", lambda request: asked.append(request.url))
        opened.goto(app)
        yield opened
        assert [url for url in asked if not url.removeprefix("blob:").startswith(app)] == []


def test_a_model_runs_in_a_worker(page):
    assert page.evaluate("doubled([1, 2.5])") == [2, 5]
    assert len(page.workers) == 1


def test_an_apps_own_device_runs_on_the_page(page):
    script = """async () => {
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        return doubled([3], { device });
    }"""
    assert page.evaluate(script) == [6]
    assert page.workers == []


def test_preloaded_files_need_no_further_request(page):
    names = [path.name for path in (ROOT / "runtime").iterdir()]
    preload = """async names => {
        const read = async name => [name, await (await fetch(`pyweb/${name}`)).arrayBuffer()];
        pyweb.env.runtime = Object.fromEntries(await Promise.all(names.map(read)));
        window.model = await (await fetch("model.onnx")).bytes();
    }"""
    page.evaluate(preload, names)
    page.context.set_offline(True)
    assert page.evaluate("async () => (await pyweb.InferenceSession.create(model)).inputNames") == [
        "x"
    ]


def test_overlapping_runs_queue_and_leave_their_inputs_alone(page):
    script = """async () => {
        const session = await pyweb.InferenceSession.create("model.onnx");
        const shared = new Float32Array(1);
        const runs = [1, 2, 3, 4].map(value =>
            session.run({ x: new pyweb.Tensor(shared.fill(value)) }, ["z"]));
        const released = session.release();
        const results = await Promise.all(runs);
        await released;
        return [results.map(x => x.z.data[0]), Object.keys(results[0]), session.inputMetadata];
    }"""
    metadata = {"name": "x", "isTensor": True, "type": "float32", "shape": ["n"]}
    assert page.evaluate(script) == [[-1, -2, -3, -4], ["z"], [metadata]]


def test_outputs_stay_on_the_gpu_between_sessions(page):
    script = """async () => {
        const { InferenceSession, Tensor } = pyweb;
        const preferredOutputLocation = { y: "gpu-buffer" };
        const first = await InferenceSession.create("model.onnx", { preferredOutputLocation });
        const second = await InferenceSession.create("model.onnx");
        const { y, z } = await first.run({ x: new Tensor("float32", [1, 2, 3]) });
        await first.release();
        const seen = [y.location, z.location, y.dims, [...(await second.run({ x: y })).y.data]];
        try { y.data } catch (error) { seen.push(error.message) }
        return [...seen, [...(await y.getData(true))], y.location];
    }"""
    problem = "the tensor is on the GPU. Await getData()."
    assert page.evaluate(script) == [
        "gpu-buffer",
        "cpu",
        [3],
        [4, 8, 12],
        problem,
        [2, 4, 6],
        "cpu",
    ]


def test_an_apps_own_buffers_go_in_and_out(page):
    script = """async () => {
        const { InferenceSession, Tensor } = pyweb;
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const options = { device, preferredOutputLocation: "gpu-buffer" };
        const first = await InferenceSession.create("model.onnx", options);
        const second = await InferenceSession.create("model.onnx", options);
        const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
        const buffer = device.createBuffer({ size: 16, usage: STORAGE | COPY_SRC | COPY_DST });
        device.queue.writeBuffer(buffer, 0, new Float32Array([1, 2]));
        const { y } = await first.run({ x: Tensor.fromGpuBuffer(buffer, { dims: [2] }) });
        const { z } = await second.run({ x: y });
        y.dispose();
        return [z.gpuBuffer instanceof GPUBuffer, [...(await z.getData())], y.location];
    }"""
    assert page.evaluate(script) == [True, [-2, -4], "none"]


def test_tokens_stream_and_can_be_stopped(page):
    script = """async prompt => {
        const session = await pyweb.InferenceSession.create("decoder.onnx");
        const all = await Array.fromAsync(session.generate(prompt, { maxTokens: 8 }));
        const [controller, some] = [new AbortController(), []];
        for await (const token of session.generate(prompt, { signal: controller.signal })) {
            if (some.push(token) == 2) controller.abort();
        }
        const refused = await session.generate([]).next().catch(error => error.name);
        return [all, some, refused];
    }"""
    wanted = list(islice(by_plain_runs(on_ort(decoder(bits=4))), 8))
    assert page.evaluate(script, PROMPT) == [wanted, wanted[:2], "InputError"]


def test_types_and_external_data(page):
    script = """async () => {
        const { InferenceSession, Tensor } = pyweb;
        const typed = await (await InferenceSession.create("types.onnx")).run({
            i: new Tensor("int64", [2n ** 60n + 1n]),
            b: new Tensor([false]),
            h: new Tensor("float16", new Uint16Array([0x3c00])),
            s: new Tensor(["é"]),
        });
        const blob = async name => (await fetch(name)).blob();
        const externalData = [{ path: "w.bin", data: await blob("w.bin") }];
        const split = await InferenceSession.create(await blob("split.onnx"), { externalData });
        const { y } = await split.run({ x: new Tensor("float32", [1]) });
        return [...Object.values(typed), y].map(x => `${x.type} ${x.data[0]}`);
    }"""
    expected = [f"int64 {2**61 + 2}", "bool 1", f"float16 {0xBC00}", "string é", "float32 3"]
    assert page.evaluate(script) == expected


def test_errors_are_typed_and_leave_everything_usable(page):
    script = """async () => {
        const { InferenceSession, Tensor, env } = pyweb;
        const caught = async work => {
            try { await work(); }
            catch (error) { return [error instanceof pyweb[error.name], `${error}`]; }
        };
        env.runtime = "elsewhere";
        const errors = [await caught(() => InferenceSession.create("model.onnx"))];
        env.runtime = "pyweb";
        errors.push(await caught(() => InferenceSession.create("absent.onnx")));
        const session = await InferenceSession.create("model.onnx");
        errors.push(await caught(() => session.run({ x: new Tensor("int32", [1]) })));
        errors.push(await caught(() => new Tensor("float32", [1], [2])));
        await session.release();
        errors.push(await caught(() => session.run({})));
        return errors;
    }"""
    starts = [
        "PywebError: Python cannot start",
        "ModelError: http",
        "InputError: input 'x' is int32 [1], but the model takes float32 [n]",
        "InputError: 1 elements do not have the shape [2]",
        "PywebError: the session is released",
    ]
    for (typed, message), start in zip(page.evaluate(script), starts, strict=True):
        assert typed
        assert message.startswith(start)
    assert page.evaluate("doubled([1])") == [2]


def test_the_site_pins_what_the_package_is_built_with():
    declared = json.loads((ROOT / "package.json").read_text())["devDependencies"]
    pinned = PINS["bundling"] | {"pyodide": PINS["npm"]["pyodide"][0]}
    assert pinned.items() <= declared.items()
