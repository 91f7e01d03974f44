"""One workload on pyweb's npm package and on onnxruntime-web, in one browser."""

import functools
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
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
_FIRST = "async ([runner, feeds]) => (await import('./page.js')).first(runner, JSON.parse(feeds))"
_AGAIN = "async () => (await import('./page.js')).again()"
_SHARE = (
    "([code, ...rest]) => (pyodide.runPython(code), pyodide.globals.get('milliseconds')(...rest))"
)
_ADAPTER = """async () => {
    const { info } = await navigator.gpu.requestAdapter();
    return [info.description || `${info.vendor} ${info.architecture}`, info.isFallbackAdapter];
}"""


@contextmanager
def opened(name: str, repeats: int, python: str | None) -> Iterator["Browser"]:
    sent: list[tuple[str, int]] = []
    with tempfile.TemporaryDirectory() as folder, driver() as playwright:
        root = Path(folder)
        write_runtime(root / "runtime", python=python)
        bundle("src/index.ts", root / "pyweb.js")
        unpack_npm("onnxruntime-web", [f"dist/{file}" for file in _PEER_FILES], root / "ort")
        (root / "page.js").write_bytes(files(__package__).joinpath("page.js").read_bytes())
        blank_page(root)
        with serving(root, sent=sent) as site:
            yield Browser(launch(playwright, name), root, site, sent, repeats)


class Browser:
    peer = f"onnxruntime-web {PINS['npm']['onnxruntime-web'][0]}"

    def __init__(
        self, browser: Any, root: Path, site: str, sent: list[tuple[str, int]], repeats: int
    ) -> None:
        self._browser, self._root, self._site, self._sent = browser, root, site, sent
        self._repeats = repeats
        with closing(self._page()) as page:
            adapter, self.is_software = page.evaluate(_ADAPTER)
        self.adapter = f"{adapter}, in {browser.browser_type.name} {browser.version}"

    def _page(self) -> Any:
        """With storage and an HTTP cache of its own."""
        page = self._browser.new_page()
        page.goto(f"{self._site}blank.html")
        return page

    def compare(self, name: str, model: bytes | str, feeds: dict[str, Any]) -> Outcome:
        from playwright.sync_api import Error

        _, expected = oracle_for(model, feeds)
        whole = model if isinstance(model, bytes) else onnx.load(model).SerializeToString()
        (self._root / "model.onnx").write_bytes(whole)
        given = json.dumps({input_name: encode(x) for input_name, x in feeds.items()})
        outcome = Outcome(name)
        downloads = outcome.figures["runtime downloaded, MB"] = {}
        waits = outcome.figures["to the first result, s"] = {}
        runs: dict[str, Run] = {}
        with ExitStack() as pages:
            for runner in ("pyweb", "peer"):
                page = pages.enter_context(closing(self._page()))
                self._sent.clear()
                try:
                    first = page.evaluate(_FIRST, [runner, given])
                except Error as error:
                    outcome.failed(runner, error)
                    continue
                if outcome.passes(runner, decode(first["outputs"]), expected):
                    runs[runner] = functools.partial(page.evaluate, _AGAIN)
                    waits[runner] = first["seconds"]
                    downloads[runner] = (
                        sum(n for path, n in self._sent if path != "/model.onnx") / 1e6
                    )
            outcome.timings = time_in_turn(runs, self._repeats)
        if "pyweb" in runs:
            code = files(__package__).joinpath("share.py").read_text("utf-8")
            with closing(python_page(self._browser, self._site)) as page:
                share = page.evaluate(
                    _SHARE, [code, f"{self._site}model.onnx", given, self._repeats]
                )
            outcome.figures["Python's share, ms"] = {"pyweb": share}
        return outcome
