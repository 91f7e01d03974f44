"""Times how long Firefox keeps pyweb waiting for a readback, and for a piece of an upload.

`python -m tests.firefox_waits [EXECUTABLE]`

Playwright cannot drive a stock Firefox, so the page posts its times to the server that it is from.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from pyweb.devices.protocol import count_shader
from pyweb.executor.supplier import PIECE

_PREFERENCES = ("dom.webgpu.enabled", "gfx.webgpu.ignore-blocklist")


def _page() -> bytes:
    device = (files("pyweb.devices") / "browser.js").read_text("utf-8")
    given = json.dumps([device, count_shader().source, PIECE])
    script = Path(__file__).with_suffix(".js").read_text("utf-8")
    return f'<script type="module">{script}await report(...{given});</script>'.encode()


def measure(executable: str) -> dict[str, list[float]]:
    """Returns the milliseconds of each kind of wait."""
    posted = []

    def respond(request: WSGIEnvironment, start: StartResponse) -> list[bytes]:
        if request["REQUEST_METHOD"] == "POST":
            posted.append(json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))))
        start("200 OK", [("Content-Type", "text/html; charset=utf-8")])
        return [_page()]

    with tempfile.TemporaryDirectory() as profile, make_server("127.0.0.1", 0, respond) as server:
        preferences = "".join(f'user_pref("{name}", true);' for name in _PREFERENCES)
        Path(profile, "user.js").write_text(preferences, "utf-8")
        url = f"http://127.0.0.1:{server.server_port}/"
        with subprocess.Popen([executable, "--headless", "--profile", profile, url]) as browser:
            try:
                while not posted:
                    server.handle_request()
            finally:
                browser.terminate()
    if isinstance(posted[0], str):
        raise SystemExit(f"the page failed: {posted[0]}")
    return dict(posted[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable", nargs="?", default="firefox")
    for wait, times in measure(parser.parse_args().executable).items():
        print(f"{wait}: {statistics.median(times):.0f} ms")
