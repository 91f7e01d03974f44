"""The Python API in Pyodide."""

import json
import shutil
import textwrap
from contextlib import closing

import numpy as np
import onnx
import pytest
from playwright.sync_api import Error
from pyweb.host.browsers import python_page
from pyweb.host.site.pins import wheels

from tests.browser.unreliable import CORS
from tests.executor.test_holding_up import ENDLESS
from tests.export.exporting import export
from tests.graphs import assert_close, model_of, noise, reference

pytestmark = pytest.mark.xdist_group("pyodide")

X = np.ones((1, 8), np.float32)
CACHED = "async () => (await (await caches.open('pyweb-models-v1')).keys()).map(x => x.url)"

LIBRARY = """
    pyweb.install("webgpu")
    await micropip.install("onnxruntime>=1.20")  # as a library's requirement would
    import onnxruntime

    def library(model):
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        assert session.get_providers()[0] == "WebGpuExecutionProvider"
        return session.run(None, {"t0": [[1] * 8]})
"""


def chain(layers, width=8, seed=0):
    weights = {f"w{i}": noise(width, width, seed=seed + i) / width**0.5 for i in range(layers)}
    body = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(layers))
    feeds = {"t0": np.ones((1, width), np.float32)}
    return model_of(body, feeds, weights, [f"t{layers}"], {"t0": ["n", width]})


def python(page, code):
    """The value of the last expression."""
    return page.evaluate("code => pyodide.runPythonAsync(code)", textwrap.dedent(code))


def output_of(page, call):
    return np.float32(json.loads(python(page, f"str(({call})[0].tolist())")))


@pytest.fixture(scope="module")
def shared_page(browser, runtime_site):
    """Pyodide takes seconds to start."""
    with closing(python_page(browser, runtime_site)) as opened:
        yield opened


@pytest.fixture
def page(request, browser, runtime_site, tmp_path, server):
    """The shared page, or a new one if the test gives options for `python_page`."""
    if hasattr(request, "param"):
        opened = python_page(browser, runtime_site, **request.param)
        request.addfinalizer(opened.close)
    else:
        opened = request.getfixturevalue("shared_page")
        opened.evaluate("caches.delete('pyweb-models-v1')")
    onnx.save(chain(2), tmp_path / "model.onnx")
    python(opened, f"import gc, js, numpy as np, pyweb; files = '{server}'")
    python(opened, "create = pyweb.InferenceSession.create; x = {'t0': np.ones((1, 8), 'f4')}")
    return opened


def in_a_new_page(**options):
    """Marks a test that needs these options, or a heap that no other test has grown."""
    return pytest.mark.parametrize("page", [options], indirect=True, ids=["new page"])


def test_micropip_installs_the_built_wheel(browser, runtime_site, wheel, tmp_path, server):
    (micropip,) = (path for path in wheels("notebooks") if path.name.startswith("micropip"))
    for path in (wheel, micropip):
        shutil.copy(path, tmp_path)
    onnx.save(chain(2), tmp_path / "model.onnx")
    with closing(browser.new_page()) as page:
        page.goto(f"{runtime_site}blank.html")
        page.evaluate(
            """async micropip => {
                globalThis.pyodide = await (await import("./runtime/pyodide.mjs")).loadPyodide();
                await pyodide.loadPackage(micropip);
            }""",
            f"{server}/{micropip.name}",
        )
        python(page, f"import micropip; await micropip.install('{server}/{wheel.name}')")
        assert python(page, "import pyweb.host; 'the whole wheel'")
        python(page, f"session = pyweb.InferenceSession('{server}/model.onnx', device='webgpu')")
        got = output_of(page, "session.run(None, {'t0': [[1] * 8]})")
        with pytest.raises(Error, match="run_async"):  # a plain call cannot switch stacks
            page.evaluate("pyodide.runPython('session.run(None, dict(t0=[[1] * 8]))')")
        python(page, LIBRARY)
        installed = output_of(page, f"library('{server}/model.onnx')")
    assert_close([got, installed], reference(chain(2), {"t0": X}) * 2)


@pytest.mark.parametrize(
    ("call", "instead"),
    [
        ("pyweb.InferenceSession(files + '/absent.onnx')", "InferenceSession.create"),
        ("session.run(None, x)", "InferenceSession.run_async"),
        ("session.warmup({'t0': [1, 8]})", "InferenceSession.warmup_async"),
        ("session.check(x)", "InferenceSession.check_async"),
        ("pyweb.Device()", "Device.create"),
        ("Trainer(files + '/absent.onnx', train='*')", "Trainer.create"),
        ("trainer.step(x, np.ones((1, 8), 'f4'))", "Trainer.step_async"),
        ("trainer.fit([(x, np.ones((1, 8), 'f4'))])", "Trainer.fit_async"),
        ("trainer.save('unsaved')", "Trainer.save_async"),
    ],
)
def test_where_python_cannot_block_it_names_the_call_to_await_and_does_nothing(page, call, instead):
    opening = """
        from pyweb.training import Trainer
        session = await create(files + "/model.onnx", device="webgpu")
        trainer = await Trainer.create(files + "/model.onnx", train="*", loss="squared_error")
        planned = lambda: str([session.stats.plans_built, trainer.stats.plans_built, trainer.steps])
        planned()
    """
    before = python(page, opening)
    with pytest.raises(Error, match=rf"pyweb\.errors\.Error: .* Use await {instead}\("):
        python(page, call)
    assert python(page, "planned()") == before


def test_a_file_in_pyodides_own_file_system(page):
    python(page, "from pyodide.http import pyfetch")
    python(page, "data = await (await pyfetch(files + '/model.onnx')).bytes()")
    python(page, "with open('model.onnx', 'wb') as file: file.write(data)")
    on_numpy = output_of(page, "pyweb.InferenceSession('model.onnx', device='cpu').run(None, x)")
    assert_close([on_numpy], reference(chain(2), {"t0": X}))  # which never has to block
    for source in ("'model.onnx'", "data, device='cpu'"):
        got = output_of(page, f"await (await create({source})).run_async(None, x)")
        assert_close([got], reference(chain(2), {"t0": X}))


def test_an_apps_own_device_and_its_loss(page):
    page.evaluate(
        "async () => { window.own = await (await navigator.gpu.requestAdapter()).requestDevice() }"
    )
    python(page, "session = await create(files + '/model.onnx', device=pyweb.Device.wrap(js.own))")
    got = output_of(page, "await session.run_async(None, x)")
    assert_close([got], reference(chain(2), {"t0": X}))
    page.evaluate("async () => { own.destroy(); await own.lost }")
    with pytest.raises(Error, match="DeviceLostError"):
        python(page, "await session.run_async(None, x)")


def test_after_a_loss_the_next_run_opens_the_device_again(page):
    python(page, "session = await create(files + '/model.onnx', device='webgpu')")
    python(page, "await session.run_async(None, x); own = session.device._gpu._gpu.device")
    python(page, "own.destroy(); await own.lost")
    with pytest.raises(Error, match="DeviceLostError"):
        python(page, "await session.run_async(None, x)")
    got = output_of(page, "await session.run_async(None, x)")
    assert_close([got], reference(chain(2), {"t0": X}))


def test_overlapping_runs_checking_and_a_tuning_file(page, tmp_path):
    python(
        page,
        """
        import asyncio
        options = pyweb.SessionOptions()
        options.add_session_config_entry("pyweb.tuning_file", "tuning.json")
        options.add_session_config_entry("pyweb.tuning_seconds", "60")
        await (await create(files + "/model.onnx", options)).run_async(None, x)
        """,
    )
    stored = json.loads(python(page, "open('tuning.json').read()"))
    (entries,) = stored["adapters"].values()
    entries |= dict.fromkeys(entries, "tiled 8 8 2")
    (tmp_path / "tuning.json").write_text(json.dumps(stored))
    code = """
        from pyweb.api.inspection import Inspector
        options = pyweb.SessionOptions()
        options.add_session_config_entry("pyweb.tuning_file", files + "/tuning.json")
        session = await create(files + "/model.onnx", options)
        (await Inspector(session).explain_async(x)).kernels[0].name
    """
    assert python(page, code) == "matmul/tiled"
    assert python(page, "await session.check_async(x) is None")
    runs = "(session.run_async(None, {'t0': np.full((n, 8), n, 'f4')}) for n in range(1, 9))"
    got = output_of(page, f"[np.concatenate([y for y, in await asyncio.gather(*{runs})])]")
    rows = np.repeat(np.arange(1, 9), np.arange(1, 9)).astype(np.float32)
    assert_close([got], reference(chain(2), {"t0": rows[:, None] * X}))


def test_custom_operators_and_an_endless_loop(page, tmp_path):
    model = model_of("h = org.example.Halve(t0) y = org.example.Count(h)", {"t0": X})
    model.opset_import.add(domain="org.example", version=1)
    onnx.save(model, tmp_path / "custom.onnx")
    onnx.save(ENDLESS, tmp_path / "endless.onnx")
    define = """
        pyweb.custom_op("org.example", "Halve")(lambda op, x: op.Div(x, 2))
        wgsl = "fn element(i: u32) -> f32 {\\n return x0(i) + CAST(i);\\n}"
        pyweb.custom_kernel("org.example", "Count", wgsl)(lambda x: x)
    """
    run = "await (await create(files + '/custom.onnx')).run_async(None, x)"
    python(page, define.replace("CAST", "f32"))
    assert_close([output_of(page, run)], [X / 2 + np.arange(8, dtype=np.float32)])
    python(page, define.replace("CAST", "typo"))
    with pytest.raises(Error, match="Count does not compile, at line 2"):
        python(page, run)
    python(page, "import asyncio; session = await create(files + '/endless.onnx')")
    run = "session.run_async(None, dict(x=[1, 2], going={}))"
    with pytest.raises(Error, match="TimeoutError"):
        python(page, f"await asyncio.wait_for({run.format(True)}, 2)")
    assert_close([output_of(page, f"await {run.format(False)}")], [np.float32([1, 2])])


def test_a_warm_run_calls_javascript_equally_often_for_any_model(page, tmp_path):
    onnx.save(chain(40), tmp_path / "long.onnx")
    counts = python(
        page,
        """
        import sys
        async def calls(name):
            session = await create(files + name, device="webgpu")
            await session.run_async(None, x)
            seen = []
            sys.setprofile(lambda frame, event, _: seen.append((event, frame.f_code.co_filename)))
            await session.run_async(None, x)
            sys.setprofile(None)
            return sum(event == "call" and "devices/browser" in file for event, file in seen)
        str([await calls("/model.onnx"), await calls("/long.onnx")])
        """,
    )
    short, long = json.loads(counts)
    assert 0 < short == long


@in_a_new_page()
def test_a_thousand_runs_grow_neither_the_heap_nor_gpu_memory(page):
    python(
        page,
        """
        import sys, pyodide_js
        session = await create(files + "/model.onnx", device="webgpu")
        async def after(runs):
            for run in range(runs):
                await session.run_async(None, {"t0": np.ones((1 + run % 3, 8), "f4")})
            gc.collect()
            heap = pyodide_js._module.HEAPU8.length
            return str([heap, session.stats.gpu_bytes, sys.getallocatedblocks()])
        """,
    )
    before, after = (json.loads(python(page, f"await after({runs})")) for runs in (99, 1000))
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 300  # one leaked proxy a run would keep 1,000 objects alive


@pytest.mark.parametrize("external", [True, False])
@in_a_new_page()
def test_weights_stream_past_the_heap(page, tmp_path, external):
    model = chain(40, width=1024)
    expected = reference(model, {"t0": np.ones((1, 1024), np.float32)})
    onnx.save(model, tmp_path / "large.onnx", save_as_external_data=external, location="large.bin")
    heap = "pyodide._module.HEAPU8.length"
    before = page.evaluate(heap)
    python(page, "session = await create(files + '/large.onnx', device='webgpu')")
    got = output_of(page, "await session.run_async(None, {'t0': np.ones((1, 1024), 'f4')})")
    assert_close([got], expected)
    assert page.evaluate(heap) - before < 40 * 4 * 2**20 / 4


def test_a_model_is_downloaded_once_until_it_changes(page, host):
    host.headers["Access-Control-Expose-Headers"] = "ETag"
    load = f"""
        seen = []
        session = await create("{host.url}model.onnx", progress=lambda *now: seen.append(now[1:]))
        str(seen[-1:])
    """
    size = (host.folder / "model.onnx").stat().st_size
    assert python(page, load) == str([(size, size)])
    assert python(page, load) == "[]"
    onnx.save(chain(2, seed=5), host.folder / "model.onnx")
    assert python(page, load) == str([(size, size)])
    host.go_offline()
    with page.expect_console_message(lambda x: "uses the browser's stored copy" in x.text):
        assert python(page, load) == "[]"
    got = output_of(page, "await session.run_async(None, x)")
    assert_close([got], reference(chain(2, seed=5), {"t0": X}))


def test_a_model_that_the_first_release_stored_opens_offline(page, host):
    store = """async url => {
        const response = await fetch(url), { headers } = response;
        const cache = await caches.open("pyweb-models-v1");
        await cache.put(url, new Response(await response.blob(), { headers }));
    }"""
    page.evaluate(store, f"{host.url}model.onnx")
    host.go_offline()
    got = output_of(page, f"await (await create('{host.url}model.onnx')).run_async(None, x)")
    assert_close([got], reference(chain(2), {"t0": X}))


def test_broken_downloads_are_named_and_not_cached(page, tmp_path):
    for name in ("lonely", "paged"):
        onnx.save(
            chain(1, 64),
            tmp_path / f"{name}.onnx",
            save_as_external_data=True,
            location=f"{name}.html",
        )
    (tmp_path / "lonely.html").unlink()
    (tmp_path / "paged.html").write_text("<!doctype html>" + " " * 20000)
    for path, cause in [
        ("/absent.onnx", "HTTP 404"),
        ("/cut/model.onnx", "cut off"),
        ("/paged.html", "HTML"),
        ("/lonely.onnx", "lonely.html cannot be downloaded: HTTP 404"),
        ("/paged.onnx", "paged.html is an HTML page"),
    ]:
        with pytest.raises(Error, match=f"ModelError: .*{cause}"):
            python(page, f"await create(files + '{path}')")
    assert page.evaluate(CACHED) == []


def test_a_hub_name_leads_to_the_hub(page, tmp_path):
    answers = {
        "api/models/owner/repository/revision/main": {"json": {"sha": "c" * 40}},
        f"owner/repository/resolve/{'c' * 40}/onnx/model.onnx": {"path": tmp_path / "model.onnx"},
    }

    def hub(route):
        answer = answers[route.request.url.removeprefix("https://huggingface.co/")]
        route.fulfill(**answer, headers=CORS)

    with page.route("https://huggingface.co/**", hub):
        python(page, "session = await create('hf:owner/repository/onnx/model.onnx')")
    assert_close(
        [output_of(page, "await session.run_async(None, x)")], reference(chain(2), {"t0": X})
    )


def test_a_model_beyond_the_storage_quota_runs_with_a_warning(page, runtime_site, tmp_path):
    onnx.save(chain(2, width=512), tmp_path / "large.onnx")
    origin, devtools = {"origin": runtime_site.rstrip("/")}, page.context.new_cdp_session(page)
    devtools.send("Storage.overrideQuotaForOrigin", origin | {"quotaSize": 2**20})
    with page.expect_console_message(lambda x: "again: it exceeds the storage quota" in x.text):
        python(page, "session = await create(files + '/large.onnx')")
    devtools.send("Storage.overrideQuotaForOrigin", origin)
    assert python(page, "session.get_inputs()[0].name") == "t0"


def test_a_urls_query_reaches_the_external_data(page, tmp_path):
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(chain(2), tmp_path / "split.onnx", **options)
    code = """
        urls = set()
        await create(files + "/split.onnx?v=2", progress=lambda url, *_: urls.add(url))
        " ".join(sorted(url.removeprefix(files) for url in urls))
    """
    assert python(page, code) == "/split.onnx?v=2 /w.bin?v=2"


def test_a_file_is_replaced_in_pyodides_file_system(page):
    code = """
        import os, pathlib, tempfile
        from pyweb._files import exclusively, replacing
        path = pathlib.Path(tempfile.mkdtemp(), "saved")
        path.touch(0o600)
        with exclusively(path.parent), replacing(path) as file:
            file.write(b"new")
        f"{os.listdir(path.parent)} {path.read_text()} {path.stat().st_mode & 0o777:o}"
    """
    assert python(page, code) == "['saved'] new 600"


def test_a_trainer_takes_turns_and_never_saves_over_its_model(page):
    start = """
        import asyncio, os, pathlib
        from pyodide.http import pyfetch
        from pyweb.training import Trainer

        stored = await (await pyfetch(f"{files}/model.onnx")).bytes()
        pathlib.Path("own.onnx").write_bytes(stored)
        settings = {"train": "w1", "loss": "t2", "accumulate": 2, "device": "cpu"}
        trainer, other = [await Trainer.create("own.onnx", **settings) for _ in range(2)]
        steps = [trainer.step_async(x) for _ in range(4)]
        await asyncio.gather(*steps[:3], trainer.save_async("run"), steps[3])
        await other.load_async("run")
        f"{other.steps} {trainer.steps}"
    """
    assert python(page, start) == "3 4"
    for call in ("save_async('own.onnx')", "export_async(os.path.abspath('own.onnx'))"):
        with pytest.raises(Error, match="is the model that is being trained"):
            python(page, f"await trainer.{call}")
    assert python(page, "pathlib.Path('own.onnx').read_bytes() == stored")


def test_an_export_is_found_after_a_redirect_and_then_offline(page, host):
    export(chain(2), host.folder / "v2", {"t0": X}, n=(1, 1))
    opened = f"await (await create('{host.url}latest.json')).run_async(None, x)"
    host.faults = {"GET /latest.json": "/v2/model.json?token=secret"}
    online = output_of(page, opened)
    assert all(asked.endswith("?token=secret") for asked, _ in host.log[1:])
    host.go_offline()
    assert_close([online, output_of(page, opened)], reference(chain(2), {"t0": X}) * 2)
