"""A web server on a bad day."""

import hashlib
import mimetypes
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

CORS = {"Access-Control-Allow-Origin": "*"}


@dataclass
class Host:
    """What the server does. A test may change it at any time.

    `faults` maps a pattern, such as "GET /*.wasm", to a status, a place to redirect to, or one of
    "cut" (halfway), "short" (half the file, as if it were all), "page" (as a single-page app
    answers for a missing file) and "reset" (no answer). `log` has each request with its status.
    """

    folder: Path
    port: int
    faults: dict = field(default_factory=dict)
    headers: dict = field(default_factory=CORS.copy)
    sends_etag: bool = True
    log: list = field(default_factory=list)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def go_offline(self):
        self.faults = {"*": "reset"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Chromium ignores an ETag of HTTP/1.0

    def do_GET(self):
        self.close_connection = True
        host, path = self.server.host, unquote(urlsplit(self.path).path)
        asked = f"{self.command} {path}"
        fault = next((x for pattern, x in host.faults.items() if fnmatch(asked, pattern)), "")
        if fault == "reset":
            return
        file = host.folder / (f"{path}index.html" if path.endswith("/") else path)[1:]
        status, content = (200, file.read_bytes()) if file.is_file() else (404, b"")
        headers = {"Content-Type": mimetypes.guess_type(file)[0] or "application/octet-stream"}
        if isinstance(fault, int):
            status, content = fault, b"an error page"
        elif fault.startswith(("/", "http:")):
            status, content, headers = 302, b"", {"Location": fault}
        elif fault == "page":
            content, headers = b"<!doctype html>", {"Content-Type": "text/html"}
        elif fault == "short":
            content = content[: len(content) // 2]
        if host.sends_etag and status == 200:
            headers["ETag"] = f'"{hashlib.md5(content).hexdigest()}"'
            if self.headers["If-None-Match"] == headers["ETag"]:
                status = 304
        host.log.append((f"{self.command} {self.path}", status))
        self.send_response(status)
        self.send_header("Connection", "close")
        for name, value in (headers | {"Content-Length": len(content)} | host.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and status != 304:
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def hosting(folder, tls=None):
    """Yields the `Host` that serves a folder. `tls` is an SSL context, for HTTPS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.host = Host(folder, server.server_port)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # browsers hang up on what they do not need
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.host
        finally:
            server.shutdown()
