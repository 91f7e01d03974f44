import functools
import gc
import os
import pickle
import shutil
import signal
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from filelock import FileLock

from tests.installing import build_wheel
from tests.node import started_node

os.environ.setdefault("PYWEB_BACKEND", "wgpu")  # `make test-dawn` takes the other
# The tests' matrices are small, and a BLAS thread that waits for the next one keeps a core busy.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Containers often set this, and then each process that a test starts compiles pyweb afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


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


def pytest_addoption(parser):
    parser.addoption("--first-of-each-file", action="store_true", help="as `make quick` does")


@pytest.hookimpl(trylast=True)  # after -m and -k have chosen
def pytest_collection_modifyitems(config, items):
    if config.getoption("--first-of-each-file"):
        first = {}
        for item in items:
            if not item.get_closest_marker("slow"):
                first.setdefault(item.path, item)
        items[:] = first.values()


def pytest_collection_finish():
    """Keeps the collector from walking the imported modules again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` returns `make(empty_folder)`, which only the first worker to ask calls."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "once"
    root.mkdir(exist_ok=True)

    def result_of(name, make):
        result, folder = root / f"{name}.pickle", root / name
        with FileLock(root / f"{name}.lock"):
            if not result.exists():
                shutil.rmtree(folder, ignore_errors=True)  # of an attempt that failed
                folder.mkdir()
                result.write_bytes(pickle.dumps(make(folder)))
            return pickle.loads(result.read_bytes())

    return result_of


@pytest.fixture(scope="session")
def wheel(once):
    return once("wheel", build_wheel)


@pytest.fixture(scope="session")
def node():
    with started_node() as started:
        yield started


@pytest.fixture
def server(tmp_path):
    """The address at which `tmp_path` is served."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()
