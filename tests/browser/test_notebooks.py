"""The site's JupyterLite. A kernel takes long to start, so all notebooks run in one."""

import json
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from pyweb.host.bench.models import tokens
from pyweb.host.site.pins import wheel
from tokenizers import Tokenizer

from pyweb.api.cases import decode, encode
from tests.browser.notebooks import code_of, open_notebook, run_all, run_cell, run_cells, upload
from tests.browser.stand_in import browser_on_a_stand_in
from tests.browser.test_spreadsheet import LINES, saved
from tests.browser.unreliable import hosting
from tests.graphs import assert_close, model_of, noise, ort, session_of

pytestmark = pytest.mark.xdist_group("site")
ON_THE_CDN = (
    "contourpy-1.4.0-cp314-cp314-pyemscripten_2026_0_wasm32.whl",
    "fa1b787362a3856e63dd2b89449f6c384d55ee1beb8f94f4bcc871b40f02462c",
)
ON_PYPI = (
    "tabulate-0.10.0-py3-none-any.whl",
    "f0b0622e567335c8fabaaa659f1b33bcb6ddfe2e496071b743aa113f8774f2d3",
)
COUNT_SCANS = """
    const { openCursor } = IDBObjectStore.prototype;
    window.scans = 0;
    IDBObjectStore.prototype.openCursor = function (...given) {
        scans += this.name === "files";
        return openCursor.apply(this, given);
    };
"""


def publish_packages(folder, site_folder):
    """Puts real wheels where Pyodide's CDN and PyPI have them. The CDN's has another hash."""
    lock_file = site_folder / "notebooks/static/pyodide/pyodide-lock.json"
    lock = json.loads(lock_file.read_text())
    assert lock["packages"]["matplotlib"]["file_name"].startswith("https://")
    lock["packages"]["contourpy"]["sha256"] = ON_THE_CDN[1]
    lock_file.write_text(json.dumps(lock))
    on_the_cdn = folder / urlsplit(lock["packages"]["contourpy"]["file_name"]).path[1:]
    index, (name, digest) = folder / "simple/tabulate/index.html", ON_PYPI
    for path in (on_the_cdn, index):
        path.parent.mkdir(parents=True)
    shutil.copy(wheel(*ON_THE_CDN), on_the_cdn)
    shutil.copy(wheel(*ON_PYPI), folder)
    index.write_text(f'<a href="https://files.invalid/{name}#sha256={digest}">{name}</a>')


@pytest.fixture(scope="module")
def lab(playwright, site_folder, tmp_path_factory):
    """The page, the site's server, and the one that stands in for all others."""
    folder = tmp_path_factory.mktemp("elsewhere")
    publish_packages(folder, site_folder)
    with hosting(site_folder) as site, browser_on_a_stand_in(playwright, folder) as (page, others):
        page.add_init_script(COUNT_SCANS)
        open_notebook(page, site.url, "first-model")
        yield page, site, others


@pytest.fixture
def page(lab):
    """The page, with no variable from an earlier test. It must download no package elsewhere."""
    page, _, others = lab
    others.log.clear()
    yield page
    run_cell(page, "%reset -f")
    assert [asked for asked, _ in others.log if re.search(r"\.whl|/simple/", asked)] == []


def test_the_first_notebook_runs_and_agrees_with_the_desktop(page, site_folder):
    assert "let the dough rise" in run_all(page)
    expect(page.locator(".jp-OutputArea table")).to_contain_text("last_hidden_state")
    feeds = tokens(1, 9)
    sent = {name: encode(x) for name, x in feeds.items()}
    source = f"""import json
from pyweb.api.cases import decode, encode
feeds = {{name: decode(x) for name, x in {sent}.items()}}
print(json.dumps(encode(await session.run_async(None, feeds))))"""
    got = decode(json.loads(run_cell(page, source)[0]))
    assert_close(got, session_of(site_folder / "models/minilm/model.onnx").run(None, feeds), 1e-4)


def test_an_uploaded_model_opens_with_progress_and_an_error_is_short(page, tmp_path):
    weights = {"w": np.full((1200, 1000), 0.5, np.float32)}
    model = model_of("y = MatMul(x, w)", {"x": noise(1, 1200)}, weights)
    onnx.save(model, tmp_path / "mine.onnx", save_as_external_data=True, location="mine.bin")
    for path in tmp_path.iterdir():
        upload(page, path.name, path.read_bytes())
    source = """import numpy as np, pyweb, sys
write, written = sys.stdout.write, []
sys.stdout.write = lambda text: written.append(text) or write(text)
mine = await pyweb.InferenceSession.create("mine.onnx")
(y,) = await mine.run_async(None, {"x": np.ones((1, 1200), "f4")})
del sys.stdout.write
print("result", y.mean(), written)"""
    printed, traceback = run_cell(page, source)
    assert traceback == []
    for part in ("mine.bin: 100%", "compiling shaders", "uploading weights", "result 600.0"):
        assert part in printed
    _, traceback = run_cell(page, "await mine.run_async(None, {})")
    assert len(traceback) <= 4
    assert traceback[-1] == "InputError: input 'x' (float32 [1, 1200]) is missing."


def test_the_notebook_on_shapes_needs_two_plans(page):
    assert "1 x 17: 2 plans" in run_cells(page, code_of("dynamic-shapes"))


def test_the_photo_notebook_shows_a_picture_and_a_chart(page):
    outputs = run_cells(page, code_of("photo"))
    assert "image/png" in outputs
    assert "<svg" in outputs
    assert "Egyptian cat 9" in outputs


def test_the_notebook_on_arrays_keeps_the_energy_and_plots(page):
    first, *rest = code_of("arrays")
    outputs = run_cells(page, [first, "STARS = 40", *rest])
    assert float(re.findall(r"energy changed by ([\d.]+)%", outputs)[0]) < 1
    stars = page.get_by_alt_text("The stars at t = 6")
    stars.scroll_into_view_if_needed()
    expect(stars).to_have_js_property("naturalWidth", 300)
    assert "image/svg+xml" in outputs
    assert ">kinetic<" in outputs


def test_a_spreadsheet_from_excel_gets_the_models_own_tokens(page, site_folder):
    upload(page, "lines.csv", saved([("Sujet", "Texte"), *LINES, ("", "")], ";", "cp1252"))
    outputs = run_cells(page, code_of("fine-tuning")[:2])
    assert "4 lines with the labels ['éclairage', 'électricité']" in outputs
    source = "table.unlink(); print([list(tokens_of(x)) for row in rows for x in row])"
    tokenizer = Tokenizer.from_file(str(site_folder / "models/minilm/tokenizer.json"))
    tokenizer.no_padding()
    wanted = [tokenizer.encode(x).ids for row in LINES for x in row]
    assert json.loads(run_cell(page, source)[0]) == wanted


def test_real_packages_install_from_the_cdn_and_from_pypi(lab):
    page, *_ = lab
    lines = "import contourpy; print(contourpy.contour_generator(z=[[0, 1]] * 2).lines(0.25)[0][0])"
    assert run_cell(page, lines)[0].startswith("[0.25 ")
    run_cells(page, ["%pip install tabulate"])
    table = "from tabulate import tabulate; print(tabulate([[1, 2]], tablefmt='plain'))"
    assert run_cell(page, table) == ("1  2\n", [])


def losses_in(outputs):
    return map(float, re.findall(r"went from ([\d.]+) to (\d+\.\d+)", outputs)[0])


@pytest.mark.models
def test_minilm_learns_the_examples_and_is_saved(page):
    outputs = run_cells(page, code_of("fine-tuning"))
    first, last = losses_in(outputs)
    assert last < first / 4
    assert "repairs: The lid is cracked" in outputs
    size, _ = run_cell(page, "checkpoint.unlink(); print(Path('tuned.onnx').stat().st_size)")
    assert int(size) > 90e6


def tiny_encoder():
    """It has MiniLM's inputs, and a layer that the notebook adapts."""
    body = 'e = Gather(table, input_ids) ["/encoder/layer.5/output/dense/MatMul"] y = MatMul(e, w)'
    feeds = {name: np.ones((1, 2), np.int64) for name in tokens(1, 2)}
    axes = dict.fromkeys(feeds, ("batch", "length"))
    return model_of(body, feeds, {"table": noise(30522, 32), "w": noise(32, 32) / 6}, axes=axes)


def test_what_is_fine_tuned_resumes_and_outlasts_the_kernel_and_the_server(lab, site_folder):
    """It comes last, since it ends with a kernel that has no WebGPU."""
    (page, site, _), cells = lab, code_of("fine-tuning")
    onnx.save(tiny_encoder(), site_folder / "tiny.onnx")
    site.faults = {"GET /models/minilm/model.onnx": "/tiny.onnx"}
    outputs = run_cells(page, cells)
    first, last = losses_in(outputs)
    assert last < first
    assert "<polyline" in outputs
    printed, _ = run_cell(page, "print((await embed(['hello']))[0].tolist())")
    (training,) = (x.replace("epochs=6", "epochs=1") for x in cells if "fit_async" in x)
    assert "Going on from step 6 of examples.checkpoint" in run_cells(page, [training])

    site.go_offline()
    page.evaluate("jupyterapp.shell.currentWidget.context.revert()")  # or it would ask to save
    open_notebook(page, site.url, "first-model")
    kept, _ = run_cell(page, "import os, pyweb; print(os.listdir())")
    assert all(name in kept for name in ("examples.checkpoint", "labels.npz", "cat.png"))
    assert page.evaluate("scans") < 5  # each reads all stored files, and so the whole model
    page.get_by_role("listitem").filter(has_text="tuned.onnx").click(button="right")
    with page.expect_download() as download:
        page.get_by_role("menuitem", name="Download", exact=True).click()
    ids = np.array([[101, 7592, 102]], np.int64)
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    tuned, original = (
        ort(path, feeds)[0][0].sum(0).astype(float)
        for path in (download.value.path(), site_folder / "tiny.onnx")
    )
    assert_close([np.array(json.loads(printed))], [tuned / np.linalg.norm(tuned)], 1e-4)
    assert abs(tuned - original).max() > 0.01

    opening = code_of("first-model")[0]
    assert "input_ids" in run_cells(page, [opening.replace('"webgpu"', '"cpu"')])
    run_cell(page, "js.eval('delete WorkerNavigator.prototype.gpu')")
    assert run_cell(page, opening)[1][-1].startswith("DeviceError: no WebGPU")
