"""Replays an export in a process that cannot import the code that made it."""

import pickle
import sys
from pathlib import Path

FORBIDDEN = ("frontend", "compiler", "kernels", "library", "loader", "shaders", "ir.tensor")


def main(folder):
    # Importing a module that is None in this table is an ImportError.
    for name in (*(f"pyweb.{x}" for x in FORBIDDEN), "onnx", "minijinja"):
        assert name not in sys.modules
        sys.modules[name] = None

    from pyweb._waiting import block
    from pyweb.devices.native import open_gpu
    from pyweb.executor.executor import Executor
    from pyweb.executor.plan_cache import PlanCache
    from pyweb.executor.programs import ProgramCache
    from pyweb.executor.supplier import StoredWeights
    from pyweb.plan.stored import StoredFiles, parse_manifest

    async def read(name):
        return memoryview((folder / name).read_bytes())

    manifest = parse_manifest((folder / "model.json").read_bytes())
    files = StoredFiles(manifest, read)
    plans = PlanCache.of(block(files.plans(software=True, features=(), adapter="")))
    executor = Executor(ProgramCache(block(open_gpu(None))), StoredWeights(files), plans=plans)
    runs = pickle.loads((folder / "runs").read_bytes())
    results = [block(executor.run(manifest["entry"], feeds)) for feeds in runs]
    (folder / "results").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
