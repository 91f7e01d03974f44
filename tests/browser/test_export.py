"""An export's script and page, in Chromium under a strict policy, in a worker, and in Node."""

import json
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect
from pyweb.host.conformance.judge import verdicts
from pyweb.host.conformance.runners import InBrowser
from pyweb.host.serve import serving

import pyweb
from pyweb.api.cases import decode, encode
from tests.decoders import PROMPT, decoder, greedy_tokens
from tests.export.exporting import dynamic_cases, export, one_case_an_operator
from tests.graphs import assert_close, ints, model_of, noise, session_of
from tests.hard_cases import cases_of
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
NEEDS_A_RANGE = {"a body that reads its sequence", "inserting at the front"}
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
    export(decoder(bits=4), root / "decoder", past=(0, 400))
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


@pytest.mark.parametrize("sample", [one_case_an_operator, lambda: cases_of("loops")])
def test_conformance(playwright, site, folder, sample):
    cases = list(sample())
    runner = InBrowser(playwright, "chromium", site=site, folder=folder, exports=True)
    with closing(runner):
        found = zip(cases, verdicts(cases, runner), strict=True)
        failed = {case.name: x.message for case, x in found if x.status == "failed"}
    assert all("Give a short range for one of ['length']" in x for x in failed.values()), failed
    assert failed.keys() == {case.name for case in cases} & NEEDS_A_RANGE


def run_in_page(browser, site, batch, runs, variants=""):
    """Runs the export in `batch/0` with the conformance command's page."""
    shutil.copy(ROOT / "host/conformance/page.js", batch)
    feeds = [{name: encode(x) for name, x in feeds.items()} for feeds in runs]
    (batch / "request.json").write_text(json.dumps([{"feeds": feeds, "variants": variants}]))
    with closing(browser.new_page()) as page:
        page.goto(f"{site}{batch.name}/0/model.json")
        (answer,) = json.loads(page.evaluate("async () => (await import('../page.js')).runCases()"))
    assert "error" not in answer
    return decode(answer["outputs"])


@pytest.mark.parametrize(("number", "case"), list(enumerate(dynamic_cases())))
def test_sizes_that_were_never_traced(browser, site, folder, number, case):
    batch, runs = folder / f"dynamic-{number}", [feeds for feeds, _ in case.runs]
    export(case.model, batch / "0", runs[0])
    family = "hardware" if number % 2 == 0 else "software"
    for got, (_, wanted) in zip(
        run_in_page(browser, site, batch, runs, family), case.runs, strict=True
    ):
        assert_close(got, wanted)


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


def test_generate_gives_pythons_tokens_greedy_and_with_a_seed(page):
    script = """async ([prompt, options]) => {
        globalThis.session ??= await open("decoder");
        return Array.fromAsync(session.generate(prompt, { maxTokens: 6, ...options }));
    }"""
    for prompt in (PROMPT, PROMPT * 18, PROMPT * 40):
        wanted = greedy_tokens(decoder(bits=4), 6, prompt)
        assert page.evaluate(script, [prompt, {}]) == wanted
    session = session_of(decoder(bits=4))
    for top_k, top_p, seed in [(0, 1, 0), (9, 1, 7), (0, 0.8, 2**40 + 5)]:
        options = {"temperature": 1.5, "top_k": top_k, "top_p": top_p, "seed": seed}
        wanted = list(pyweb.generate(session, PROMPT, max_tokens=6, **options))
        options = {"temperature": 1.5, "topK": top_k, "topP": top_p, "seed": seed}
        assert page.evaluate(script, [PROMPT, options]) == wanted


def test_conversations_batches_penalties_and_hooks(page):
    script = """async (prompt) => {
        const session = await open("decoder"), conversation = new pyweb.Conversation();
        async function answer(tokens, options) {
            const stream = session.generate(tokens, { maxTokens: 4, ...options });
            return [await Array.fromAsync(stream), stream.cachedTokens, stream.finishReason];
        }
        const first = await answer(prompt, { conversation });
        const batch = session.generateBatch([prompt, prompt.slice(3)], { maxTokens: 2 });
        const processLogits = (tokens, logits) => void (logits[tokens.at(-1) + 1] = 1e4);
        return [
            first,
            await answer([...prompt, ...first[0], 7], { conversation }),
            await answer(prompt.with(3, 9), { conversation, context: 8 }),
            await answer(prompt, { repetitionPenalty: 9 }),
            await answer([4], { processLogits, stop: [7] }),
            [await Array.fromAsync(batch), batch.finishReasons],
        ];
    }"""
    model, edited = decoder(bits=4), [*PROMPT[:3], 9, *PROMPT[4:]]
    first, other = greedy_tokens(model, 4), greedy_tokens(model, 2, PROMPT[3:])
    penalized = pyweb.generate(session_of(model), PROMPT, repetition_penalty=9, max_tokens=4)
    assert page.evaluate(script, PROMPT) == [
        [first, 0, "maxTokens"],
        [greedy_tokens(model, 4, [*PROMPT, *first, 7]), 10, "maxTokens"],
        [greedy_tokens(model, 2, edited), 3, "context"],
        [list(penalized), 0, "maxTokens"],
        [[5, 6], 0, "stop"],
        [[[0, first[0]], [1, other[0]], [0, first[1]], [1, other[1]]], ["maxTokens"] * 2],
    ]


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
    run("npm", "install", "--silent", "--prefix", tmp_path, "webgpu@0.3")
    shutil.copytree(folder / "large", tmp_path / "model")
    run("npm", "pkg", "set", "type=module", cwd=tmp_path)
    use = 'const { y } = await session.run({ i: { type: "int64", data: [4000001n], dims: [1] } });'
    example = manual_example("webgpu").replace(
        "process.", f"{use} console.log(y.data[0]); process."
    )
    (tmp_path / "main.js").write_text(example)
    assert run("node", "main.js", cwd=tmp_path).splitlines() == ["[ 'i' ]", "4000001"]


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
