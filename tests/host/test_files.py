"""What the commands read and write: they keep models safe, and treat paths as a shell does."""

import io
import json
import os
import stat
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

from tests.graphs import assert_close, model_of, noise, ort

X, W = noise(2, 32), noise(32, 16)
WRITERS = [
    "run e.onnx -o",
    "profile e.onnx --trace",
    "tune e.onnx -o",
    "quantize e.onnx -o",
    "bench e.onnx --json",
    "bench e.onnx --chart",
]
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs links, modes and FIFOs")


def save_with_weights_apart(path, location):
    model = model_of("y = MatMul(x, w)", {"x": X}, {"w": W}, axes={"x": ["n", 32]})
    onnx.save(model, path, save_as_external_data=True, location=location)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_with_weights_apart("e.onnx", "weights")
    np.save("x.npy", X)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(command, capsys):
    """Returns the one line with which a command fails. It must leave every file as it was."""
    before = contents()
    assert main(command.split()) == 1
    assert contents() == before
    (line,) = capsys.readouterr().err.splitlines()
    return line


def assert_is_the_product(file):
    assert_close([np.load(file)["y"]], [X @ W])


@on_posix
@pytest.mark.parametrize("command", WRITERS)
def test_no_model_weights_or_input_is_overwritten(command, capsys):
    save_with_weights_apart("other.onnx", "other.onnx.data")
    os.symlink("weights", "soft")
    os.link("weights", "hard")
    os.symlink("other.onnx", "far")
    for target in (
        "e.onnx",
        "weights",
        "soft",
        "hard",
        "x.npy",
        "other.onnx",
        "other.onnx.data",
        "far",
    ):
        assert "would overwrite" in refusal(f"{command} {target} -i x=x.npy", capsys)
    assert "no folder" in refusal(f"{command} absent/file", capsys)


def test_weights_that_no_node_reads_are_kept_too(capsys):
    model = model_of("y = Relu(x)", {"x": X}, {"w": W})
    onnx.save(model, "idle.onnx", save_as_external_data=True, location="idle")
    assert "would overwrite" in refusal("run idle.onnx -o idle", capsys)


def test_a_report_does_not_overwrite_a_case(capsys):
    data = Path("case/test_data_set_0")
    data.mkdir(parents=True)
    save_with_weights_apart("case/model.onnx", "apart")
    for name, array in (("input", X), ("output", X @ W)):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{name}_0.pb")
    for target in ("--html case/model.onnx", "--junit case/apart", f"--html {data}/input_0.pb"):
        assert "would overwrite" in refusal(f"conformance case {target}", capsys)


def test_a_new_site_does_not_delete_a_model_that_was_added(capsys):
    Path("site/models").mkdir(parents=True)
    Path("site/pyweb-site.json").write_text(json.dumps({"version": 1, "entries": ["models"]}))
    save_with_weights_apart("site/models/mine.onnx", "mine.bin")
    assert "would delete the model" in refusal("site site --runtime-only", capsys)


def test_quantize_replaces_its_own_result():
    for to in ("int8", "float16"):
        assert main(["quantize", "e.onnx", "--to", to, "-o", "small.onnx"]) == 0
    assert onnx.TensorProto.FLOAT16 in {
        x.data_type for x in onnx.load("small.onnx").graph.initializer
    }


@on_posix
def test_an_output_goes_through_links_and_keeps_its_mode():
    Path("deep").mkdir()
    for name in ("private", "deep/linked", "first"):
        Path(name).write_text("old")
        os.chmod(name, 0o600)
    os.symlink("deep/linked", "soft")
    os.symlink("deep/absent", "dangling")
    os.link("first", "second")
    reached = {"private": "private", "soft": "deep/linked", "second": "first"}
    for target, file in (reached | {"dangling": "deep/absent"}).items():
        assert main(["run", "e.onnx", "-i", "x.npy", "-o", target]) == 0
        assert_is_the_product(file)
    assert {stat.S_IMODE(os.stat(file).st_mode) for file in reached.values()} == {0o600}
    assert sorted(os.listdir("deep")) == ["absent", "linked"]


@on_posix
def test_a_tuning_file_keeps_its_link_and_mode():
    Path("real").write_text(json.dumps({"format": "pyweb-tuning", "version": 1, "adapters": {}}))
    os.chmod("real", 0o600)
    os.symlink("real", "link")
    onnx.save(model_of("y = Transpose(x)", {"x": noise(40, 36)}), "turn.onnx")  # has two tilings
    assert main(["tune", "turn.onnx", "-o", "link"]) == 0
    assert json.loads(Path("real").read_text())["adapters"]
    assert stat.S_IMODE(os.stat("real").st_mode) == 0o600


def through_a_fifo(command):
    """Returns what a command writes to the FIFO that is its last argument."""
    os.mkfifo("pipe")
    with (
        open("pipe", "rb+", buffering=0) as keeper,
        ThreadPoolExecutor(1) as pool,
        open("pipe", "rb") as reader,
    ):
        received = pool.submit(reader.read)
        try:
            assert main([*command.split(), "pipe"]) == 0
        finally:
            keeper.close()  # the reader sees the end once no writer is left
        assert Path("pipe").is_fifo()
        return received.result()


@on_posix
def test_outputs_go_through_a_fifo():
    assert_is_the_product(io.BytesIO(through_a_fifo("run e.onnx -i x.npy -o")))


@on_posix
def test_a_quantized_model_goes_through_a_fifo():
    model = through_a_fifo("quantize e.onnx --to float16 -o")
    assert_close(ort(model, {"x": X}), [X @ W], tolerance=2e-3)


@on_posix
def test_the_real_command_reads_and_writes_pipes():
    command = [sys.executable, "-m", "pyweb.host", "run", "e.onnx", "-i", "/dev/stdin", "-o"]
    reader, writer = os.pipe()
    with open(reader, "rb") as received:
        with open(writer, "wb"):
            fed = Path("x.npy").read_bytes()
            subprocess.run(
                [*command, f"/dev/fd/{writer}"], input=fed, pass_fds=[writer], check=True
            )
        assert_is_the_product(io.BytesIO(received.read()))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_saved_without_names_go_to_the_free_inputs_in_order(save):
    feeds = {name: noise(3, seed=seed) for seed, name in enumerate("abc")}
    model = model_of("d = Sub(a, b) y = Div(d, c)", feeds)
    onnx.save(model, "three.onnx")
    save("all.npz", *feeds.values())
    save("mixed.npz", feeds["a"], feeds["c"], b=feeds["b"])
    for file in ("all.npz", "mixed.npz"):
        assert main(["run", "three.onnx", "-i", file, "-o", "out.npz"]) == 0
        assert_close([np.load("out.npz")["y"]], ort(model, feeds))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_an_output_of_a_type_that_numpy_lacks_can_be_fed_back(name, capsys):
    values = np.float32([1, -2, 3])
    narrow = values.astype(getattr(ml_dtypes, name))
    to = onnx.helper.np_dtype_to_tensor_dtype(narrow.dtype)
    onnx.save(model_of(f"y = Cast <to = {to}> (x)", {"x": values}), "down.onnx")
    onnx.save(model_of("y = Cast <to = 1> (x)", {"x": narrow}), "up.onnx")
    onnx.save(model_of("y = Cast <to = 1> (x)", {"x": np.ones(3, ml_dtypes.uint4)}), "no.onnx")
    np.save("x.npy", values)
    np.save("bytes.npy", narrow.view(f"V{narrow.itemsize}"))
    assert main(["run", "down.onnx", "-i", "x.npy", "-o", "narrow.npz"]) == 0
    assert np.load("narrow.npz")["y"].view(narrow.dtype).tolist() == narrow.tolist()
    for file in ("x=narrow.npz", "bytes.npy"):
        assert main(["run", "up.onnx", "-i", file, "-o", "out.npz"]) == 0
        assert_close([np.load("out.npz")["y"]], [values])
    assert f"holds {name} values" in refusal("run no.onnx -i x=narrow.npz", capsys)


def test_a_damaged_input_is_one_line(capsys):
    np.savez_compressed("good.npz", x=X)
    good, plain = Path("good.npz").read_bytes(), Path("x.npy").read_bytes()
    directory = good.rindex(b"PK\x01\x02")
    with zipfile.ZipFile(text := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", "no array")
    damaged = [
        b"",
        good[:100],
        good[:55] + b"\xff" * 20 + good[75:],  # the compressed stream
        good[: directory + 8] + b"\x01" + good[directory + 9 :],  # the flag for encryption
        good[: directory + 10] + b"\x63" + good[directory + 11 :],  # the compression method
        text.getvalue(),
        plain[:-1],
        plain.replace(b"(2, 32)", b"(2, 32 "),
        plain.replace(b"(2, 32), }" + b" " * 14, b"(2, 3200000000000000), }"),
    ]
    for content in damaged:
        Path("bad.npz").write_bytes(content)
        assert "'bad.npz' is no .npy" in refusal("run e.onnx -i bad.npz", capsys)


@pytest.mark.parametrize("size", [10**9, 10**13, 10**30])
def test_a_generated_input_that_is_too_large_is_one_line(size, capsys):
    assert f"[{size}, 32], which is too large" in refusal(f"run e.onnx --dim n={size}", capsys)
