"""The npm package when a model changes on its server, or a download fails."""

import numpy as np
import onnx
import pytest

from tests.browser.unreliable import CORS
from tests.graphs import model_of, noise

pytestmark = pytest.mark.xdist_group("npm")
ADDED = """async ([url, options]) => {
    try {
        const session = await pyweb.InferenceSession.create(url, options);
        const { y } = await session.run({ x: new pyweb.Tensor("float32", [0]) });
        await session.release();
        return session.isOfflineCopy ? `${y.data[0]}, offline` : y.data[0];
    } catch (error) {
        return `${error}`;
    }
}"""
EXPOSED = CORS | {"Access-Control-Expose-Headers": "ETag"}
FROZEN_DATE = {"Last-Modified": "Thu, 01 Jan 1970 00:00:01 GMT"}


def deploy(folder, number):
    """Writes a model that adds a number. Only the content of its external data depends on that."""
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").unlink(missing_ok=True)
    model = model_of("y = Add(x, w)", {"x": noise(1)}, {"w": np.full(400, number, np.float32)})
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="w.bin")


@pytest.fixture
def added(app_page, host):
    """A function that opens the host's model from another origin, and returns its number."""
    deploy(host.folder, 1)
    return lambda path="model.onnx", **options: app_page.evaluate(ADDED, [host.url + path, options])


@pytest.mark.parametrize(
    "settings",
    [
        {"headers": CORS | FROZEN_DATE},
        {"headers": EXPOSED | {"Cache-Control": "max-age=31536000"}},
        {"headers": EXPOSED, "faults": {"HEAD *": 405}},
        {"sends_etag": False},
    ],
    ids=["a hidden ETag", "a long lifetime", "HEAD is refused", "no validator"],
)
def test_new_weights_of_the_same_size_take_effect(added, host, settings):
    vars(host).update(settings)
    assert [added(), added()] == [1, 1]
    if host.sends_etag:
        assert host.log.count(("GET /w.bin", 200)) == 1
    deploy(host.folder, 2)
    assert added() == 2
    host.go_offline()
    assert added() == "2, offline"


@pytest.mark.parametrize(
    ("headers", "options"), [({"Cache-Control": "no-store"}, {}), ({}, {"cache": False})]
)
def test_nothing_is_stored_against_the_wish_of_the_server_or_the_app(added, host, headers, options):
    host.headers = EXPOSED | headers
    assert added(**options) == 1
    deploy(host.folder, 2)
    assert added(**options) == 2
    host.go_offline()
    assert added().endswith("model.onnx cannot be downloaded: its server cannot be reached.")


def test_while_the_server_is_up_a_failure_is_named_and_the_stored_copy_stays(added, host):
    assert added() == 1
    deploy(host.folder, 2)
    for fault, cause in [
        (404, "HTTP 404"),
        (502, "HTTP 502"),
        ("cut", "cut off"),
        ("reset", "but its server is up"),
        ("page", "is an HTML page"),
    ]:
        host.faults = {"* /w.bin": fault}
        error = added()
        assert error.startswith("ModelError") and f"{host.url}w.bin" in error and cause in error
    host.faults, host.headers, host.sends_etag = {}, {}, False
    assert "sends no CORS header" in added()
    host.go_offline()
    assert added() == added(graphOptimizationLevel="disabled") == "1, offline"  # plans, and files


def test_a_query_reaches_the_external_data(added, host):
    assert added("model.onnx?token=a%2Fb") == 1
    assert ("GET /w.bin?token=a%2Fb", 200) in host.log


def test_a_models_files_come_from_one_commit_of_the_hub(app_page, tmp_path):
    commits, repository = ["a" * 40, "b" * 40], "owner/repository"
    for number, commit in enumerate(commits):
        deploy(tmp_path / commit, number)
    branch = commits.copy()

    def hub(route):
        """The branch moves on as soon as the first file has been asked for."""
        path = route.request.url.removeprefix("https://huggingface.co/")
        if path == f"api/models/{repository}/revision/main":
            return route.fulfill(json={"sha": branch[0]}, headers=CORS)
        file = path.removeprefix(f"{repository}/resolve/").replace("main", branch[0])
        branch[0] = commits[1]
        route.fulfill(path=tmp_path / file, headers=CORS)

    with app_page.context.route("https://huggingface.co/**", hub):
        numbers = [app_page.evaluate(ADDED, [f"hf:{repository}/model.onnx", {}]) for _ in commits]
    assert numbers == [0, 1]


def test_a_broken_runtime_file_is_named_and_a_retry_works(new_app_page, app_folder, host):
    """The page has no WebGPU, so that this start of Python also shows the fallback to NumPy."""
    new_app_page.evaluate("delete Navigator.prototype.gpu")
    host.folder = app_folder / "node_modules/pyweb/runtime"
    host.headers["Cache-Control"] = "max-age=31536000"
    new_app_page.evaluate("url => pyweb.env.runtime = url", host.url)
    faults = [(path.name, "cut") for path in host.folder.iterdir() if "site" not in path.name]
    faults += [
        (name, x) for name in ("pyodide.asm.wasm", "python_stdlib.zip") for x in (404, "short")
    ]
    faults += [("pyodide.mjs", "page"), ("pyodide-lock.json", "page"), ("pyodide.asm.wasm", "page")]
    for name, fault in faults:
        host.faults = {f"GET /{name}": fault}
        error = new_app_page.evaluate("caught(() => doubled([1]))")
        assert error.startswith(f"PywebError: Python cannot start: {name} ({host.url}"), fault
    host.faults = {"HEAD *": 404}
    with new_app_page.expect_console_message(lambda x: "runs this model on NumPy" in x.text):
        assert new_app_page.evaluate("doubled([1])") == [2]
