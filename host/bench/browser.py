"""Compares pyweb's npm package with onnxruntime-web, in one browser."""

import functools
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import onnx

from pyweb.api.cases import decode, encode

from ..browsers import blank_page, driver, launch, python_page
from ..serve import serving
from ..site.bundle import bundle
from ..site.pins import PINS, unpack_npm
from ..site.runtime import write_runtime
from .measure import Run, time_in_turn
from .outcome import Outcome, oracle_for

_PEER_FILES = [
    "ort.webgpu.min.mjs",
    *(f"ort-wasm-simd-threaded.asyncify.{x}" for x in ("mjs", "wasm")),
]
_FIRST_RUN = """async ([runner, feeds]) =>
    (await import('./page.js')).firstRun(runner, JSON.parse(feeds))"""
_WARM_RUN = "async () => (await import('./page.js')).warmRun()"
_PYTHON_SHARE = (
    "([code, ...rest]) => (pyodide.runPython(code), pyodide.globals.get('milliseconds')(...rest))"
)
_ADAPTER_INFO = """async () => {
    const { info } = await navigator.gpu.requestAdapter();
    return [info.description || `${info.vendor} ${info.architecture}`, info.isFallbackAdapter];
}"""


@contextmanager
def open_browser(name: str, *, repeats: int, precompile: str | None) -> Iterator["Browser"]:
    """Serves both runtimes, and launches a browser to compare them in."""
    sent: list[tuple[str, int]] = []
    with tempfile.TemporaryDirectory() as folder, driver() as playwright:
        root = Path(folder)
        write_runtime(root / "runtime", precompile=precompile)
        bundle("src/index.ts", root / "pyweb.js")
        unpack_npm("onnxruntime-web", [f"dist/{file}" for file in _PEER_FILES], root / "ort")
        (root / "page.js").write_bytes(files(__package__).joinpath("page.js").read_bytes())
        blank_page(root)
        with serving(root, sent=sent) as site:
            browser = launch(playwright, name)
            with closing(_fresh_page(browser, site)) as page:
                adapter, is_software = page.evaluate(_ADAPTER_INFO)
            yield Browser(
                browser,
                root=root,
                site=site,
                sent=sent,
                repeats=repeats,
                adapter=f"{adapter}, in {browser.browser_type.name} {browser.version}",
                is_software=is_software,
            )


def _fresh_page(browser: Any, site: str) -> Any:
    """Opens a blank page that has its own storage and HTTP cache."""
    page = browser.new_page()
    page.goto(f"{site}blank.html")
    return page


@dataclass(frozen=True)
class Browser:
    """A running browser, and the site from which it loads both runtimes."""

    browser: Any
    root: Path  # the folder that is served
    site: str  # its URL
    sent: list[tuple[str, int]]  # the server appends the path and size of each file
    repeats: int
    adapter: str
    is_software: bool

    peer = f"onnxruntime-web {PINS['npm']['onnxruntime-web'][0]}"

    def compare(self, name: str, model: bytes | str, feeds: dict[str, Any]) -> Outcome:
        """Checks and times each runtime on a workload, in a page of its own."""
        from playwright.sync_api import Error

        _, expected = oracle_for(model, feeds)
        data = model if isinstance(model, bytes) else onnx.load(model).SerializeToString()
        (self.root / "model.onnx").write_bytes(data)
        feeds_json = json.dumps({input_name: encode(x) for input_name, x in feeds.items()})
        outcome = Outcome(name)
        downloads = outcome.figures["runtime downloaded, MB"] = {}
        first_results = outcome.figures["to the first result, s"] = {}
        runs: dict[str, Run] = {}
        with ExitStack() as pages:
            for runner in ("pyweb", "peer"):
                page = pages.enter_context(closing(_fresh_page(self.browser, self.site)))
                self.sent.clear()
                try:
                    first = page.evaluate(_FIRST_RUN, [runner, feeds_json])
                except Error as error:
                    outcome.record_failure(runner, error)
                    continue
                if outcome.check(runner, decode(first["outputs"]), expected):
                    runs[runner] = functools.partial(page.evaluate, _WARM_RUN)
                    first_results[runner] = first["seconds"]
                    sizes = [size for path, size in self.sent if path != "/model.onnx"]
                    downloads[runner] = sum(sizes) / 1e6
            outcome.timings = time_in_turn(runs, self.repeats)
        if "pyweb" in runs:
            outcome.figures["Python's share, ms"] = {"pyweb": self._python_share(feeds_json)}
        return outcome

    def _python_share(self, feeds_json: str) -> float:
        """Returns the milliseconds of a warm run that Python itself takes."""
        code = files(__package__).joinpath("share.py").read_text("utf-8")
        arguments = [code, f"{self.site}model.onnx", feeds_json, self.repeats]
        with closing(python_page(self.browser, self.site)) as page:
            return float(page.evaluate(_PYTHON_SHARE, arguments))
