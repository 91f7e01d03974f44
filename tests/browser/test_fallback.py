"""Where there is no WebGPU adapter, onnxruntime-web runs the model behind the same API."""

import shutil
from contextlib import closing

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from pyweb.host.cli import main
from pyweb.host.serve import serving
from pyweb.host.site.pins import PINS

from tests.browser.unreliable import hosting
from tests.decoders import PROMPT, decoder, greedy_tokens
from tests.graphs import ints, model_of
from tests.installing import ROOT, run

pytestmark = pytest.mark.xdist_group("npm")
EXERCISE = """async (url) => {
    const { InferenceSession, Tensor } = window.pyweb ?? (await import("./pyweb.js"));
    const session = await InferenceSession.create(url);
    const h = new Tensor("float16", Uint16Array.of(0x3c00));
    const feeds = (...i) => ({ i: new Tensor("int32", i), h });
    const caught = (work) => work.then(() => "no error", (error) => error.name);
    await session.warmup({ i: [2] });
    const filled = new Tensor(new Float32Array(2));
    const runs = [session.run(feeds(1, 399)), session.run(feeds(2, 3), { y: filled })];
    const [{ y, z }] = await Promise.all(runs);
    const errors = await Promise.all([
        session.run(feeds(400)),
        session.run({ ...feeds(1), i: new Tensor("float32", [1]) }),
        session.run({ h }),
        session.run(feeds(1), { terminate: true }),
    ].map(caught));
    await session.release();
    const tensors = [y, z, filled].map((x) => [x instanceof Tensor, x.type, x.dims, [...x.data]]);
    return [session.provider, tensors, session.inputMetadata[0].shape, errors];
}"""
OPEN = """async ([url, options]) => {
    const { InferenceSession, Tensor } = window.pyweb ?? (await import("./pyweb.js"));
    try {
        const session = await InferenceSession.create(url, options);
        const [i, h] = [new Tensor("int64", [7]), new Tensor("float16", [1])];
        return [session.provider, session.isOfflineCopy, (await session.run({ i, h })).y.data[0]];
    } catch (error) {
        return `${error}`;
    }
}"""
INSECURE = "insecure.test"
EXPECTED = [
    [
        [True, "float32", [2], [1, 399]],
        [True, "float16", [1], [0xBC00]],
        [True, "float32", [2], [2, 3]],
    ],
    ["n"],
    ["InputError", "InputError", "InputError", "PywebError"],
]


def save_model(folder):
    feeds, weights = {"i": ints(0), "h": np.float16([1])}, {"w": np.arange(400, dtype=np.float32)}
    model = model_of("y = Gather(w, i) z = Neg(h)", feeds, weights, "yz", {"i": ["n"]})
    onnx.save(model, folder / "lookup.onnx", save_as_external_data=True, location="lookup.bin")
    return folder / "lookup.onnx"


@pytest.fixture(scope="module")
def no_gpu(playwright):
    """A Chromium that is not told to enable WebGPU, and so has no adapter.

    It has WebNN's API with nothing behind it, and another name for this machine, which is no
    secure origin.
    """
    flags = [
        "--enable-features=WebMachineLearningNeuralNetwork",
        f"--host-resolver-rules=MAP {INSECURE} 127.0.0.1",
        "--no-proxy-server",
    ]
    with closing(
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    ) as browser:
        yield browser


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """A server with an export that has a fallback."""
    folder = tmp_path_factory.mktemp("fallback")
    command = ["export", str(save_model(folder)), "-o", str(folder / "site"), "--no-check"]
    assert main([*command, "--dim", "n=1:8", "--fallback"]) == 0
    (folder / "site/blank.html").touch()
    with hosting(folder / "site") as host:
        yield host


@pytest.fixture
def page(no_gpu, shipped):
    with closing(no_gpu.new_page()) as opened:
        opened.goto(f"{shipped.url}blank.html")
        yield opened


def test_an_export_behaves_alike_with_and_without_an_adapter(browser, no_gpu, shipped):
    shipped.log.clear()
    for each, provider in [(browser, "webgpu"), (no_gpu, "wasm")]:
        with closing(each.new_page()) as page:
            page.goto(f"{shipped.url}blank.html")
            assert page.evaluate(EXERCISE, "model.json") == [provider, *EXPECTED]
            assert any("fallback" in asked for asked, _ in shipped.log) == (provider == "wasm")


def test_the_written_page_falls_back_even_without_https(page, shipped):
    page.goto(f"http://{INSECURE}:{shipped.port}/")
    assert not page.evaluate("isSecureContext")
    expect(page.locator("#status")).to_contain_text("on the CPU", timeout=120_000)
    page.fill("input", "9")
    page.evaluate("document.querySelector('form').noValidate = true")
    page.click("button")
    expect(page.locator("#status")).to_contain_text("the export takes n from 1 to 8")


def test_the_fallback_names_a_broken_file_and_opens_offline(page, shipped, host, monkeypatch):
    def opened(**options):
        return page.evaluate(OPEN, [f"{host.url}model.json", options])

    host.folder = shipped.folder
    with monkeypatch.context() as patch:
        patch.setattr(shipped, "faults", {"*/pyweb.fallback.js": 404})
        assert opened().startswith("ModelError: pyweb.fallback.js cannot be loaded")
    page.reload()
    assert opened(executionProviders=["webgpu"]).startswith("DeviceError")
    host.faults = {"*.js": "cut"}
    assert opened().endswith(".js cannot be downloaded: it was cut off.")
    host.faults = {}
    assert opened() == ["wasm", False, 7]
    host.go_offline()
    page.context.new_cdp_session(page).send("Network.clearBrowserCache")
    page.reload()
    assert opened() == ["wasm", True, 7]


def test_the_fallbacks_script_tells_bundlers_to_leave_its_import_alone():
    script = (ROOT / "web/export/pyweb.fallback.js").read_text()
    assert "/* @vite-ignore */" in script and "/* webpackIgnore: true */" in script


@pytest.mark.models
def test_the_fallback_of_pyweb_lite_survives_webpack(page, shipped, host):
    (host.folder / "node_modules").mkdir()
    run("npm", "install", "--silent", "--ignore-scripts", "webpack@5", cwd=host.folder)
    (host.folder / "node_modules/pyweb").symlink_to(ROOT)
    (host.folder / "main.js").write_text('import * as x from "pyweb/lite"; window.pyweb = x;')
    build = """require("webpack")({ entry: "./main.js", mode: "none" }, (error, stats) =>
        console.log(error ?? stats.toString("errors-warnings")))"""
    assert run("node", "-e", build, cwd=host.folder).strip().endswith("compiled successfully")
    page.add_script_tag(url=f"{host.url}dist/main.js")
    assert page.evaluate(OPEN, ["model.json", {}]) == ["wasm", False, 7]


def test_the_command_refuses_what_onnxruntime_web_cannot_open(tmp_path, capsys):
    onnx.save(model_of("y = Relu(x)", {"x": np.int16([1])}), tmp_path / "short.onnx")
    assert main(["export", str(tmp_path / "short.onnx"), "-o", str(tmp_path), "--fallback"]) == 1
    assert "Could not find an implementation for Relu" in capsys.readouterr().err


def test_exporting_again_without_the_fallback_deletes_it(shipped, tmp_path):
    site = shutil.copytree(shipped.folder, tmp_path / "site")
    assert main(["export", str(save_model(tmp_path)), "-o", str(site), "--no-check"]) == 0
    assert list(site.glob("fallback-*")) == []


def test_the_npm_package_uses_an_installed_onnxruntime_web(no_gpu, app_folder, tmp_path):
    app = tmp_path / "app"
    shutil.copytree(app_folder, app, symlinks=True, ignore=shutil.ignore_patterns(".vite"))
    peer = f"onnxruntime-web@{PINS['npm']['onnxruntime-web'][0]}"
    run("npm", "install", "--silent", "--ignore-scripts", peer, cwd=app)
    save_model(app / "public")
    run("npx", "vite", "build", cwd=app)
    with serving(app / "dist") as site, closing(no_gpu.new_page()) as page:
        page.goto(site)
        assert page.evaluate(EXERCISE, "lookup.onnx") == ["wasm", *EXPECTED]
        assert page.workers == []
        webnn, either = ({"executionProviders": x} for x in (["webnn"], ["webnn", "wasm"]))
        assert page.evaluate(OPEN, ["lookup.onnx", either]) == ["wasm", False, 7]
        assert page.evaluate(OPEN, ["lookup.onnx", webnn]).startswith("DeviceError")
        page.evaluate("void (navigator.ml.createContext = async () => ({}))")  # which cannot build
        assert page.evaluate(OPEN, ["lookup.onnx", webnn]).startswith("ModelError: onnxruntime-web")
        assert page.evaluate(OPEN, ["lookup.onnx", either]) == ["wasm", False, 7]
        generate = """async (prompt) => {
            const session = await pyweb.InferenceSession.create("decoder.onnx");
            const tokens = await Array.fromAsync(session.generate(prompt, { maxTokens: 2 }));
            return [session.provider, tokens];
        }"""
        assert page.evaluate(generate, PROMPT) == ["wasm", greedy_tokens(decoder(bits=4), 2)]
