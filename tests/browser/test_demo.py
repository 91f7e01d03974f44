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
from tests.browser.apps import PHONE, offline_page
from tests.browser.notebooks import open_notebook, run_all
from tests.browser.unreliable import hosting
from tests.graphs import assert_close, model_of, noise, reference

pytestmark = pytest.mark.xdist_group("site")
expect.set_options(timeout=240_000)
HOSTILE = "<img src=x onerror=document.title='owned'>"
CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
NOTE_STREAMS = """
    const { mediaDevices } = navigator, open = mediaDevices.getUserMedia.bind(mediaDevices);
    window.streams = [];
    mediaDevices.getUserMedia = async (x) => streams[streams.push(await open(x)) - 1];
"""


@pytest.fixture(scope="module")
def site_host(site_folder):
    with hosting(site_folder) as host:
        yield host


@pytest.fixture(scope="module")
def page(browser, site_host):
    with offline_page(browser, viewport=PHONE) as opened:
        opened.goto(site_host.url)
        yield opened


def inspect(page, model, folder, **saving):
    onnx.save(model, folder / "model.onnx", **saving)
    page.set_input_files("#files", [path for path in folder.rglob("*") if path.is_file()])


def test_a_phones_first_screen_shows_how_to_ship_a_model(page):
    expect(page.locator("#own")).to_be_in_viewport(ratio=1)
    expect(page.locator("#own")).to_contain_text("pyweb export")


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
    with page.expect_download() as download:
        page.click("#export")  # whose plans are the same for both kinds of adapter
    names = zipfile.ZipFile(download.value.path()).namelist()
    assert len(names) == len(set(names))
    assert sum(name.startswith("plans") for name in names) == 1


def test_the_inspector_offers_a_folders_models_and_keeps_a_decoders_form_short(page, tmp_path):
    pasts = [f"past_key_values.{layer}.key" for layer in range(30)]
    body = " ".join(f'"present.{i}" = Concat <axis = 1> ("{x}", x)' for i, x in enumerate(pasts))
    feeds = dict.fromkeys(["x", *pasts], noise(1, 2))
    axes = {name: [1, "past_sequence_length"] for name in pasts}
    outputs = [f"present.{layer}" for layer in range(30)]
    onnx.save(model_of(body, feeds, None, outputs, axes), tmp_path / "decoder.onnx")
    (tmp_path / "a.onnx").write_text("no model")
    page.set_input_files("#folder", tmp_path)
    page.select_option("#choice", f"{tmp_path.name}/decoder.onnx")
    said, past = page.locator("#inspected"), page.get_by_label("past_sequence_length")
    expect(said).to_contain_text("30 nodes became")
    expect(past).to_have_value("0")
    assert page.locator("#sizes").bounding_box()["height"] < PHONE["height"]
    past.fill(str(10**9))
    past.press("Enter")
    expect(said).to_contain_text("Choose smaller sizes")
    expect(said).to_be_in_viewport()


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


def view_of(page):
    return Image.open(io.BytesIO(page.locator("#view").screenshot())).convert("RGB")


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
        page.add_init_script(NOTE_STREAMS)
        page.goto(f"{demo}camera.html")
        expect(page.locator("#status")).to_contain_text("Running ResNet-18 on")
        expect(page.locator("#best")).to_have_text("Egyptian cat")
        shown = view_of(page).resize((7, 7))
        assert shown.getpixel((4, 4))[0] > 120 > 60 > shown.getpixel((0, 0))[0]  # nose, and corner
        page.dblclick("#camera")
        expect(page.locator("#pace")).to_contain_text("frames a second. The model takes")
        expect(page.locator("#best")).not_to_contain_text("cat")
        page.click("#camera")
        (tmp_path / "notes.png").write_text("no picture")
        page.set_input_files("#files", tmp_path / "notes.png")
        expect(page.locator("#problem")).to_contain_text("notes.png is no picture")
        expect(page.locator("#camera")).to_have_text("Start the camera")
        assert page.evaluate("streams.map(stream => stream.active)") == [False]
        wide = Image.new("RGBA", (400, 100))  # transparent, but for its left end
        wide.paste("red", (0, 0, 100, 100))
        wide.save(tmp_path / "wide.png")
        page.uncheck("#lit")
        page.set_input_files("#files", tmp_path / "wide.png")
        expect(page.locator("#crop")).to_contain_text("middle square of this 400 × 100 photo")
        assert view_of(page).resize((7, 7), Image.NEAREST).getpixel((0, 3)) == (255, 255, 255)
        page.check("#whole")
        expect(page.locator("#crop")).to_be_empty()
        assert view_of(page).resize((7, 7), Image.NEAREST).getpixel((0, 3)) == (255, 0, 0)


def test_what_was_used_opens_again_with_the_server_stopped(page, site_host, monkeypatch):
    expect(page.locator("#ranking li")).to_have_count(5)
    monkeypatch.setattr(site_host, "faults", {"*": "reset"})
    page.reload()
    expect(page.locator("#ranking li").first).to_contain_text("oven")


def test_a_failing_server_is_explained_and_the_saved_page_stays(demo_page, site_folder, host):
    page, host.folder = demo_page, site_folder
    host.faults = {"GET */tokenizer.json": 404, "GET /runtime/python_stdlib.zip": "cut"}
    page.goto(host.url, wait_until="networkidle")  # the model's download outlasts the error
    expect(page.locator("#status")).to_contain_text("tokenizer.json cannot be downloaded: HTTP 404")
    page.click("#save")
    expect(page.locator("#save")).to_be_enabled()
    expect(page.locator("#saved")).to_contain_text("python_stdlib.zip cannot be downloaded")
    host.go_offline()
    page.click("#sample")
    expect(page.locator("#inspected")).to_contain_text("You are offline")
    for status in (404, 502, "reset"):
        host.faults = {"*": status}
        assert page.goto(f"{host.url}index.html").status == (404 if status == 404 else 200)
    expect(page.locator("#own")).to_be_visible()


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
