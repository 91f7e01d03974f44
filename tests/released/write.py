"""Writes the files by which later versions are held to a release.

Install the release in an environment of its own. Then, from `tests/`, so that the checkout's pyweb
is not the one imported:

    RELEASE_ENVIRONMENT/bin/python -m released.write

This makes `released/VERSION/`. Commit it, empty `unreleased.txt`, and never write it again.
`candidates_by_key` reads the release's private modules, and may need adapting to a new one.
"""

import json
import pickle
import tempfile
from pathlib import Path

import onnx
from graphs import model_of, noise
from pyweb.host.cli import main

import pyweb
from pyweb.diagnostics.explain import explain

from .checkpoints import write_checkpoints
from .surface import public_surface

ADAPTER = "ADAPTER"  # the tests put their own adapter's name in its place
ATTENTION = (
    "t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
)
CONV = "y = Conv <pads = [1, 1, 1, 1]> (x, w)"
DEPTHWISE = "y = Conv <group = 8, pads = [1, 1, 1, 1]> (x, w)"
POOL = "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)"

# Each has a body, the shapes of its inputs, and those of its weights.
TUNED_MODELS = {
    "matmul": ("y = MatMul(x, w)", {"x": [40, 16]}, {"w": [16, 24]}),
    "matmul-dynamic": ("y = MatMul(x, w)", {"x": ["n", 16]}, {"w": [16, 24]}),
    "matmul-batched": ("y = MatMul(a, b)", {"a": [2, 12, 8], "b": [2, 8, 20]}, {}),
    "gemv": ("y = MatMul(x, w)", {"x": [1, 32]}, {"w": [32, 16]}),
    "conv": (CONV, {"x": [1, 4, 6, 6]}, {"w": [8, 4, 3, 3]}),
    "conv-dynamic": (CONV, {"x": [1, 4, "n", 6]}, {"w": [8, 4, 3, 3]}),
    "conv-pointwise": ("y = Conv(x, w)", {"x": [1, 8, 6, 6]}, {"w": [12, 8, 1, 1]}),
    "depthwise": (DEPTHWISE, {"x": [1, 8, 6, 6]}, {"w": [8, 1, 3, 3]}),
    "pool": (POOL, {"x": [1, 4, 8, 8]}, {}),
    "pool-dynamic": (POOL, {"x": ["n", 4, 8, 8]}, {}),
    "attention": (ATTENTION, {name: [1, 2, 12, 8] for name in "qkv"}, {}),
    "attention-dynamic": (ATTENTION, {name: [1, 2, "n", 8] for name in "qkv"}, {}),
    "attention-split": (ATTENTION, {"q": [1, 2, 1, 8], "k": [1, 2, 24, 8], "v": [1, 2, 24, 8]}, {}),
    "transpose": ("y = Transpose(x)", {"x": [40, 48]}, {}),
    "transpose-dynamic": ("y = Transpose(x)", {"x": ["n", 48]}, {}),
    "reduce": ("y = ReduceSum(x)", {"x": [6, 40]}, {}),
    "normalize": ("y = LayerNormalization(x, w)", {"x": ["n", 40]}, {"w": [40]}),
    "softmax": ("y = Softmax(x)", {"x": [6, 40]}, {}),
    "softmax-dynamic": ("y = Softmax(x)", {"x": [6, "n"]}, {}),
}
DYNAMIC_SIZE = 20


def write_tuning(folder):
    """Writes the models, their tuning file, and which command line meets which of its entries."""
    (folder / "models").mkdir()
    tuning_file = folder / "tuning.json"
    cases, entries = [], {}
    for name, (body, inputs, weights) in TUNED_MODELS.items():
        feeds = {
            input_name: noise(*[DYNAMIC_SIZE if size == "n" else size for size in shape])
            for input_name, shape in inputs.items()
        }
        constants = {weight: noise(*shape) for weight, shape in weights.items()}
        path = folder / "models" / f"{name}.onnx"
        onnx.save(model_of(body, feeds, constants, axes=inputs), path)
        for variants in ("hardware", "software"):
            flags = ["--variants", variants]
            if any("n" in shape for shape in inputs.values()):
                flags += ["--dim", f"n={DYNAMIC_SIZE}"]
            output = ["-o", str(tuning_file), "--as", ADAPTER, "--seconds", "600"]
            assert main(["tune", str(path), *flags, *output]) == 0
            candidates = candidates_by_key(path, feeds, variants)
            cases.append({"model": path.name, "flags": " ".join(flags), "keys": list(candidates)})
            entries |= candidates
    store_other_tilings(tuning_file, entries)
    (folder / "tuning-cases.json").write_text(json.dumps(cases, indent=1) + "\n", "utf-8")


def candidates_by_key(path, feeds, variants):
    """Returns the tilings that the tuner tries for each kernel. The rules' choice is the first."""
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.variants", variants)
    session = pyweb.InferenceSession(path, options, device="webgpu")
    tunables = [kernel.dispatch.tunable for kernel in explain(session, feeds).kernels]
    return {tunable.key: tunable.candidates for tunable in tunables if tunable}


def store_other_tilings(tuning_file, candidates):
    """Replaces each winner that the rules would choose anyway, since it never shows as tuned."""
    content = json.loads(tuning_file.read_bytes())
    winners = content["adapters"][ADAPTER]
    assert winners.keys() == candidates.keys()
    for number, (key, (default, *others)) in enumerate(candidates.items()):
        if winners[key] == default:
            winners[key] = others[number % len(others)]
    content["adapters"] = {ADAPTER: winners}
    tuning_file.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


class RelativePathPickler(pickle.Pickler):
    """Stores a path as its file name alone, so that a test can open it in any folder."""

    def reducer_override(self, value):
        return Path(value.name).__reduce__() if isinstance(value, Path) else NotImplemented


def session_options():
    """Returns options in which no field has its default."""
    options = pyweb.SessionOptions(
        graph_optimization_level=pyweb.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        enable_profiling=True,
        profile_file_prefix="released",
        log_severity_level=3,
        logid="session",
        enable_cpu_mem_arena=False,
        enable_mem_pattern=False,
        enable_mem_reuse=False,
        execution_mode=pyweb.ExecutionMode.ORT_PARALLEL,
        execution_order=pyweb.ExecutionOrder.PRIORITY_BASED,
        inter_op_num_threads=2,
        intra_op_num_threads=3,
        log_verbosity_level=1,
        optimized_model_filepath="optimized.onnx",
        use_deterministic_compute=True,
        use_per_session_threads=False,
    )
    options.add_session_config_entry("pyweb.variants", "hardware")
    options.add_session_config_entry("pyweb.float32_activations", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_free_dimension_override_by_name("rows", 3)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
    return options


def run_options():
    options = pyweb.RunOptions(
        terminate=True,
        logid="run",
        log_severity_level=3,
        log_verbosity_level=1,
        only_execute_path_to_fetches=True,
    )
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def write_pickles(folder):
    folder.mkdir()
    body, axes = "p = MatMul(x, w) y = Relu(p)", {"x": ["batch", "rows", 4]}
    model = model_of(body, {"x": noise(2, 3, 4)}, {"w": noise(4, 5)}, axes=axes)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    data, path = model.SerializeToString(), folder / "model.onnx"
    path.write_bytes(data)
    gpu, cpu, limit = "WebGpuExecutionProvider", "CPUExecutionProvider", {"gpu_mem_limit": 2**26}
    session = pyweb.InferenceSession
    objects = {
        "session-defaults": session(data),
        "session-bytes": session(data, session_options(), [(gpu, limit), cpu], strict=True),
        "session-path": session(path, session_options(), [gpu, cpu], [limit, {}], device="webgpu"),
        "session-device": session(data, device=pyweb.Device()),
        "session-cpu": session(data, session_options(), device="cpu"),
        "session-cpu-provider": session(str(path), providers=[cpu]),
        "session-options": session_options(),
        "run-options": run_options(),
    }
    for name, value in objects.items():
        with (folder / f"{name}.pickle").open("wb") as file:
            RelativePathPickler(file).dump(value)


def write_release():
    target = Path(__file__).parent / pyweb.__version__
    if target.exists():
        raise SystemExit(f"{target} exists. A release's files are written once.")
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        folder = Path(work, "new")
        folder.mkdir()
        (folder / "surface.txt").write_text("\n".join(public_surface()) + "\n", "utf-8")
        write_pickles(folder / "pickles")
        write_checkpoints(folder / "checkpoints")
        write_tuning(folder)
        folder.rename(target)


if __name__ == "__main__":
    write_release()
