"""Serve models with OpenAI's API, or a folder such as one that `pyweb site` made.

Only this machine can reach either, unless --host says otherwise for models.
"""

import argparse
import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import pyweb

from .server import command as models

_SITE = Path("site")


class _FileHandler(SimpleHTTPRequestHandler):
    extensions_map = {  # noqa: RUF012
        ".js": "text/javascript",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
    }
    protocol_version = "HTTP/1.1"  # Chromium ignores an ETag of HTTP/1.0
    _etag = ""

    def send_head(self) -> BinaryIO | None:
        # A page elsewhere can point its own name at 127.0.0.1, but cannot forge this header.
        if urlsplit(f"//{self.headers.get('Host', '')}").hostname not in ("127.0.0.1", "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
            return None
        path, root = Path(self.translate_path(self.path)), Path(self.directory)
        # A folder is served as its index, and any of these may be a link that leads outside.
        candidates = (path, path / "index.html", path / "index.htm")
        if "\0" in str(path) or not all(x.resolve().is_relative_to(root) for x in candidates):
            self.send_error(HTTPStatus.NOT_FOUND)
            return None
        # A date tells whole seconds only, so browsers would miss a file that changes within one.
        if path.is_file():
            status = path.stat()
            self._etag = f'"{status.st_mtime_ns:x}-{status.st_size:x}"'
            if self.headers.get("If-None-Match") == self._etag:
                self.send_response(HTTPStatus.NOT_MODIFIED)
                self.end_headers()
                return None
        return super().send_head()

    def copyfile(self, source: Any, outputfile: Any) -> None:
        super().copyfile(source, outputfile)
        if isinstance(self.server, _Server) and self.server.sent is not None:
            self.server.sent.append((self.path, source.tell()))

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        self.send_header("Connection", "close")  # so that no connection outlives the server
        if self._etag:
            self.send_header("ETag", self._etag)
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    sent: list[tuple[str, int]] | None = None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Prints nothing, since browsers often hang up in the middle of a response."""


@contextmanager
def serving(
    folder: Path, port: int = 0, sent: list[tuple[str, int]] | None = None
) -> Iterator[str]:
    """Serves a folder on loopback, and yields its URL.

    The path and size of each file served are appended to `sent`.
    """
    if not folder.is_dir():
        raise pyweb.InputError(
            f"there is no folder {str(folder)!r}. Make one with pyweb site, or pass --model."
        )
    handler = functools.partial(_FileHandler, directory=str(folder.resolve()))
    try:
        server = _Server(("127.0.0.1", port), handler)
    except OSError as error:
        raise pyweb.InputError(
            f"port {port} cannot be used: {error.strerror}. Choose another with --port."
        ) from None
    with server:
        server.sent = sent
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def port(text: str) -> int:
    """Parses a port number. argparse shows this function's name in its error."""
    if not 0 <= int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=_SITE)
    parser.add_argument("--port", type=port, default=8000, help="0 takes any free one")
    models.add_arguments(parser)


def execute(arguments: argparse.Namespace) -> None:
    if arguments.model:
        if arguments.folder is not _SITE:
            raise pyweb.InputError("serve either a folder or --model.")
        models.execute(arguments)
        return
    if flag := next((x for x in models.FLAGS if getattr(arguments, x) is not None), None):
        raise pyweb.InputError(f"--{flag.replace('_', '-')} needs --model.")
    with serving(arguments.folder, arguments.port) as url:
        print(f"Serving {arguments.folder} at {url} until Ctrl-C.", flush=True)
        threading.Event().wait()
