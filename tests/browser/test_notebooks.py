"""The site's JupyterLite."""

import base64
import hashlib
import json
import re
import shutil
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from pyweb.host.bench.models import tokens
from pyweb.host.browsers import blank_page, python_page
from pyweb.host.serve import serving
from wheel.wheelfile import WheelFile

from pyweb.api.cases import decode, encode
from tests.browser.apps import offline_page
from tests.browser.notebooks import open_notebook, run_all, run_cell
from tests.browser.stand_in import page_on_a_stand_in
from tests.graphs import assert_close, model_of, noise, ort, session_of

pytestmark = pytest.mark.xdist_group("site")


@pytest.fixture(scope="module")
def page(browser, demo):
    with offline_page(browser) as opened:
        open_notebook(opened, demo, "first-model")
        yield opened


def test_the_first_notebook_runs(page):
    assert "let the dough rise" in run_all(page)
    expect(page.locator(".jp-OutputArea table")).to_contain_text("last_hidden_state")


def test_an_uploaded_model_opens_with_progress_and_an_error_is_short(page, tmp_path):
    weights = {"w": np.full((1200, 1000), 0.5, np.float32)}
    model = model_of("y = MatMul(x, w)", {"x": noise(1, 1200)}, weights)
    onnx.save(model, tmp_path / "mine.onnx", save_as_external_data=True, location="mine.bin")
    upload = """([path, content]) => jupyterapp.serviceManager.contents
        .save(path, { type: "file", format: "base64", content }).then(() => {})"""
    for path in tmp_path.iterdir():
        page.evaluate(upload, [path.name, base64.b64encode(path.read_bytes()).decode()])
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


def test_the_notebook_on_shapes_runs_with_the_server_stopped(browser, site_folder):
    with closing(browser.new_page()) as page:
        page.set_default_timeout(240_000)
        with serving(site_folder) as site:
            open_notebook(page, site, "dynamic-shapes")
            assert "1 x 17: 2 plans" in run_all(page)
        open_notebook(page, site, "dynamic-shapes")
        assert "1 x 17: 2 plans" in run_all(page)
        assert "cat.png" in run_cell(page, "import os; print(os.listdir())")[0]


def test_the_photo_notebook_shows_a_picture_and_a_chart(demo_page, demo):
    open_notebook(demo_page, demo, "photo")
    outputs = run_all(demo_page)
    assert "image/png" in outputs
    assert "<svg" in outputs
    assert "Egyptian cat 9" in outputs


def test_the_fine_tuning_notebook_learns_and_its_model_downloads(demo_page, demo, site_folder):
    open_notebook(demo_page, demo, "fine-tuning")
    outputs = run_all(demo_page)
    first, last = map(float, re.findall(r"went from ([\d.]+) to (\d+\.\d+)", outputs)[0])
    assert last < first / 4
    assert "<polyline" in outputs
    assert "repairs: The lid is cracked" in outputs
    printed, _ = run_cell(demo_page, "print((await embed(['hello']))[0].tolist())")
    with demo_page.expect_download() as download:
        demo_page.get_by_role("link", name="Download tuned.onnx").click()
    ids = np.array([[101, 7592, 102]], np.int64)
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    tuned, original = (
        ort(path, feeds)[0][0].sum(0).astype(float)
        for path in (download.value.path(), site_folder / "models/minilm/model.onnx")
    )
    assert_close([np.array(json.loads(printed))], [tuned / np.linalg.norm(tuned)], 1e-4)
    assert abs(tuned - original).max() > 0.01


def _stand_in(folder, name, module):
    path = folder / f"{name}-1.0-py3-none-any.whl"
    with WheelFile(path, "w") as wheel:
        wheel.writestr(f"{module}/__init__.py", f"Image = 'from {name}'")
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path, hashlib.sha256(path.read_bytes()).hexdigest()


def test_packages_install_and_without_webgpu_no_model_is_downloaded(
    playwright, site_folder, tmp_path
):
    """A local server stands in for Pyodide's CDN and for PyPI. Only their hashes differ."""
    root = shutil.copytree(site_folder / "notebooks", tmp_path / "site/notebooks")
    pillow, pillow_hash = _stand_in(tmp_path, "pillow", "PIL")
    other, other_hash = _stand_in(tmp_path, "elsewhere", "elsewhere")
    lock = json.loads((root / "static/pyodide/pyodide-lock.json").read_text())
    assert lock["packages"]["matplotlib"]["file_name"].startswith("https://")
    lock["packages"]["pillow"]["sha256"] = pillow_hash
    (root / "static/pyodide/pyodide-lock.json").write_text(json.dumps(lock))
    listed = {"filename": other.name, "url": f"https://files.invalid/{other.name}"}
    index = {"name": "elsewhere", "files": [listed | {"hashes": {"sha256": other_hash}}]}
    wheels = {lock["packages"]["pillow"]["file_name"]: pillow, listed["url"]: other}
    files = {urlsplit(url).path: ("application/zip", x.read_bytes()) for url, x in wheels.items()}
    files["/simple/elsewhere/"] = "application/vnd.pypi.simple.v1+json", json.dumps(index).encode()
    with serving(root.parent) as site, page_on_a_stand_in(playwright, files) as page:
        page.set_default_timeout(240_000)
        open_notebook(page, site, "first-model")
        assert run_cell(page, "from PIL import Image; print(Image)") == ("from pillow\n", [])
        assert run_cell(page, "%pip install elsewhere")[1] == []
        assert run_cell(page, "import elsewhere; print(elsewhere.Image)")[0] == "from elsewhere\n"
        run_cell(page, "import js; js.eval('delete WorkerNavigator.prototype.gpu')")
        first_cell = json.loads((root / "files/first-model.ipynb").read_text())["cells"][1]
        _, traceback = run_cell(page, "".join(first_cell["source"]))
        assert traceback[-1].startswith("DeviceError: no WebGPU")  # not the absent model's 404


def test_minilm_agrees_with_the_desktop(browser, site_folder, demo):
    feeds = tokens(2, 9)
    sent = {name: encode(x) for name, x in feeds.items()}
    blank_page(site_folder)
    code = f"""if True:
        import json, pyweb
        from pyweb.api.cases import decode, encode
        url = "{demo}models/minilm/model.onnx"
        session = await pyweb.InferenceSession.create(url, device="webgpu")
        feeds = {{name: decode(x) for name, x in {sent}.items()}}
        outputs = await session.run_async(None, feeds)
    """
    with closing(python_page(browser, demo)) as page:
        got = page.evaluate(
            "code => pyodide.runPythonAsync(code)", f"{code}\njson.dumps(encode(outputs))"
        )
    desktop = session_of(site_folder / "models/minilm/model.onnx").run(None, feeds)
    assert_close(decode(json.loads(got)), desktop, 1e-4)
