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
from tests.installing import run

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
    """A Chromium that is not told to enable WebGPU, and so has no adapter."""
    with closing(playwright.chromium.launch(executable_path=shutil.which("chromium"))) as browser:
        yield browser


def test_an_export_behaves_alike_with_and_without_an_adapter(browser, no_gpu, tmp_path):
    command = ["export", str(save_model(tmp_path)), "-o", str(tmp_path / "site"), "--no-check"]
    main([*command, "--dim", "n=1:8", "--fallback"])
    (tmp_path / "site/blank.html").touch()
    with hosting(tmp_path / "site") as host:
        for each, provider in [(browser, "webgpu"), (no_gpu, "wasm")]:
            with closing(each.new_page()) as page:
                page.goto(f"{host.url}blank.html")
                assert page.evaluate(EXERCISE, "model.json") == [provider, *EXPECTED]
                assert any("fallback" in asked for asked, _ in host.log) == (provider == "wasm")
        with closing(no_gpu.new_page()) as page:
            page.goto(host.url)
            expect(page.locator("#status")).to_contain_text("on the CPU", timeout=120_000)
            page.fill("input", "9")
            page.evaluate("document.querySelector('form').noValidate = true")
            page.click("button")
            expect(page.locator("#status")).to_contain_text("the export takes n from 1 to 8")
    main(command)
    assert list((tmp_path / "site").glob("fallback-*")) == []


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
        generate = """async (prompt) => {
            const session = await pyweb.InferenceSession.create("decoder.onnx");
            const tokens = await Array.fromAsync(session.generate(prompt, { maxTokens: 2 }));
            return [session.provider, tokens];
        }"""
        assert page.evaluate(generate, PROMPT) == ["wasm", greedy_tokens(decoder(bits=4), 2)]
