"""Models with external data at a URL and on a hub, whose servers are the tests' own."""

import gzip
import hashlib
import pickle
import threading
import zlib
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest
from huggingface_hub import constants

import pyweb
from tests.graphs import model_of, session_of

FEEDS = {"x": np.ones(2, np.float32)}


@pytest.fixture
def files_of(tmp_path):
    def files(op, weights):
        model, folder = (
            model_of(f"y = {op}(x, w)", FEEDS, {"w": np.float32(weights)}),
            tmp_path / op,
        )
        folder.mkdir()
        options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
        onnx.save(model, folder / "m.onnx", **options)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return files


@pytest.fixture
def serve():
    """Starts a server whose `answer(method, path)` returns a status, headers and a body."""

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = answer(self.command, self.path)
                self.send_response(status)
                for key, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(key, value)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with ExitStack() as servers:
        yield start


def result(session):
    return session.run(None, FEEDS)[0].tolist()


@pytest.mark.parametrize(("name", "encode"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_an_encoded_download_is_decoded(files_of, serve, name, encode):
    files, reports = files_of("Mul", [2, 3]), []
    url = serve(lambda _, path: (200, {"Content-Encoding": name}, encode(files[path[1:]])))
    session = pyweb.InferenceSession(f"{url}/m.onnx", progress=lambda *x: reports.append(x))
    assert result(session) == [2, 3]
    assert reports[-1] == (f"{url}/w.bin", *[len(encode(files["w.bin"]))] * 2)


def test_an_unknown_encoding_is_not_taken_for_weights(files_of, serve):
    files = files_of("Mul", [2, 3])
    encoded = 200, {"Content-Encoding": "compress"}, bytes(20)
    url = serve(lambda _, path: encoded if path == "/w.bin" else (200, {}, files["m.onnx"]))
    with pytest.raises(pyweb.ModelError, match="Content-Encoding is 'compress'"):
        session_of(f"{url}/m.onnx")


def test_the_query_reaches_the_external_data(files_of, serve):
    files, query = files_of("Mul", [2, 3]), "sig=a%2Fb%3D&from=/x/y"

    def answer(_, path):
        name, _, given = path.removeprefix("/models/").partition("?")
        return (200, {}, files[name]) if given == query else (403, {}, b"")

    assert result(session_of(f"{serve(answer)}/models/m.onnx?{query}#top")) == [2, 3]


@pytest.mark.parametrize("name", ["hf:o/r/onnx/m.onnx", "{hub}/o/r/resolve/main/onnx/m.onnx"])
def test_a_models_files_come_from_one_commit(files_of, serve, tmp_path, monkeypatch, name):
    """The second commit is pushed while the first's graph downloads."""
    commits = {"a" * 40: files_of("Mul", [2, 4]), "b" * 40: files_of("Div", [8, 16])}
    branches = {"main": "a" * 40}

    def answer(method, path):
        if "/resolve/" not in path:
            return 404, {}, b""
        revision, _, file = path.split("/")[-3:]
        commit = branches.get(revision, revision)
        if method == "GET":
            branches["main"] = "b" * 40
        body = commits[commit][file]
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body

    hub = serve(answer)
    template = hub + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", hub)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    session = session_of(name.format(hub=hub))
    assert result(session) == result(pickle.loads(pickle.dumps(session))) == [2, 4]
    assert result(session_of(name.format(hub=hub))) == [1 / 8, 1 / 16]
    if name.startswith("hf:"):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert result(session_of(name)) == [1 / 8, 1 / 16]
