"""Cases that only the doctor needs, since the tests reach these kernels in other ways.

They are for a cache's write, a recurrent gradient, GGUF's formats and register blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import pyweb

from .case import Case
from .graphs import TRAINING, Array, Arrays, ints, noise
from .kernel_cases import of_quantized_weights

# For each type of block: its elements, its bytes, and where its float16 scales are.
_GGUF_BLOCKS = {
    "q4_0": (32, 18, [0]),
    "q4_1": (32, 20, [0, 2]),
    "q5_0": (32, 22, [0]),
    "q5_1": (32, 24, [0, 2]),
    "q8_0": (32, 34, [0]),
    "iq4_nl": (32, 18, [0]),
    "iq4_xs": (256, 136, [0]),
    "q2_k": (256, 84, [80, 82]),
    "q3_k": (256, 110, [108]),
    "q4_k": (256, 144, [0, 2]),
    "q5_k": (256, 176, [0, 2]),
    "q6_k": (256, 210, [208]),
}
_MOST_USED = ("q4_0", "q8_0", "q4_k", "q6_k")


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


def _gguf_case(kernel: str, name: str, node: str, feeds: Arrays) -> Case:
    """Returns a case in which `node` reads `w`, a matrix [37, 512] of random blocks."""
    elements, size, scales = _GGUF_BLOCKS[name]
    random = np.random.default_rng(size)
    blocks = random.integers(0, 256, (37 * 512 // elements, size), np.uint8)
    for offset in scales:
        blocks.view(np.float16)[:, offset // 2] = random.uniform(0.2, 1, len(blocks)) / elements
    body = f'w = DequantizePacked <format = "gguf:{name}", shape = [37, 512]> (blocks) {node}'
    return Case(kernel, name, body, feeds, {"blocks": blocks.ravel()}, opset=29)


def _gguf() -> Iterator[Case]:
    for name in _GGUF_BLOCKS:
        yield _gguf_case("gather/quantized", name, "y = Gather(w, i)", {"i": ints(36, 0, -2, 5)})
    product = "y = Gemm <transB = 1> (a, w)"
    for name in _MOST_USED:
        yield of_quantized_weights(_gguf_case("matmul/gemv", name, product, {"a": noise(1, 512)}))
        prompt = _gguf_case("matmul/tiled", name, product, {"a": noise(19, 512)})
        yield prompt
        yield replace(prompt, kernel="matmul/registers")


def further_cases() -> Iterator[Case]:
    yield from _gguf()
    body = "d = Sub(a, b) y = ReduceL1 <keepdims = 0> (d, last)"
    pairs = {"a": noise(70, 1, 65), "b": noise(61, 65)}
    yield Case("blocks/registers", "distances", body, pairs, {"last": ints(2)})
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
