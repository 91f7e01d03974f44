"""Gives a site the service worker with which its pages open without their server."""

import json
from pathlib import Path

from .bundle import WEB

_SCRIPT = '<script type="module" src="../../lab.js"></script>'


def make_offline(site: Path) -> None:
    """Adds the worker, and `files.json`, which lists each file with its size.

    JupyterLite needs a service worker too, and uses whichever already controls its page. So both
    have both scripts.
    """
    theirs, page = site / "notebooks/service-worker.js", site / "notebooks/lab/index.html"
    both = (WEB / "demo/service-worker.js").read_bytes() + theirs.read_bytes()
    for path in (theirs, site / "service-worker.js"):
        path.write_bytes(both)
    page.write_text(page.read_text("utf-8").replace("<head>", f"<head>{_SCRIPT}", 1), "utf-8")
    paths = sorted(path for path in site.rglob("*") if path.is_file())
    sizes = {path.relative_to(site).as_posix(): path.stat().st_size for path in paths}
    (site / "files.json").write_text(json.dumps(sizes), "utf-8")
