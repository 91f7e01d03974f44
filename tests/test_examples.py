"""Each example, run as its docstring says. `test_install.py` has the search."""

import os
import runpy
import sys

import numpy as np
import pytest
from pyweb.host.bench.language import SMOLLM, built

from tests.graphs import assert_close
from tests.installing import ROOT, run
from tests.speech import SAID, record


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(name, *arguments, **options):
    return run(sys.executable, ROOT / "examples" / f"{name}.py", *arguments, **options)


def test_custom_kernel():
    assert example("custom_kernel").startswith("[ 8.  0. 16.]\n1 dispatch")


def test_two_ray_actors_embed_as_one_process_does(tmp_path, server):
    lines = [f"Shelf {n} holds {'many ' * (n % 3)}books." for n in range(32)]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    local = {"RAY_ADDRESS": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on loopback
    # Even without statistics Ray asks cloud metadata services where it is. This server takes that.
    local |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "http_proxy": server,
        "no_proxy": "127.0.0.1,localhost",
    }
    example("embed_with_ray", "lines.txt", "out.npy", env=os.environ | local, timeout=600)
    names = runpy.run_path(str(ROOT / "examples" / "embed_with_ray.py"))
    alone = names["Embedder"](*names["parts"]())({"text": lines})["vector"]
    assert_close([np.load("out.npy")], [alone])


@pytest.mark.models
def test_classify():
    from sklearn.datasets import load_sample_images

    (photo,) = (name for name in load_sample_images().filenames if "flower" in str(name))
    assert "daisy" in example("classify", photo)


@pytest.mark.models
@pytest.mark.parametrize("name", ["transcribe", "whisper"])
def test_speech(name):
    assert SAID in example(name, record("speech.wav")).lower()


@pytest.mark.models
def test_chat():
    assert "Paris" in example("chat", built(SMOLLM, "int4"), input="What is the capital of France?")
