import functools
import os
import signal
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

os.environ.setdefault("PYWEB_BACKEND", "wgpu")  # `make test-dawn` takes the other


class Files(SimpleHTTPRequestHandler):
    """Serves a folder to any origin. Under /cut/ it breaks off halfway through a file."""

    def do_GET(self):
        self.cut = self.path.startswith("/cut/")
        self.path = self.path.removeprefix("/cut")
        super().do_GET()

    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def copyfile(self, source, target):
        data = source.read()
        target.write(data[: len(data) // 2] if self.cut else data)

    def log_message(self, *arguments):
        pass


def pytest_configure():
    """A shell starts its background jobs with Ctrl-C ignored, and some tests press it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def server(tmp_path):
    """The address at which `tmp_path` is served."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()
