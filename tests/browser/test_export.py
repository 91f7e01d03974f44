"""An export's script and page, in Chromium under a strict policy, in a worker, and in Node."""

import json
import re
import shutil
import subprocess
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect
from pyweb.host.conformance.judge import verdicts
from pyweb.host.conformance.runners import InBrowser
from pyweb.host.serve import serving

from tests.decoders import decoder
from tests.export.exporting import dynamic_cases, export
from tests.graphs import ints, model_of, noise
from tests.installing import ROOT, run

pytestmark = pytest.mark.xdist_group("export")
HOSTILE = "*/ <img src=x onerror=document.title='owned'> \"__proto__"
STRICT = """<!doctype html><meta http-equiv="Content-Security-Policy"
    content="default-src 'none'; script-src 'self'; connect-src 'self'; worker-src 'self'">
    <script type="module" src="main.js"></script>"""
MAIN = """import * as pyweb from "./scaled/pyweb.js";
const x = (...values) => ({ x: new pyweb.Tensor("float32", values) });
const open = (name, options) => pyweb.InferenceSession.create(`${name}/model.json`, options);
const caught = (work) => work.then(() => "no error", (error) => `${error}`);
Object.assign(globalThis, { pyweb, x, open, caught });
"""
WEIGHTS = np.arange(5_000_000, dtype=np.float32)  # three shards


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    x = {"x": noise(3)}
    scaled = model_of("y = Mul(x, two) z = Neg(x)", x, {"two": np.float32(2)}, "yz", {"x": ["n"]})
    export(scaled, root / "scaled", x, n=(1, 64))
    export(
        model_of("y = Gather(w, i)", {"i": ints(0)}, {"w": WEIGHTS}), root / "large", {"i": ints(0)}
    )
    (root / "blank.html").write_text(STRICT)
    (root / "main.js").write_text(MAIN)
    return root


@pytest.fixture(scope="module")
def sent():
    return []


@pytest.fixture(scope="module")
def site(folder, sent):
    with serving(folder, sent=sent) as url:
        yield url


@pytest.fixture
def page(browser, site):
    with closing(browser.new_page()) as opened:
        opened.goto(f"{site}blank.html")
        opened.wait_for_function("globalThis.pyweb")
        yield opened


def test_the_conformance_command_runs_exports(playwright, site, folder):
    cases = [x for x in dynamic_cases() if x.name == "a fed flag"]
    runner = InBrowser(playwright, "chromium", site=site, folder=folder, exports=True)
    with closing(runner):
        assert [x.status for x in verdicts(cases, runner)] == ["passed"]


def test_errors_are_typed_and_name_the_range(page):
    script = """async () => {
        const session = await open("scaled");
        const errors = await Promise.all([
            session.run(x(...Array(65).keys())),
            session.run({ x: new pyweb.Tensor("int32", [1]) }),
            session.run({ ...x(1), w: x(1).x }),
            session.run(x(1), { terminate: true }),
            (await open("large")).run({ i: new pyweb.Tensor("int32", [5e6]) }),
            pyweb.InferenceSession.create("main.js"),
            open("absent"),
        ].map(caught));
        return [errors, [...(await session.run(x(3))).y.data]];
    }"""
    errors, after = page.evaluate(script)
    parts = [
        "InputError: axis 0 of input 'x' is 65, but the export takes n from 1 to 64.",
        "InputError: input 'x' is int32 [1], but the model takes float32 [n].",
        "InputError: the model has no input 'w'.",
        "PywebError: the run was stopped",
        "an index is outside [-5000000, 4999999]",
        "is no export that pyweb can read",
        "cannot be downloaded: HTTP 404",
    ]
    assert [(x, y) for x, y in zip(parts, errors, strict=True) if x not in y] == []
    assert after == [6]
    fetched = page.evaluate("performance.getEntriesByType('resource').map((x) => x.name)")
    assert {x.rpartition("/")[2] for x in fetched if x.endswith(".js")} == {"main.js", "pyweb.js"}


def test_tensors_stay_on_the_apps_device_and_outputs_can_be_preallocated(page):
    script = """async () => {
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const preferredOutputLocation = { y: "gpu-buffer" };
        const session = await open("scaled", { device, preferredOutputLocation });
        const { y } = await session.run(x(1, 2));
        const z = new pyweb.Tensor(new Float32Array(2));
        const pending = session.run({ x: y }, { y: null, z });
        y.dispose();
        const second = await pending;
        await session.run(x(5, 6), { y: second.y });
        const elsewhere = await caught((await open("scaled")).run({ x: second.y }));
        await session.release();
        return [second.z === z, [...z.data], [...(await second.y.getData())], elsewhere];
    }"""
    elsewhere = 'InputError: input "x" is on another device than the session.'
    assert page.evaluate(script) == [True, [-2, -4], [10, 12], elsewhere]


def test_a_lost_device_is_replaced_unless_it_is_the_apps(page):
    script = """async () => {
        const devices = [], { requestDevice } = GPUAdapter.prototype;
        GPUAdapter.prototype.requestDevice = async function (...args) {
            devices.push(await requestDevice.apply(this, args));
            return devices.at(-1);
        };
        const i = { i: new pyweb.Tensor("int64", [4999999]) };
        const shared = await open("large", { preferredOutputLocation: "gpu-buffer" });
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const own = await open("scaled", { device });
        const { y } = await shared.run(i);
        await Promise.all(devices.map((each) => (each.destroy(), each.lost)));
        const again = await (await shared.run(i)).y.getData();
        return [again[0], await caught(y.getData()), await caught(own.run(x(1)))];
    }"""
    value, *errors = page.evaluate(script)
    assert value == 4_999_999
    assert [error.split(":")[0] for error in errors] == ["DeviceLostError"] * 2


def test_weights_report_progress_can_be_cancelled_and_are_cached_by_hash(page, folder, sent):
    script = """async (name) => {
        const [controller, seen] = [new AbortController(), []];
        const onProgress = () => controller.abort();
        const cancelled = await caught(open(name, { onProgress, signal: controller.signal }));
        const session = await open(name, { onProgress: (url, ...bytes) => seen.push(bytes) });
        const { y } = await session.run({ i: new pyweb.Tensor("int64", [3000001]) });
        return [cancelled.split(":")[0], seen.at(-1), y.data[0]];
    }"""
    wanted = ["AbortError", [WEIGHTS.nbytes] * 2, 3_000_001]
    assert page.evaluate(script, "large") == wanted
    shutil.copytree(folder / "large", folder / "moved")
    sent.clear()
    assert page.evaluate(script, "moved") == wanted
    assert {path for path, _ in sent} == {"/moved/model.json"}
    page.context.set_offline(True)
    assert page.evaluate(script, "large") == wanted


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:-4], "bytes, and not"), (lambda data: data[::-1], "has been altered")],
)
def test_a_damaged_shard_is_an_error(page, folder, damage, message):
    broken = shutil.copytree(folder / "large", folder / message.replace(" ", "")[:5])
    shard = sorted(broken.glob("weights-*"))[1]
    shard.write_bytes(damage(shard.read_bytes()))
    error = page.evaluate("(name) => caught(open(name))", broken.name)
    assert error.startswith("ModelError") and shard.name in error and message in error


def test_it_runs_in_a_worker(page, folder):
    worker = 'import "./main.js"; postMessage((await (await open("scaled")).run(x(4))).y.data[0]);'
    (folder / "worker.js").write_text(worker)
    script = """new Promise((resolve) => {
        new Worker("worker.js", { type: "module" }).onmessage = ({ data }) => resolve(data);
    })"""
    assert page.evaluate(script) == 8


def manual_example(word):
    """Returns the JavaScript in the manual's page on exports that has this word."""
    examples = re.findall(r"```js\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.S)
    return next(example for example in examples if word in example)


def test_the_manuals_example_shows_a_message_without_webgpu(browser, site, folder):
    (folder / "example.js").write_text(manual_example("document").replace("model/", "scaled/"))
    (folder / "example.html").write_text('<body><script type="module" src="example.js"></script>')
    with closing(browser.new_page()) as page:
        page.add_init_script("delete Navigator.prototype.gpu")
        page.goto(f"{site}example.html")
        expect(page.locator("body")).to_contain_text("Use a browser with WebGPU")


def test_it_runs_in_node_with_dawn(folder, tmp_path, monkeypatch):
    # Dawn refuses old versions of lavapipe, so it gets Chromium's software adapter.
    monkeypatch.setenv("VK_ICD_FILENAMES", "/usr/lib/chromium/vk_swiftshader_icd.json")
    pinned = json.loads((ROOT / "package.json").read_bytes())["devDependencies"]["webgpu"]
    run("npm", "install", "--silent", "--prefix", tmp_path, f"webgpu@{pinned}")
    shutil.copytree(folder / "large", tmp_path / "model")
    run("npm", "pkg", "set", "type=module", cwd=tmp_path)
    use = 'const { y } = await session.run({ i: { type: "int64", data: [4000001n], dims: [1] } });'
    example = manual_example("webgpu").replace(
        "process.", f"{use} console.log(y.data[0]); process."
    )
    (tmp_path / "main.js").write_text(example)
    assert run("node", "main.js", cwd=tmp_path).splitlines() == ["[ 'i' ]", "4000001"]


def test_the_manuals_node_example_explains_a_missing_adapter(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "none")
    shutil.copytree(folder / "scaled", tmp_path / "model")
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "main.js").write_text(manual_example("webgpu"))
    ended = subprocess.run(["node", "main.js"], cwd=tmp_path, capture_output=True, text=True)
    assert "no WebGPU adapter was found" in ended.stderr and len(ended.stderr) < 5000


def test_the_page_runs_the_model_and_the_types_know_its_names(browser, site, folder):
    model = model_of("y = Relu(x)", {"x": noise(2, 3)}, axes={"x": [HOSTILE, 3]})
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    model.graph.output[0].type.tensor_type.elem_type = 1
    export(model, folder / "named", {HOSTILE: noise(2, 3)})
    with closing(browser.new_page()) as page:
        page.goto(f"{site}named/")
        expect(page.locator("#values")).to_contain_text("outputyfloat32 [2, 3]1, 1, 1")
        page.get_by_label(HOSTILE).fill("5")
        page.click("button")
        expect(page.locator("#values")).to_contain_text("outputyfloat32 [5, 3]")
        assert page.locator("img").count() == 0
        export(decoder(bits=4), folder / "decoder", batch=(1, 1), new=(1, 8), past=(0, 15))
        page.goto(f"{site}decoder/")
        expect(page.locator("#values")).to_contain_text("outputtokensint32 [6]", timeout=60_000)
    (folder / "typed.mts").write_text(
        f"""import {{ InferenceSession, Tensor }} from "./named/pyweb.js";
        import {{ Tensor as Another }} from "./scaled/pyweb.js"; // as that of pyweb/lite
        const session = await InferenceSession.create("named/model.json");
        const {{ y }} = await session.run({{ {json.dumps(HOSTILE)}: new Tensor("float32", [1]) }});
        const data: Float32Array = y.data;
        await session.run({{ {json.dumps(HOSTILE)}: await Tensor.fromImage("cat.png") }});
        await session.run({{ {json.dumps(HOSTILE)}: new Another("float32", [1]) }});
        // @ts-expect-error
        await session.run({{ x: new Tensor("float32", data) }});
        // @ts-expect-error
        await session.run({{ {json.dumps(HOSTILE)}: new Tensor("int32", [1]) }});"""
    )
    strict = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext", "typed.mts"]
    run(ROOT / "node_modules/.bin/tsc", *strict, cwd=folder)
