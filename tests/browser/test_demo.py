"""The demo's search, inspector and camera, and the site without its server."""

import io
import shutil
import zipfile
from contextlib import closing

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect
from pyweb.host.serve import serving

import pyweb
from tests.browser.apps import offline_page
from tests.browser.notebooks import open_notebook, run_all
from tests.graphs import assert_close, model_of, noise, reference

pytestmark = pytest.mark.xdist_group("site")
expect.set_options(timeout=240_000)
HOSTILE = "<img src=x onerror=document.title='owned'>"
CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@pytest.fixture(scope="module")
def page(browser, demo):
    with offline_page(browser, viewport={"width": 375, "height": 700}) as opened:
        opened.goto(demo)
        yield opened


def inspect(page, model, folder, **saving):
    onnx.save(model, folder / "model.onnx", **saving)
    page.set_input_files("#files", [path for path in folder.rglob("*") if path.is_file()])


def test_the_search_runs_without_python(page):
    best = page.locator("#ranking li").first
    expect(best).to_contain_text("oven")
    expect(page.locator("#status")).to_contain_text("Running all-MiniLM-L6-v2 on")
    page.fill("#query", "pets")
    expect(best).to_contain_text("cat")
    assert page.workers == []


def test_the_inspector_explains_times_and_exports(page, tmp_path):
    body = f'p = MatMul(x, w) ["{HOSTILE}"] y = Relu(p)'
    model = model_of(body, {"x": noise(2, 64)}, {"w": noise(64, 64)}, axes={"x": [HOSTILE, 64]})
    feeds, said = {"x": noise(5, 64)}, page.locator("#inspected")
    wanted = reference(model, feeds)
    (tmp_path / "weights").mkdir()
    inspect(page, model, tmp_path, save_as_external_data=True, location="weights/w.bin")
    expect(said).to_contain_text("2 nodes became 1 dispatch of 1 shader.")
    expect(page.locator("#opened")).to_have_text("model.onnx")
    expect(page.locator("#chart li")).to_contain_text(["MatMul Relu1× in"])
    expect(page.locator("#kernels")).to_contain_text("@compute")
    expect(page.locator("#values")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    with page.expect_download() as download:
        page.click("#export")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path / "export")
    assert_close(pyweb.InferenceSession(tmp_path / "export/model.json").run(None, feeds), wanted)
    page.get_by_label(HOSTILE).fill(str(3 * 1024 * 1024))
    page.get_by_role("button", name="Compile and time").click()
    expect(said).to_contain_text("would take 805 MB")
    expect(page.locator("#report")).to_be_hidden()


def test_the_inspector_makes_up_every_kind_of_input(page, tmp_path):
    body = """f = Cast <to = 1> (half) j = ConcatFromSequence <axis = 0> (list)
        a = Gather(j, place) b = Mul(a, any) y = Add(b, f)"""
    feeds = {"half": np.ones(1, ml_dtypes.bfloat16), "place": np.array(0), "any": noise(1)}
    model = model_of(body, feeds, axes={"any": None})
    model.graph.input.append(onnx.helper.make_tensor_sequence_value_info("list", 1, [3]))
    said = page.locator("#inspected")
    inspect(page, model, tmp_path)
    expect(said).to_contain_text("5 nodes became")
    page.get_by_label("shape of any").fill("2, 3, 4")
    page.get_by_label("value of place").fill("6")
    page.get_by_role("button", name="Compile and time").click()
    expect(said).to_contain_text("outside [-6, 5]")
    inspect(page, model_of("y = Relu(x)", {"x": noise(1)}), tmp_path)  # the same name again
    expect(said).to_contain_text("1 node became")


def test_the_inspector_names_a_dropped_file_that_is_no_model(page):
    dropped = page.evaluate_handle(
        """() => {
            const transfer = new DataTransfer();
            transfer.items.add(new File(["<html>"], "page.onnx"));
            return transfer;
        }"""
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#inspected")).to_contain_text("page.onnx is not valid ONNX")


@pytest.mark.parametrize("name", ["index", "chat", "camera"])
def test_without_webgpu_a_page_says_so_and_disables_its_controls(demo_page, demo, name):
    demo_page.add_init_script("delete Navigator.prototype.gpu")
    demo_page.goto(f"{demo}{name}.html")
    expect(demo_page.locator("#status")).to_contain_text("no WebGPU")
    expect(demo_page.locator("main :is(input, button, textarea):enabled")).to_have_count(0)


@pytest.mark.parametrize("adapter", ["software", pytest.param("posing", marks=pytest.mark.models)])
def test_the_camera_page_names_a_photo_and_follows_a_camera(playwright, demo, tmp_path, adapter):
    """With these flags SwiftShader can draw to a canvas, and so pose as hardware."""
    drawing = ["--enable-features=Vulkan", "--use-vulkan=swiftshader", "--use-angle=swiftshader"]
    flags = ["--enable-unsafe-webgpu", *CAMERA, *drawing * (adapter == "posing")]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    with closing(browser), offline_page(browser) as page:
        if adapter == "posing":
            posing = "'adapterInfo', { value: { description: 'a GPU' } }"
            page.add_init_script(f"Object.defineProperty(GPUDevice.prototype, {posing})")
        page.goto(f"{demo}camera.html")
        expect(page.locator("#status")).to_contain_text("Running ResNet-18 on")
        expect(page.locator("#best")).to_have_text("Egyptian cat")
        shown = Image.open(io.BytesIO(page.locator("#view").screenshot())).resize((7, 7))
        assert shown.getpixel((4, 4))[0] > 120 > 60 > shown.getpixel((0, 0))[0]  # nose, and corner
        page.click("#camera")
        expect(page.locator("#pace")).to_contain_text("frames a second. The model takes")
        expect(page.locator("#best")).not_to_contain_text("cat")
        (tmp_path / "notes.png").write_text("no picture")
        page.set_input_files("#files", tmp_path / "notes.png")
        expect(page.locator("#problem")).to_contain_text("notes.png is no picture")
        expect(page.locator("#camera")).to_have_text("Start the camera")


def test_what_was_used_opens_again_with_the_server_stopped(browser, site_folder):
    with closing(browser.new_page()) as page:
        with serving(site_folder) as site:
            page.goto(site)
            expect(page.locator("#ranking li").first).to_contain_text("oven")
        page.reload()
        expect(page.locator("#ranking li").first).to_contain_text("oven")


@pytest.mark.models
def test_a_saved_site_opens_pages_that_were_never_visited(playwright, site_folder, tmp_path):
    options = {"executable_path": shutil.which("chromium"), "args": ["--enable-unsafe-webgpu"]}
    with closing(playwright.chromium.launch_persistent_context(tmp_path, **options)) as context:
        page = context.new_page()
        page.set_default_timeout(240_000)
        with serving(site_folder) as site:
            page.goto(site)
            page.click("#save")
            expect(page.locator("#saved")).to_contain_text("now works offline")
        page.goto(f"{site}camera.html")
        expect(page.locator("#best")).to_have_text("Egyptian cat")
        page.goto(f"{site}chat.html")
        expect(page.locator("#status")).to_contain_text("Running tiny-chat")
        open_notebook(page, site, "photo")
        assert "Egyptian cat" in run_all(page)
