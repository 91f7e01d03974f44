"""Where cases run: in this process, or in one Pyodide in a browser."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyweb.api.cases import run_cases

from ..browsers import launch, python_page

_RUN = "request => pyodide.pyimport('pyweb.api.cases').run_cases(request)"
_ADAPTER = "pyodide.runPythonAsync('import pyweb; (await pyweb.Device.create()).name')"


def natively(request: str) -> str:
    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop may own this one
        return thread.submit(asyncio.run, run_cases(request)).result()


class InBrowser:
    """A browser that crashes fails its batch, and is started again for the next."""

    def __init__(self, playwright: Any, name: str, site: str) -> None:
        self._start: Callable[[], Any] = lambda: python_page(launch(playwright, name), site)
        self._page = self._start()
        self.title = f"{name} {self._page.context.browser.version}, {self._page.evaluate(_ADAPTER)}"

    def __call__(self, request: str) -> str:
        from playwright.sync_api import Error

        try:
            return str(self._page.evaluate(_RUN, request))
        except Error as error:
            self.close()
            self._page = self._start()
            problem = {"error": f"the browser failed: {error.message[:300]}"}
            return json.dumps([problem] * len(json.loads(request)))

    def close(self) -> None:
        self._page.context.browser.close()
