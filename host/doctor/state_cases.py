"""Cases for the kernels that only generating and training use: a cache's write, and a gradient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import pyweb

from .case import Case
from .graphs import TRAINING, Array, Arrays, ints, noise


@dataclass(frozen=True, eq=False)
class InPlaceCase(Case):
    """Binds `y` to the memory of the input `cache`, as a decoder does."""

    def kernels(self, session: pyweb.InferenceSession) -> tuple[str, ...]:
        return (self.kernel,)  # `explain` knows no bindings

    def run(self, session: pyweb.InferenceSession, feeds: Arrays) -> Array:
        assert session.device
        binding = session.io_binding()
        for name, x in feeds.items():
            binding.bind_cpu_input(name, x)
        cache = pyweb.OrtValue.ortvalue_from_numpy(feeds["cache"], session.device)
        binding.bind_ortvalue_input("cache", cache)
        binding.bind_ortvalue_output("y", cache)
        session.run_with_iobinding(binding)
        return np.asarray(cache.numpy())


def state_cases() -> Iterator[Case]:
    body = "y = TensorScatter(cache, rows, starts)"
    for dtype, width in [("float32", 7), ("float16", 12)]:
        cache, rows = (noise(2, 3, count, width, dtype=dtype) for count in (9, 4))
        feeds = {"cache": cache, "rows": rows, "starts": ints(5, 1)}
        yield InPlaceCase("update/direct", dtype, body, feeds, opset=24)
    body = f"""h = GRU <hidden_size = 6, linear_before_reset = 1> (x, w, r)
        y = {TRAINING}.Gradient <xs = ["x"], y = "h"> (x)"""
    constants = {"w": noise(1, 18, 5) / 2, "r": noise(1, 18, 6) / 4}
    feeds = {"x": noise(4, 3, 5)}
    yield Case(
        "linear_recurrence/stepwise", "GRU", body, feeds, constants, specials=("many zeros",)
    )
