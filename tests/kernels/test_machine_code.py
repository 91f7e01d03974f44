"""What AMD's driver makes of the hardware kernels. Nothing is executed or timed."""

import functools
import json
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
from pyweb.host.bench.graphs import SUITE
from pyweb.host.bench.offline.compare import compile_training, kernels_on
from pyweb.host.bench.offline.driver import environment
from pyweb.host.bench.offline.report import FULL, NOTICE, share_on_matrix_units, share_that_fills
from pyweb.host.bench.offline.worker import on_stub
from pyweb.host.bench.training.networks import TASKS
from pyweb.host.cli import main

import pyweb
from pyweb.api.inspection import Inspector
from pyweb.devices.native.queue import Queue
from tests.graphs import model_of, noise, session_of
from tests.kernel_cases import block_weights

pytestmark = pytest.mark.xdist_group("driver")
CHIPS = ["navi21", "renoir"]
ATTENTION = "p = MatMul(q, kt) b = Add(p, bias) w = Softmax(b) y = MatMul(w, v)"


def workload(body, shapes, constants=None, dtype=np.float32):
    feeds = {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
    return model_of(body, feeds, constants).SerializeToString(), feeds


def attention(*, queries, keys, width, dtype=np.float32):
    shapes = {"q": (8, queries, width), "kt": (8, width, keys), "v": (8, keys, width)}
    return workload(ATTENTION, shapes | {"bias": (queries, keys)}, dtype=dtype)


def quantized(*, rows, depth, width):
    attributes, (b, s) = block_weights(depth, width)
    attributes = attributes.replace(">", ", accuracy_level = 4>")
    body = f"y = com.microsoft.MatMulNBits {attributes} (a, b, s)"
    return workload(body, {"a": (rows, depth)}, {"b": b, "s": s})


def compiled(chip, workloads, **entries):
    options = pyweb.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(f"pyweb.{key}", value)
    return kernels_on(chip, workloads, options)


def busiest(kernels):
    return max(kernels, key=lambda x: x.operations)


@pytest.mark.parametrize("chip", CHIPS)
def test_attention_stays_within_128_registers(chip):
    workloads = {
        (queries, width, dtype): attention(queries=queries, keys=1024, width=width, dtype=dtype)
        for queries in (1, 128, 1024)
        for width in (32, 64, 80, 96, 128, 256)
        for dtype in ("float32", "float16")
    }
    for name, kernels in compiled(chip, workloads).items():
        assert busiest(kernels).name.startswith("attention/")
        assert all(x.code.registers <= 128 and not x.code.spills for x in kernels), name


@pytest.mark.parametrize("chip", CHIPS)
def test_whole_models_fill_the_gpu_and_spill_nothing(chip):
    workloads = {name: SUITE[name]() for name in ("bert-shaped", "resnet-shaped")}
    serialized, feeds = workloads["resnet-shaped"]
    any_batch = onnx.load_from_string(serialized)
    any_batch.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    workloads["a batch of any size"] = any_batch.SerializeToString(), feeds
    for name, kernels in compiled(chip, workloads).items():
        assert share_that_fills(kernels) >= 0.9, name
        assert all(x.code.registers <= 128 and not x.code.spills for x in kernels), name


@pytest.mark.parametrize("chip", CHIPS)
def test_training_spills_nothing(chip):
    tasks = {name: make() for name, make in TASKS.items()}
    for name, kernels in compile_training(chip, tasks, pyweb.SessionOptions()).kernels.items():
        assert kernels and not any(x.code.spills for x in kernels), name


def test_float16_and_4_bit_models_multiply_on_matrix_units(monkeypatch):
    monkeypatch.setenv("PYWEB_BACKEND", "dawn")
    names = ("float16 bert-shaped", "float16 resnet-shaped", "4-bit layers, 128 rows")
    for name, kernels in compiled("navi31", {name: SUITE[name]() for name in names}).items():
        assert share_on_matrix_units(kernels) >= 0.9, name
        assert not any(x.code.spills for x in kernels), name


def test_a_few_long_rows_are_shared_out():
    length = 262_144
    one = {"one": np.ones(length, np.float32)}
    workloads = {
        "decoding": attention(queries=1, keys=4096, width=64),
        "norm": workload("y = LayerNormalization(x, one)", {"x": (32, length)}, one),
        "vocabulary": workload("y = ArgMax <axis = 1> (x)", {"x": (1, 152_000)}),
    }
    for name, kernels in compiled("navi21", workloads).items():
        assert share_that_fills(kernels) >= 0.9, name
        assert busiest(kernels).workgroups >= FULL


def test_instructions_for_each_multiply_add():
    half = {"b": noise(1024, 1024, dtype=np.float16)}
    workloads = {
        "token": quantized(rows=1, depth=576, width=1536),
        "prompt": quantized(rows=128, depth=576, width=1536),
        "float16": workload("y = MatMul(a, b)", {"a": (1024, 1024)}, half, np.float16),
    }
    found = compiled("navi21", workloads, fast_float16="1")
    for name, most in {"token": 2.5, "prompt": 0.55, "float16": 0.7}.items():
        assert 0.25 <= busiest(found[name]).code.density <= most, name


def test_the_command_says_that_it_measures_no_gpu_time(tmp_path, capsys):
    path = tmp_path / "results.json"
    flags = ["--offline", "--chip", "renoir", "-k", "512x512x512", "--repeats", "1"]
    assert main(["bench", *flags, "--json", str(path)]) == 0
    assert NOTICE in capsys.readouterr().out
    (chip,) = json.loads(path.read_text())["chips"]
    ((kernel,),) = chip["kernels"].values()
    assert (kernel["name"], kernel["operations"]) == ("matmul/tiled", 2 * 512**3)
    assert [set(times) for times in chip["host_times"].values()] == [{"pyweb", "peer"}]


def test_a_driver_that_executes_nothing_gives_no_result(tmp_path):
    onnx.save(model_of("y = Relu(x)", {"x": noise(5)}), path := tmp_path / "model.onnx")
    variables = environment("navi21")
    del variables["PYWEB_UNCHECKED"]
    command = [sys.executable, "-m", "pyweb.host", "run", path]
    process = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (1, "")
    assert "did not finish" in process.stderr


def profiled_seconds(ticks):
    """Profiles one dispatch. The stub writes no timestamps, so these are read in their place."""
    feeds, read = {"x": noise(5)}, Queue.read
    inspector = Inspector(session_of(model_of("y = Relu(x)", feeds)))

    def read_ticks(queue, buffer, sizes, receipt):
        chunks = read(queue, buffer, sizes, receipt)
        return [bytearray(np.uint64(ticks).tobytes())] if sizes == [16] else chunks

    with mock.patch.object(Queue, "read", read_ticks):
        (cost,) = inspector.profile(feeds, repeats=1, timeline=None)
    return cost.seconds


def test_timestamps_are_scaled_by_the_queues_period():
    """An RX 6800's counter runs at 100 MHz."""
    assert on_stub("navi21", functools.partial(profiled_seconds, [7, 1007])) == pytest.approx(1e-5)
