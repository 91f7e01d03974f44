"""The site as an installed wheel assembles it: the demo, the notebooks, and MiniLM."""

import json
from contextlib import closing

import onnx
import pytest
from playwright.sync_api import expect
from pyweb.host.bench.models import tokens
from pyweb.host.browsers import blank_page, python_page
from pyweb.host.serve import serving

from pyweb.api.cases import decode, encode
from tests.decoders import write_folder
from tests.graphs import assert_close, model_of, noise, session_of
from tests.installing import install

pytestmark = pytest.mark.xdist_group("site")
expect.set_options(timeout=240_000)
HOSTILE = "<img src=x onerror=document.title='owned'>"
CELLS = "jupyterapp.shell.currentWidget.model.toJSON().cells.filter(x => x.cell_type == 'code')"


@pytest.fixture(scope="module")
def folder(wheel, tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    write_folder(root / "chat")
    (root / "chat" / "private.txt").touch()
    install(wheel, root / "installed")("site", "site", "--chat", root / "chat")
    return root / "site"


@pytest.fixture(scope="module")
def site(folder):
    with serving(folder) as url:
        yield url


@pytest.fixture
def page(browser, site):
    with closing(browser.new_page()) as opened:
        asked = []
        opened.context.on("request", lambda request: asked.append(request.url))
        opened.set_default_timeout(240_000)
        yield opened
        assert [url for url in asked if url.startswith("http") and not url.startswith(site)] == []


def test_the_demo_searches_and_inspects(page, site, tmp_path):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(site)
    best = page.locator("#ranking li").first
    expect(best).to_contain_text("oven")
    expect(page.locator("#status")).to_contain_text("Running on")
    page.fill("#query", "pets")
    expect(best).to_contain_text("cat")

    body = f'p = MatMul(x, w) ["{HOSTILE}"] y = Relu(p)'
    model = model_of(body, {"x": noise(2, 64)}, {"w": noise(64, 64)}, axes={"x": [HOSTILE, 64]})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.bin")
    page.set_input_files("#files", [tmp_path / "model.bin", tmp_path / "model.onnx"])
    expect(page.locator("#inspected")).to_contain_text("2 nodes became 1 dispatches")
    expect(page.locator("#chart li")).to_contain_text(["MatMul Relu1× in"])
    expect(page.locator("#kernels")).to_contain_text("@compute")
    expect(page.locator("#values")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    dropped = page.evaluate_handle(
        """() => {
            const transfer = new DataTransfer();
            transfer.items.add(new File(["<html>"], "page.onnx"));
            return transfer;
        }"""
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#inspected")).to_contain_text("page.onnx is not valid ONNX")


def test_the_chat_answers_from_the_sites_model_and_from_a_chosen_one(page, site, folder, tmp_path):
    question, words = write_folder(tmp_path / "chosen")
    page.goto(f"{site}chat.html")
    for chosen in (None, tmp_path / "chosen"):
        if chosen:
            page.set_input_files("#files", chosen)
            expect(page.locator("#transcript li")).to_have_count(0)
        page.fill("#message", question)
        page.click("#send")
        expect(page.locator("#transcript li")).to_have_text([question, " ".join(words)])
        expect(page.locator("#send")).to_have_text("Send")
    (tmp_path / "chosen" / "tokenizer.json").unlink()
    page.set_input_files("#files", tmp_path / "chosen")
    expect(page.locator("#status")).to_contain_text("needs tokenizer.json")
    assert not list(folder.rglob("private.txt"))


def test_the_demo_helps_without_webgpu(page, site):
    page.add_init_script("delete Navigator.prototype.gpu")
    page.goto(site)
    expect(page.locator("#status")).to_contain_text("no WebGPU")


@pytest.mark.parametrize(
    ("name", "printed"),
    [("first-model", "let the dough rise"), ("dynamic-shapes", "1 x 17: 2 plans")],
)
def test_every_cell_of_a_notebook_runs(page, site, name, printed):
    page.goto(f"{site}notebooks/lab/index.html?path={name}.ipynb")
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.isReady")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    cells = page.evaluate(CELLS)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [output for output in outputs if output["output_type"] == "error"] == []
    assert all(cell["execution_count"] for cell in cells)
    assert printed in json.dumps(outputs)
    expect(page.locator(".jp-OutputArea table")).to_contain_text("last_hidden_state")


def test_minilm_agrees_with_the_desktop(browser, folder, site):
    feeds = tokens(2, 9)
    sent = {name: encode(x) for name, x in feeds.items()}
    blank_page(folder)
    code = f"""if True:
        import json, pyweb
        from pyweb.api.cases import decode, encode
        url = "{site}models/minilm/model.onnx"
        session = await pyweb.InferenceSession.create(url, device="webgpu")
        feeds = {{name: decode(x) for name, x in {sent}.items()}}
        outputs = await session.run_async(None, feeds)
    """
    with closing(python_page(browser, site)) as page:
        got = page.evaluate(
            "code => pyodide.runPythonAsync(code)", f"{code}\njson.dumps(encode(outputs))"
        )
    desktop = session_of(folder / "models/minilm/model.onnx").run(None, feeds)
    assert_close(decode(json.loads(got)), desktop, 1e-4)
