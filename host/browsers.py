"""Launches browsers, and starts pyweb in their pages."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyweb

from .tools import needing

_CHANNELS = [
    f"{browser}{channel}"
    for browser in ("chrome", "msedge")
    for channel in ("", "-beta", "-dev", "-canary")
]
_FIREFOX_PREFERENCES = {"dom.webgpu.enabled": True, "gfx.webgpu.ignore-blocklist": True}
_START_PYODIDE = """async runtime => {
    const { loadPyodide } = await import(runtime + "pyodide.mjs");
    globalThis.pyodide = await loadPyodide({ indexURL: runtime, packages: ["pyweb"] });
}"""


@contextmanager
def driver() -> Iterator[Any]:
    """Starts Playwright, and turns its errors into pyweb's."""
    with needing("browser"):
        from playwright.sync_api import Error, sync_playwright

    try:
        with sync_playwright() as playwright:
            yield playwright
    except Error as error:
        raise pyweb.Error(f"the browser failed: {' '.join(error.message.split())[:400]}") from None


def launch(playwright: Any, name: str) -> Any:
    """Launches a browser with WebGPU enabled.

    `name` is one of Playwright's channels, or the path or command of a Chromium or Firefox.
    """
    path = shutil.which(name)
    if path and "firefox" in Path(path).name:
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=_FIREFOX_PREFERENCES
        )
    flags = ["--enable-unsafe-webgpu"]
    if name in _CHANNELS:
        return playwright.chromium.launch(args=flags, channel=name)
    if path is None:
        raise pyweb.InputError(f"{name!r} is no program, and none of the channels {_CHANNELS}.")
    return playwright.chromium.launch(args=flags, executable_path=os.path.abspath(path))


def blank_page(folder: Path) -> None:
    """Writes `blank.html`. WebGPU needs a secure origin, and about:blank does not have one."""
    (folder / "blank.html").write_text("<!doctype html><title>pyweb</title>", "utf-8")


def python_page(browser: Any, site: str, *, stack_switching: bool = False) -> Any:
    """Opens a page whose global `pyodide` can import pyweb.

    `site` is the URL of a folder that holds `runtime/` and `blank.html`. Only blocking calls
    need `stack_switching`, with which Chromium's garbage collector now and then crashes the tab.
    """
    page = browser.new_page()
    if not stack_switching:
        page.add_init_script("delete WebAssembly.Suspending; delete WebAssembly.promising")
    page.goto(f"{site}blank.html")
    page.evaluate(_START_PYODIDE, f"{site}runtime/")
    return page
