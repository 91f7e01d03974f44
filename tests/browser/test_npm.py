"""The packed npm package, inside a Vite app that is built outside the checkout."""

import json

import pytest
from pyweb.host.site.pins import PINS

from tests.installing import ROOT

pytestmark = pytest.mark.xdist_group("npm")


@pytest.fixture
def page(app_page):
    return app_page


def test_a_model_runs_in_a_worker(page):
    assert page.evaluate("doubled([1, 2.5])") == [2, 5]
    assert len(page.workers) == 1


def test_an_apps_own_device_runs_on_the_page_from_preloaded_files(new_app_page, app_folder, host):
    page, host.folder = new_app_page, app_folder / "node_modules/pyweb/runtime"
    preload = """async ([folder, names]) => {
        const read = async name => [name, await (await fetch(folder + name)).arrayBuffer()];
        pyweb.env.runtime = Object.fromEntries(await Promise.all(names.map(read)));
        window.model = await (await fetch("model.onnx")).bytes();
    }"""
    page.evaluate(preload, [host.url, [path.name for path in host.folder.iterdir()]])
    page.context.set_offline(True)
    script = """async () => {
        const { InferenceSession, Tensor } = pyweb, usual = fetch;
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const options = { device, preferredOutputLocation: "gpu-buffer" };
        const first = await InferenceSession.create(model, options);
        const second = await InferenceSession.create(model, options);
        const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
        const buffer = device.createBuffer({ size: 16, usage: STORAGE | COPY_SRC | COPY_DST });
        device.queue.writeBuffer(buffer, 0, new Float32Array([1, 2]));
        const { y } = await first.run({ x: Tensor.fromGpuBuffer(buffer, { dims: [2] }) });
        const { z } = await second.run({ x: y });
        y.dispose();
        const values = [...(await z.getData())];
        return [z.gpuBuffer instanceof GPUBuffer, values, y.location, fetch === usual];
    }"""
    assert page.evaluate(script) == [True, [-2, -4], "none", True]
    assert page.workers == []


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
        const { InferenceSession, Tensor } = pyweb;
        const caught = async work => {
            try { await work(); }
            catch (error) { return [error instanceof pyweb[error.name], `${error}`]; }
        };
        const errors = [await caught(() => InferenceSession.create("absent.onnx"))];
        const session = await InferenceSession.create("model.onnx");
        errors.push(await caught(() => session.run({ x: new Tensor("int32", [1]) })));
        errors.push(await caught(() => new Tensor("float32", [1], [2])));
        await session.release();
        errors.push(await caught(() => session.run({})));
        return errors;
    }"""
    starts = [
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
