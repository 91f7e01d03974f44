"""Runs batches of cases in this process or in a browser, as sessions or as exports."""

import asyncio
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import pyweb
from pyweb.api.cases import Answer, encode, run_cases
from pyweb.api.exporting import MANIFEST, Exporter, needs_python

from ..browsers import launch, python_page
from .cases import Case

# Large files are served, since the browser's debugging protocol takes minutes over them.
_RUN_IN_PYODIDE = """async ([folder, count]) => {
    const read = async (name) => (await fetch(folder + name)).blob();
    const models = await Promise.all(Array.from({ length: count }, (_, i) => read(`${i}.onnx`)));
    const request = await (await read("request.json")).text();
    return pyodide.pyimport("pyweb.api.cases").run_cases(request, models);
}"""
RUN_EXPORTS = """async ([folder]) => {
    const cases = await (await fetch(folder + "request.json")).json();
    const { runCases } = await import(folder + "page.js");
    return runCases(await import(folder + "0/pyweb.js"), folder, cases);
}"""
_ADAPTER = """async () => {
    const { info } = await navigator.gpu.requestAdapter();
    return info.description || `${info.vendor} ${info.architecture}`;
}"""


def request_for(cases: Sequence[Case], device: str) -> str:
    def feeds_of(case: Case) -> list[dict[str, Any]]:
        return [{name: encode(x) for name, x in feeds.items()} for feeds, _ in case.runs]

    return json.dumps(
        [{"feeds": feeds_of(x), "variants": x.variants, "device": device} for x in cases]
    )


def _in_a_thread(cases: Sequence[Case], device: str, models: Sequence[Any]) -> list[Answer]:
    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop may own the calling thread
        work = run_cases(request_for(cases, device), models)
        return list(json.loads(thread.submit(asyncio.run, work).result()))


def natively(cases: Sequence[Case], device: str) -> list[Answer]:
    return _in_a_thread(cases, device, [case.model.SerializeToString() for case in cases])


def stored_natively(folder: Path, cases: Sequence[Case], device: str) -> list[Answer]:
    """Runs each case on the export in `folder` that has its number."""
    models = [folder / str(number) / MANIFEST for number in range(len(cases))]
    return _in_a_thread(cases, device, models)


def exported_natively(cases: Sequence[Case], device: str) -> list[Answer]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return export_cases(cases, folder).answers(lambda x: stored_natively(folder, x, device))


@dataclass(frozen=True)
class ExportedCases:
    """Cases that have been exported. `refusals` has the answers of the others, by their index."""

    cases: Sequence[Case]
    refusals: Mapping[int, Answer]

    def answers(self, run: Callable[[Sequence[Case]], list[Answer]]) -> list[Answer]:
        """Returns an answer for every case. `run` gets those that have an export."""
        answers = iter(run([x for i, x in enumerate(self.cases) if i not in self.refusals]))
        return [self.refusals.get(index) or next(answers) for index in range(len(self.cases))]


def export_cases(cases: Sequence[Case], folder: Path) -> ExportedCases:
    """Exports cases into the folders 0, 1, ... A case that is refused takes no number."""
    refusals: dict[int, Answer] = {}
    for index, case in enumerate(cases):
        try:
            _export(case, folder / str(index - len(refusals)))
        except Exception as error:  # a case that breaks pyweb itself is a result like any other
            refusals[index] = {"error": f"{type(error).__name__}: {error}"}
            refusals[index]["needs_python"] = needs_python(error)
    return ExportedCases(cases, refusals)


def _export(case: Case, target: Path) -> None:
    target.mkdir(exist_ok=True)
    Exporter.open(case.model, pyweb.SessionOptions()).write(
        lambda name, data: (target / name).write_bytes(data),
        samples=lambda: [feeds for feeds, _ in case.runs],
    )


class InBrowser:
    """Runs batches in a browser, which is launched at the first use.

    `site` is the URL of `folder`, which holds `blank.html`, and `runtime/` unless the cases are run
    as `exports`. A browser that crashes fails its batch, and is launched again for the next.
    """

    def __init__(
        self, playwright: Any, name: str, *, site: str, folder: Path, exports: bool = False
    ) -> None:
        self._playwright, self._name, self._site, self._folder = playwright, name, site, folder
        self._exports = exports
        self._page: Any = None

    def title(self) -> str:
        """Returns the browser's name, its version and its adapter."""
        page = self._open_page()
        return f"{self._name} {page.context.browser.version}, {page.evaluate(_ADAPTER)}"

    def __call__(self, cases: Sequence[Case], device: str) -> list[Answer]:
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            batch = Path(name)
            if self._exports:
                (batch / "page.js").write_bytes(files(__package__).joinpath("page.js").read_bytes())
                exported = export_cases(cases, batch)
                return exported.answers(lambda x: self._run(RUN_EXPORTS, batch, x, device))
            for number, case in enumerate(cases):
                (batch / f"{number}.onnx").write_bytes(case.model.SerializeToString())
            return self._run(_RUN_IN_PYODIDE, batch, cases, device)

    def close(self) -> None:
        page, self._page = self._page, None
        if page is not None:
            page.context.browser.close()

    def _run(self, script: str, batch: Path, cases: Sequence[Case], device: str) -> list[Answer]:
        from playwright.sync_api import Error

        if not cases:
            return []
        (batch / "request.json").write_text(request_for(cases, device), "utf-8")
        page = self._open_page()
        try:
            return list(
                json.loads(page.evaluate(script, [f"{self._site}{batch.name}/", len(cases)]))
            )
        except Error as error:
            self.close()
            return [{"error": f"the browser failed: {error.message[:300]}"}] * len(cases)

    def _open_page(self) -> Any:
        if self._page is None:
            browser = launch(self._playwright, self._name)
            self._page = browser.new_page() if self._exports else python_page(browser, self._site)
            if self._exports:
                self._page.goto(f"{self._site}blank.html")
        return self._page
