"""An export when it changes on its server, or a download fails."""

import base64
import json
import shutil
from contextlib import closing

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from pyweb.host.cli import main

from tests.browser.unreliable import hosting
from tests.export.exporting import export
from tests.graphs import model_of, noise

pytestmark = pytest.mark.xdist_group("export")
ADDED = """async ([url, options]) => {
    const { InferenceSession, Tensor } = await import("./1/pyweb.js");
    try {
        if (url) window.session = await InferenceSession.create(url, options);
        const { y } = await session.run({ x: new Tensor("float32", [0]) });
        return session.isOfflineCopy ? `${y.data[0]}, offline` : y.data[0];
    } catch (error) {
        return `${error}`;
    }
}"""


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """A server with the exports 1/ and 2/, each of which adds its number."""
    folder, feeds = tmp_path_factory.mktemp("versions"), {"x": noise(1)}
    for number in (1, 2):
        weights = {"w": np.full(400, number, np.float32)}
        export(model_of("y = Add(x, w)", feeds, weights), folder / str(number), feeds)
    (folder / "index.html").touch()
    with hosting(folder) as host:
        yield host


@pytest.fixture
def page(browser, versions):
    with closing(browser.new_page()) as opened:
        opened.goto(versions.url)
        yield opened


@pytest.fixture
def deploy(versions, host):
    def replace_folder(number, name="model"):
        shutil.rmtree(host.folder / name, ignore_errors=True)
        shutil.copytree(versions.folder / str(number), host.folder / name)

    replace_folder(1)
    return replace_folder


@pytest.fixture
def added(page, host, deploy):
    """A function that opens an export from another origin, and returns its number."""
    return lambda path="model/model.json", **options: page.evaluate(
        ADDED, [host.url + path, options]
    )


def test_a_failed_update_is_an_error_and_the_offline_copy_stays(added, deploy, host):
    assert added() == 1
    deploy(2)
    for pattern, fault, cause in [
        ("*model.json", "cut", "it was cut off"),
        ("*model.json", "reset", "but its server is up"),
        ("GET *model.json", "reset", "but its server is up"),
        ("*model.json", "short", "it is cut short"),
        ("*model.json", 503, "HTTP 503"),
        ("*weights*", "cut", "it was cut off"),
    ]:
        host.faults = {pattern: fault}
        assert cause in added()
    host.faults, host.headers, host.sends_etag = {}, {}, False
    assert "sends no CORS header" in added()
    host.go_offline()
    assert added() == "1, offline"


def test_a_redirect_to_a_server_without_cors_is_named(page, versions, deploy, host):
    host.headers = {}
    versions.faults = {"* /latest.json": f"{host.url}model/model.json"}
    assert "sends no CORS header" in page.evaluate(ADDED, ["latest.json", {}])


def test_a_policy_that_forbids_the_server_is_not_taken_for_being_offline(page, added):
    assert added() == 1
    page.evaluate("""document.head.innerHTML =
        `<meta http-equiv="Content-Security-Policy" content="connect-src 'self'">`""")
    assert "content security policy (connect-src) forbids it" in added()


def test_versions_that_open_at_once_leave_one_whole_copy(page, added, host):
    script = """async (url) => {
        const { InferenceSession } = await import("./1/pyweb.js");
        await Promise.all(["?v=1", "?v=2"].map((query) => InferenceSession.create(url + query)));
    }"""
    page.evaluate(script, f"{host.url}model/model.json")
    host.go_offline()
    assert "1, offline" in [added(f"model/model.json?v={number}") for number in (1, 2)]


def test_an_update_replaces_its_own_earlier_versions_only(page, added, deploy, host):
    deploy(1, "twin")
    assert [added("model/model.json?v=1"), added("twin/model.json")] == [1, 1]
    deploy(2)
    assert added("model/model.json?v=2") == 2
    assert [x.split("/", 3)[-1] for x in page.evaluate("caches.keys()")] == [
        "twin/model.json",
        "model/model.json?v=2",
    ]
    host.go_offline()
    assert [added("model/model.json?v=2"), added("twin/model.json")] == ["2, offline", "1, offline"]


def test_files_are_found_after_a_redirect_and_with_the_query(added, host):
    host.faults = {"GET /latest.json": "/model/model.json?token=secret"}
    assert added("latest.json", cache=False) == 1
    assert all(asked.endswith("?token=secret") for asked, _ in host.log[1:])
    shutil.move(host.folder / "model/model.json", host.folder / "stored.json")
    host.faults = {"GET /model/model.json": "/stored.json"}  # as the hub does
    assert added() == 1


def test_a_manifest_that_a_bundler_has_moved_or_inlined_is_explained(page, added, host):
    manifest = shutil.copy(host.folder / "model/model.json", host.folder / "model-1a2b.json")
    inlined = f"data:application/json;base64,{base64.b64encode(manifest.read_bytes()).decode()}"
    errors = [added(manifest.name), page.evaluate(ADDED, [inlined, {}])]
    errors.append(page.evaluate(ADDED, [json.loads(manifest.read_bytes()), {}]))
    host.faults = {"*.bin": "page"}
    for error in [*errors, added(manifest.name)]:
        assert error.startswith("ModelError") and "A bundler must not move or inline" in error


@pytest.mark.parametrize("fault", [404, "reset"], ids=["a 404", "a hidden error"])
def test_a_page_that_is_open_over_a_redeploy_keeps_its_model(page, added, deploy, host, fault):
    assert added(cache=False) == 1
    deploy(2)
    host.faults = {"*weights*": fault}
    lose_device = """async () => {
        const device = await (await import("./1/pyweb.js")).env.webgpu.device;
        device.destroy();
        await device.lost;
    }"""
    page.evaluate(lose_device)
    assert "has been replaced on its server" in page.evaluate(ADDED, [None, {}])


def test_a_page_whose_export_is_replaced_while_it_loads_says_so(page, added, deploy):
    def redeploy_first(route):
        deploy(2)
        route.continue_()

    page.route("**/plans-*", redeploy_first)
    assert "has been replaced on its server" in added()
    assert added() == 2


def test_the_written_page_explains_a_missing_manifest_and_being_opened_from_disk(
    page, deploy, host
):
    host.faults = {"*model.json": 404}
    page.goto(f"{host.url}model/")
    expect(page.locator("#status.failed")).to_contain_text("model.json cannot be downloaded")
    page.goto((host.folder / "model/index.html").as_uri())
    expect(page.get_by_text("opened from disk")).to_be_visible()


def test_the_written_page_runs_every_kind_of_input(page, host, monkeypatch, capsys):
    monkeypatch.chdir(host.folder)
    graph = """g (float x, seq(float) s, optional(float[n]) o, optional(float[n]) absent,
        bfloat16[2] h) => (float[] y, bool has, bfloat16[2] z) {
        j = ConcatFromSequence <axis = 0> (s) a = Add(j, x) e = OptionalGetElement(o) y = Add(a, e)
        has = OptionalHasElement(absent) z = Neg(h) }"""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "kinds.onnx")
    sample = {"x": noise(2, 1), "s.0": noise(2), "s.1": noise(3), "o": noise(5)}
    np.savez("sample.npz", **sample, h=np.zeros(2, "V2"))
    command = ["export", "kinds.onnx", "-o", "model", "--dim=x.0=2:3", "--dim=x.1=1"]
    assert main(command) == 1 and "no rank for ['x']" in capsys.readouterr().err
    assert main([*command, "-i", "sample.npz", "--no-check"]) == 0
    page.goto(f"{host.url}model/")
    for row in ["yfloat32 [2, 5]3, 3", "hasbool []0", "zuint16 [2]32768, 32768"]:
        expect(page.locator("#values")).to_contain_text(f"output{row}")
