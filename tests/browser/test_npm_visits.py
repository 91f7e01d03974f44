"""The npm package over time: stored plans, a crashed worker, a dev server."""

from contextlib import closing

import onnx
import pytest

from tests.browser.apps import dev_server, doubling, offline_page

pytestmark = pytest.mark.xdist_group("npm")
RUN = """async ([name, values, outputs]) => {
    const session = await pyweb.InferenceSession.create(name);
    const results = await session.run({ x: new pyweb.Tensor("float32", values) }, outputs);
    await session.release();
    return [...results[outputs[0]].data];
}"""


def test_a_second_visit_starts_python_only_for_something_new(app_page, app, host):
    url = f"{host.url}visited.onnx"
    onnx.save(doubling(), host.folder / "visited.onnx")
    assert app_page.evaluate(RUN, [url, [1, 2], ["y"]]) == [2, 4]
    assert app_page.evaluate(RUN, [url, [3, 4], ["z"]]) == [-3, -4]  # which no stored plan gives
    assert app_page.evaluate(RUN, ["split.onnx", [1], ["y"]]) == [3] * 400
    with closing(app_page.context.new_page()) as page:
        page.goto(app)
        assert page.evaluate(RUN, [url, [3, 4], ["y"]]) == [6, 8]
        assert page.evaluate(RUN, [url, [5, 6], ["z"]]) == [-5, -6]
        assert page.evaluate(RUN, ["split.onnx", [2], ["y"]]) == [4] * 400
        assert page.workers == []


def test_a_session_outlives_its_worker_and_reaches_no_other(app_page):
    page, opening = app_page, "pyweb.InferenceSession.create('model.onnx', { cache: false })"
    page.evaluate(f"async () => {{ window.old = await {opening} }}")
    with page.workers[0].expect_event("close"):
        page.workers[0].evaluate("setTimeout(() => { throw new Error('a crash') })")
    script = """async () => {
        const other = await pyweb.InferenceSession.create("split.onnx", { cache: false });
        const x = new pyweb.Tensor("float32", [5]), { y } = await old.run({ x });
        await old.release();
        return [y.data[0], (await other.run({ x })).y.data[0]];
    }"""
    assert page.evaluate(script) == [10, 7]


def test_vites_dev_server_finds_the_runtime(browser, app_folder):
    with dev_server(app_folder) as site, offline_page(browser) as page:
        logged = []
        page.on("console", lambda message: logged.append(message.text))
        page.goto(site)
        page.wait_for_function("window.pyweb")
        assert page.evaluate("doubled([1])") == [2]
        assert "Traceback" not in "".join(logged)
