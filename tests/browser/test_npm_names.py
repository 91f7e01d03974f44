"""What an app that is ported from onnxruntime-web touches."""

import shutil

import pytest
from pyweb.host.site.pins import PINS

from tests.installing import run

pytestmark = pytest.mark.xdist_group("npm")
OPEN = """const { InferenceSession, Tensor, env } = pyweb;
    const x = (...values) => ({ x: new Tensor("float32", values) });"""


def evaluate(page, body, argument=None):
    return page.evaluate(f"async (given) => {{ {OPEN} {body} }}", argument)


def test_every_name_of_onnxruntime_common_exists(app_folder, tmp_path):
    version = PINS["npm"]["onnxruntime-web"][0]
    run("npm", "install", "--silent", "--prefix", tmp_path, f"onnxruntime-common@<={version}")
    shutil.copytree(app_folder / "node_modules/pyweb/web", tmp_path / "pyweb")
    script = """
        import * as ort from "onnxruntime-common";
        import * as pyweb from "./pyweb/dist/index.js";
        const lacking = (theirs, ours) =>
            Object.getOwnPropertyNames(theirs).filter((x) => !(x in ours));
        const pairs = [(x) => x, (x) => x.env, (x) => x.Tensor, (x) => x.Tensor.prototype,
            (x) => x.InferenceSession, (x) => x.InferenceSession.prototype];
        console.log(pairs.flatMap((part) => lacking(part(ort), part(pyweb))).join());
        await pyweb.InferenceSession.create("model.onnx").catch((x) => console.log(`${x}`));"""
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "main.js").write_text(script)
    lacking, in_node = run("node", "main.js", cwd=tmp_path).splitlines()
    # The first is private there, and pyweb has the others on each session.
    assert lacking == "ensureValid,inputMetadata,outputMetadata"
    assert in_node.startswith("UnsupportedError: outside a browser, pyweb runs only exports")


def test_options_of_sessions_and_runs_take_effect(app_page):
    body = """const file = await (await fetch("model.onnx")).bytes();
        const padded = new Uint8Array(file.length + 9);
        padded.set(file, 5);
        const options = { freeDimensionOverrides: { n: 2 }, preferredOutputLocation: "cpu-pinned" };
        const session = await InferenceSession.create(padded.buffer, 5, file.length, options);
        await session.warmup();
        const warm = session.stats, y = new Tensor(new Float32Array(2));
        const outputs = await session.run(x(1, 2), { y, z: null });
        const joined = await InferenceSession.create("joined.onnx");
        return [
            outputs.y === y, [...y.data], session.inputMetadata[0].shape,
            session.stats.programsCompiled - warm.programsCompiled, warm.dispatches > 0,
            await caught(() => session.run(x(1, 2), { terminate: true })),
            joined.inputMetadata[0], [...(await joined.run({ s: [y, y] })).y.data],
        ];"""
    stopped = "PywebError: the run was stopped, because terminate is set."
    sequence = {"name": "s", "isTensor": False, "type": "float32", "shape": []}
    assert evaluate(app_page, body) == [True, [2, 4], [2], 0, True, stopped, sequence, [2, 4] * 2]


def test_profiling_names_and_times_each_dispatch(app_page):
    body = """const session = await InferenceSession.create("model.onnx"), seen = [];
        session.startProfiling();
        const { y } = await session.run(x(1, 2, 3));
        const times = session.endProfiling();
        env.webgpu.profiling = { mode: "default", ondata: (time) => seen.push(time.kernelType) };
        await session.run(x(1, 2, 3), ["z"]);
        env.webgpu.profiling = {};
        await session.run(x(1));
        return [[...y.data], times, seen, session.endProfiling()];"""
    y, times, seen, later = evaluate(app_page, body)
    assert (y, seen, later) == ([2, 4, 6], ["Neg"], [])
    assert {name for x in times for name in x["kernelType"].split()} == {"Add", "Neg"}
    assert all(x["endTime"] >= x["startTime"] >= 0 for x in times)
    assert all(x["programName"].startswith("pointwise") for x in times)


def test_images_go_in_and_out(app_page):
    body = """const bytes = Uint8ClampedArray.of(255, 0, 51, 255, 10, 20, 30, 255);
        const image = new ImageData(bytes, 2), plain = await Tensor.fromImage(image);
        const options = { tensorLayout: "NHWC", norm: { mean: [1, 2, 4], bias: -10 } };
        const last = await Tensor.fromImage(plain.toDataURL(), { ...options, tensorFormat: "BGR" });
        const larger = { resizedWidth: 4, resizedHeight: 3, dataType: "uint8" };
        const resized = await Tensor.fromImage(await createImageBitmap(image), larger);
        const grey = new Tensor("float32", [0.2], [1, 1, 1, 1]);
        return [
            plain.dims, [...plain.data].map((value) => Math.round(255 * value)),
            last.dims, [...last.data], [...last.toImageData({ ...options, format: "BGR" }).data],
            resized.type, resized.dims, resized.data[0], [...grey.toImageData().data],
            await caught(() => Tensor.fromImage("model.onnx")),
            await caught(() => Tensor.fromTexture()),
        ];"""
    *values, unreadable, texture = evaluate(app_page, body)
    assert values == [
        *([1, 3, 1, 2], [255, 10, 0, 20, 51, 30]),
        *([1, 1, 2, 3], [10.25, -5, 245, 5, 5, 0], [255, 0, 51, 255, 10, 20, 30, 255]),
        *("uint8", [1, 3, 3, 4], 255, [51, 51, 51, 255]),
    ]
    assert unreadable.startswith("InputError: the image cannot be read")
    assert texture.startswith("UnsupportedError: pyweb has no WebGL")


def test_float16_is_bits_unless_the_app_asks_for_numbers(app_page):
    body = """const session = await InferenceSession.create("types.onnx"), found = [];
        const others = { i: new Tensor("int64", [1]), b: new Tensor([true]), s: new Tensor([""]) };
        for (env.float16Array of [true, false]) {
            for (const data of [Float16Array.of(1.5), Uint16Array.of(0x3e00), [1.5]]) {
                const h = new Tensor("float16", data);
                const { H } = await session.run({ ...others, h }, ["H"]);
                found.push(`${H.data.constructor.name} ${H.data[0]}`);
            }
        }
        return found;"""
    assert evaluate(app_page, body) == ["Float16Array -1.5"] * 3 + [f"Uint16Array {0xBE00}"] * 3


def test_the_shared_device_takes_an_apps_buffer(app_page):
    body = """const device = await env.webgpu.device;
        const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
        const buffer = device.createBuffer({ size: 16, usage: STORAGE | COPY_SRC | COPY_DST });
        const data = Float32Array.of(3), events = [];
        device.queue.writeBuffer(buffer, 0, data);
        const [download, dispose] = [async () => data, () => events.push("disposed")];
        const tensor = Tensor.fromGpuBuffer(buffer, { dims: [1], download, dispose });
        const { y } = await (await InferenceSession.create("model.onnx")).run({ x: tensor });
        return [y.data[0], (await tensor.getData(true))[0], events];"""
    assert evaluate(app_page, body) == [6, 3, ["disposed"]]
