"""The npm package over time: stored plans, a changed model, a crashed worker, a dev server."""

import os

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


def test_a_second_visit_starts_python_only_for_something_new(new_app_page, app_folder):
    page, path = new_app_page, app_folder / "dist/visited.onnx"
    onnx.save(doubling(), path)

    def visit(name, values, outputs):
        page.reload()
        return page.evaluate(RUN, [name, values, outputs]), len(page.workers)

    assert visit("visited.onnx", [1, 2], ["y"]) == ([2, 4], 1)
    assert page.evaluate(RUN, ["split.onnx", [1], ["y"]]) == [3] * 400
    assert visit("visited.onnx", [3, 4], ["y"]) == ([6, 8], 0)
    assert visit("split.onnx", [2], ["y"]) == ([4] * 400, 0)
    assert visit("visited.onnx", [3, 4], ["z"]) == ([-3, -4], 1)
    assert visit("visited.onnx", [3, 4], ["y"]) == ([6, 8], 0)
    onnx.save(doubling("y = Mul(x, x) z = Neg(x)"), path)
    os.utime(path, (0, 0))
    assert visit("visited.onnx", [3, 4], ["y"]) == ([9, 16], 1)


def test_a_session_outlives_its_worker_and_reaches_no_other(new_app_page):
    page = new_app_page
    page.evaluate("async () => { window.old = await pyweb.InferenceSession.create('model.onnx') }")
    with page.workers[0].expect_event("close"):
        page.workers[0].evaluate("setTimeout(() => { throw new Error('a crash') })")
    script = """async () => {
        const other = await pyweb.InferenceSession.create("split.onnx");
        const x = new pyweb.Tensor("float32", [5]), { y } = await old.run({ x });
        await old.release();
        return [y.data[0], (await other.run({ x })).y.data[0]];
    }"""
    assert page.evaluate(script) == [10, 7]


def test_vites_dev_server_finds_the_runtime_and_hub_names_lead_to_the_hub(browser, app_folder):
    hub = "https://huggingface.co/owner/repository/resolve/main/onnx/"
    with dev_server(app_folder) as site, offline_page(browser, (site, hub)) as page:

        def from_the_app(route):
            path = app_folder / "public" / route.request.url.removeprefix(hub)
            route.fulfill(path=path, headers={"Access-Control-Allow-Origin": "*"})

        page.context.route(f"{hub}*", from_the_app)
        page.goto(site)
        page.wait_for_function("window.pyweb")
        assert page.evaluate(RUN, ["hf:owner/repository/onnx/split.onnx", [1], ["y"]]) == [3] * 400
