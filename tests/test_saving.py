"""What holds for every file that pyweb saves."""

import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyweb.host.targets import write_target

from pyweb._files import replacing
from pyweb.diagnostics import tuning_file
from pyweb.training import Trainer
from tests.graphs import model_of, noise

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links, modes and signals")

WAITING_WRITER = """
import pathlib
from pyweb._files import replacing
with replacing(pathlib.Path("saved")) as file:
    file.write(b"theirs")
    print(flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="saved"):
    with replacing(Path(name)) as file:
        file.write(content)


def trainer():
    return Trainer(model_of("y = MatMul(x, w)", {"x": noise(2, 3)}, {"w": noise(3, 3)}), train="w")


@pytest.mark.parametrize(
    "write",
    [lambda x: trainer().save(x), lambda x: trainer().export(x), lambda x: write_target(x, "new")],
    ids=["checkpoint", "trained model", "command"],
)
def test_a_file_keeps_its_mode_and_a_new_one_gets_the_usual(write):
    Path("private").touch(0o600)
    Path("usual").touch()
    for name in ("private", "new"):
        write(Path(name))
    modes = {x.name: stat.S_IMODE(x.stat().st_mode) for x in Path().iterdir()}
    assert modes == {"private": 0o600, "new": modes["usual"], "usual": modes["usual"]}
    assert Path("private").stat().st_size


def test_another_name_of_a_checkpoint_keeps_what_it_had():
    save(b"old")
    os.link("saved", "best")
    save(b"new")
    assert (Path("saved").read_bytes(), Path("best").read_bytes()) == (b"new", b"old")


def test_writers_at_once_each_leave_a_whole_file():
    contents = [bytes([n]) * (100_000 + n) for n in range(4)]

    def save_and_read(content):
        save(content)
        return Path("saved").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_read, contents * 10)) <= set(contents)
    assert os.listdir() == ["saved"]


def test_tuners_at_once_lose_no_entry():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tuning_file.add(Path("t"), "gpu", {str(n): "x"}), range(20)))
    assert len(json.loads(Path("t").read_bytes())["adapters"]["gpu"]) == 20


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_save_removes_the_draft_of_a_killed_process_only(is_killed):
    save(b"old")
    command, pipe = [sys.executable, "-c", WAITING_WRITER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as other:
        other.stdout.readline()
        if is_killed:
            other.kill()
            other.wait()
        save(b"mine", "other")
        other.communicate(b"\n")
    assert other.returncode == (-signal.SIGKILL if is_killed else 0)
    assert Path("saved").read_bytes() == (b"old" if is_killed else b"theirs")
    assert sorted(os.listdir()) == ["other", "saved"]


def test_a_failed_save_leaves_the_old_file_alone():
    save(b"old")
    with pytest.raises(TypeError):
        save("no bytes")
    assert (os.listdir(), Path("saved").read_bytes()) == (["saved"], b"old")
