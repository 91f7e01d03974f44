"""`pyweb site` and `pyweb serve` beside a user's own files."""

from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from pyweb.host.cli import main
from pyweb.host.serve import serving
from pyweb.host.site import pins


def get(site, path, **headers):
    connection = HTTPConnection(urlsplit(site).netloc)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.getheader("Content-Type"), response.read()


def test_only_the_folder_is_served_and_only_to_this_machine(tmp_path):
    (tmp_path / "secret").write_text("secret")
    root = tmp_path / "site"
    (root / "inner").mkdir(parents=True)
    (root / "a b.wasm").write_text("public")
    (root / "link").symlink_to(tmp_path / "secret")
    (root / "inner" / "index.html").symlink_to(tmp_path / "secret")
    with serving(root) as site:
        assert site.startswith("http://127.0.0.1:")
        assert get(site, "/a%20b.wasm") == (200, "application/wasm", b"public")
        for path in ("/../secret", "/%2e%2e/secret", "/link", "/inner/", "/%00"):
            assert get(site, path)[0] == 404
        assert get(site, "/a%20b.wasm", Host="example.invalid")[0] == 403


def test_a_site_replaces_its_own_files_and_no_others(tmp_path, capsys):
    command = ["site", str(tmp_path), "--runtime-only"]
    (tmp_path / "pyodide.mjs").write_text("mine")
    assert main(command) == 1
    assert "already holds ['pyodide.mjs']" in capsys.readouterr().err
    (tmp_path / "pyodide.mjs").rename(tmp_path / "notes.txt")
    assert (main(command), main(command)) == (0, 0)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert (tmp_path / "pyodide.asm.wasm").exists()


@pytest.mark.parametrize("tampered", ["npm", "wheels"])
def test_a_download_with_another_hash_is_refused(tmp_path, monkeypatch, capsys, tampered):
    if tampered == "npm":
        monkeypatch.setitem(pins.PINS["npm"], "pyodide", [pins.PINS["npm"]["pyodide"][0], "0"])
    else:
        runtime = pins.PINS["wheels"]["runtime"]
        monkeypatch.setitem(runtime, next(iter(runtime)), "0")
    assert main(["site", str(tmp_path), "--runtime-only"]) == 1
    assert "pinned hash" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_taken_port_is_named(tmp_path, capsys):
    with serving(tmp_path) as site:
        port = str(urlsplit(site).port)
        assert main(["serve", str(tmp_path), "--port", port]) == 1
    message = capsys.readouterr().err
    assert f"port {port} cannot be used" in message
    assert "--port" in message
