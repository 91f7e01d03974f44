"""Loads the JavaScript halves of modules under Pyodide."""

import re
from importlib.resources import files
from typing import Any

from pyodide.code import run_js

_EXPORT = re.compile(r"^export (?=(?:async )?(?:class|const|function) (\w+))", re.MULTILINE)


def load_module(package: str) -> Any:
    """Returns the exports of a package's `browser.js`, which the npm package imports too.

    Importing a module is asynchronous, and Python's own import is not. So it is run as a script.
    """
    source = files(package).joinpath("browser.js").read_text("utf-8")
    return run_js(f"{_EXPORT.sub('', source)}\n({{ {', '.join(_EXPORT.findall(source))} }})")
