"""Runs batches of cases in this process, or under Pyodide in a browser."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyweb.api.cases import run_cases

from ..browsers import launch, python_page

_RUN = "request => pyodide.pyimport('pyweb.api.cases').run_cases(request)"
_ADAPTER = "pyodide.runPythonAsync('import pyweb; (await pyweb.Device.create()).name')"


def natively(request: str) -> str:
    """Runs a batch in this process."""
    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop may own the calling thread
        return thread.submit(asyncio.run, run_cases(request)).result()


class InBrowser:
    """Runs batches in a browser, which is launched at the first use.

    A browser that crashes fails its batch, and is launched again for the next.
    """

    def __init__(self, playwright: Any, name: str, site: str) -> None:
        self._playwright, self._name, self._site = playwright, name, site
        self._page: Any = None

    def title(self) -> str:
        """Returns the browser's name, its version and its adapter."""
        page = self._open_page()
        return f"{self._name} {page.context.browser.version}, {page.evaluate(_ADAPTER)}"

    def __call__(self, request: str) -> str:
        from playwright.sync_api import Error

        page = self._open_page()
        try:
            return str(page.evaluate(_RUN, request))
        except Error as error:
            self.close()
            problem = {"error": f"the browser failed: {error.message[:300]}"}
            return json.dumps([problem] * len(json.loads(request)))

    def close(self) -> None:
        page, self._page = self._page, None
        if page is not None:
            page.context.browser.close()

    def _open_page(self) -> Any:
        if self._page is None:
            self._page = python_page(launch(self._playwright, self._name), self._site)
        return self._page
