"""Many scalar functions inlined into one loop, which a compiler must get through."""

from tests.graphs import ints, noise
from tests.hard_cases import hard_case

FEEDS = {"x": 1 + abs(noise(3, 20)) / 4, "z": noise(3, 20, seed=1) / 2}
FORMULAS = {
    "powers": "a = Pow(x, z) b = Pow(a, z) c = Pow(b, x) q = Pow(c, z)",
    "circular functions": "a = Sin(x) b = Cos(a) c = Sin(b) q = Tan(c)",
}


def cases():
    for name, body in FORMULAS.items():
        summed = f"{body} y = ReduceSum(q, last)"
        yield hard_case(f"a sum of {name}", summed, [FEEDS], {"last": ints(1)})
    x, indices = noise(2, 3, 2, 3, 2, 3, 4), noise(64, 7, dtype="int64") % 2
    yield hard_case(
        "many checked indices", "g = GatherND(x, i) y = ReduceSum(g)", [{"x": x, "i": indices}]
    )
