"""Lines of progress under Pyodide. A notebook overwrites each with the next."""

import posixpath
import sys

QUIET_BYTES = 2**22  # a smaller model is not worth a line


class ProgressLine:
    """Prints the progress of a download in steps of 5% or 10 MB."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, url: str, loaded: int, total: int | None) -> None:
        done = f"{loaded * 20 // total * 5}%" if total else f"{loaded // 10**7 * 10} MB"
        line = f"\r{posixpath.basename(url)}: {done}" + ("\n" if loaded == total else "")
        if (total or loaded) > QUIET_BYTES and line != self._shown:
            self._shown = line
            sys.stdout.write(line)


class StatusLine:
    """Shows what a session is busy with, until it is called with "". A console gets nothing."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, text: str) -> None:
        if "IPython" in sys.modules and text != self._shown:
            sys.stdout.write(f"\r{text.ljust(len(self._shown))}" + ("" if text else "\r"))
            self._shown = text
