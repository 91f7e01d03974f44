"""Compares pyweb's npm package, and an export, with onnxruntime-web, in one browser."""

import functools
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import onnx

import pyweb
from pyweb.api.cases import decode, encode
from pyweb.api.exporting import Exporter

from ..browsers import blank_page, driver, launch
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
_PAGE = '<!doctype html><title>pyweb</title><script type="module" src="page.js"></script>'
_FIRST_RUN = "async () => (await import('./page.js')).firstRun"
_WARM_RUN = "async () => (await import('./page.js')).warmRun()"
_RELEASE = "async () => (await import('./page.js')).release()"
_MODEL_FILE = re.compile(r"/(model\.onnx|feeds\.json|weights-)")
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
        (root / "page.html").write_text(_PAGE, "utf-8")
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
        encoded = {input_name: encode(x) for input_name, x in feeds.items()}
        (self.root / "feeds.json").write_text(json.dumps(encoded), "utf-8")
        outcome = Outcome(name)
        runners = ["pyweb", "export", "peer"]
        try:
            self._export(model, feeds)
        except pyweb.Error as error:
            outcome.record_failure("export", error)
            runners.remove("export")
        downloads = outcome.figures["runtime downloaded, MB"] = {}
        first_results = outcome.figures["to the first result, s"] = {}
        second_visits = outcome.figures["on a second visit, s"] = {}
        runs: dict[str, Run] = {}
        with ExitStack() as pages:
            for runner in runners:
                page = pages.enter_context(closing(self.browser.new_page()))
                self.sent.clear()
                try:
                    first = self._visit(page, runner)
                    sizes = [size for path, size in self.sent if not _MODEL_FILE.search(path)]
                    page.evaluate(_RELEASE)
                    second = self._visit(page, runner)
                except Error as error:
                    outcome.record_failure(runner, error)
                    continue
                if all(
                    outcome.check(runner, decode(x["outputs"]), expected) for x in (first, second)
                ):
                    runs[runner] = functools.partial(page.evaluate, _WARM_RUN)
                    first_results[runner], second_visits[runner] = (
                        first["seconds"],
                        second["seconds"],
                    )
                    downloads[runner] = sum(sizes) / 1e6
            outcome.timings = time_in_turn(runs, self.repeats)
        return outcome

    def _visit(self, page: Any, runner: str) -> Any:
        page.goto(f"{self.site}page.html?{runner}")
        return page.evaluate(_FIRST_RUN)

    def _export(self, model: bytes | str, feeds: dict[str, Any]) -> None:
        folder = self.root / "export"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        Exporter.open(model, pyweb.SessionOptions()).write(
            lambda name, data: (folder / name).write_bytes(data), samples=lambda: [feeds]
        )
