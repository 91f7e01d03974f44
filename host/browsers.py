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
_FIREFOX = {"dom.webgpu.enabled": True, "gfx.webgpu.ignore-blocklist": True}
_START = """async runtime => {
    const { loadPyodide } = await import(runtime + "pyodide.mjs");
    globalThis.pyodide = await loadPyodide({ indexURL: runtime, packages: ["pyweb"] });
}"""


@contextmanager
def driver() -> Iterator[Any]:
    with needing("browser"):
        from playwright.sync_api import Error, sync_playwright

    try:
        with sync_playwright() as playwright:
            yield playwright
    except Error as error:
        raise pyweb.Error(f"the browser failed: {' '.join(error.message.split())[:400]}") from None


def launch(playwright: Any, name: str) -> Any:
    """`name` is one of Playwright's channels, or the path or command of a Chromium or Firefox."""
    path = shutil.which(name)
    if path and "firefox" in Path(path).name:
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=_FIREFOX
        )
    if name not in _CHANNELS and path is None:
        raise pyweb.InputError(f"{name!r} is no program, and none of the channels {_CHANNELS}.")
    which = (
        {"channel": name} if name in _CHANNELS else {"executable_path": os.path.abspath(path or "")}
    )
    return playwright.chromium.launch(args=["--enable-unsafe-webgpu"], **which)


def blank_page(folder: Path) -> None:
    """WebGPU needs a page from a secure origin, which loopback is and about:blank is not."""
    (folder / "blank.html").write_text("<!doctype html><title>pyweb</title>", "utf-8")


def python_page(browser: Any, site: str) -> Any:
    """A page whose global `pyodide` has pyweb, from a site with `runtime/` and `blank.html`."""
    page = browser.new_page()
    page.goto(f"{site}blank.html")
    page.evaluate(_START, f"{site}runtime/")
    return page
