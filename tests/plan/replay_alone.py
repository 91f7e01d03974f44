"""Replays stored plans in a process that cannot import the code that made them."""

import pickle
import sys
from pathlib import Path

FORBIDDEN = ("frontend", "compiler", "kernels", "library", "engine", "shaders", "ir.tensor")


def main(folder):
    # Importing a module that is None in this table is an ImportError.
    for name in (*(f"pyweb.{x}" for x in FORBIDDEN), "onnx", "minijinja"):
        assert name not in sys.modules
        sys.modules[name] = None

    from pyweb._waiting import block
    from pyweb.devices.native import open_gpu
    from pyweb.plan.folder import read_plans
    from pyweb.runtime import transfer
    from pyweb.runtime.executor import Executor
    from pyweb.runtime.programs import ProgramCache

    programs, results = ProgramCache(block(open_gpu(None))), []
    for plans, runs, state in pickle.loads((folder / "jobs").read_bytes()):
        stored = read_plans(plans)
        executor = Executor.of_stored(stored, programs)
        state = {name: transfer.copy(x, programs.gpu) for name, x in state.items()}
        results.append([block(executor.run(stored.entry, feeds | state)) for feeds in runs])
        executor.close()
    (folder / "results").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
