"""The optional features that kernels may use. `features.json` lists them, for both hosts.

It gives each one's name in WebGPU, if a device must ask for it, and the WGSL that turns it on.
A device has a "matrix" feature for each kind of matrix unit, such as "matrix:f16:f32:16x16x16:32".
That names the type of the factors and of the sum, M×N×K, and the most invocations in a subgroup.
"""

import json
import re
from collections.abc import Iterable
from importlib.resources import files

TEXT = files("pyweb.devices").joinpath("features.json").read_text("utf-8")
FEATURES: dict[str, dict[str, str]] = json.loads(TEXT)
WEBGPU_NAMES = {name: x["webgpu"] for name, x in FEATURES.items() if "webgpu" in x}
LARGEST_SUBGROUP = 64  # that a kernel for matrix units is written for


def directives(features: Iterable[str]) -> str:
    """Returns the WGSL that turns features on. It is one line, so line numbers stay as they are."""
    return "".join(FEATURES[name.partition(":")[0]]["directive"] + " " for name in features)


def has_cheap_broadcast(name: str, driver: str) -> bool:
    """Returns whether a software adapter has subgroups of eight or more, with cheap broadcasts.

    That was measured for lavapipe 26, whose subgroup is one vector of the processor.
    """
    version = re.search(r"Mesa (\d+)", driver)
    return bool(re.match(r"llvmpipe.* (256|512) bits", name) and version and int(version[1]) >= 26)


def matrix_features(factor: str, result: str, shape: Iterable[int], subgroup: int) -> set[str]:
    """Returns the features of a matrix unit. A kernel for larger subgroups runs on it too."""
    unit = f"matrix:{factor}:{result}:{'x'.join(map(str, shape))}"
    return {f"{unit}:{size}" for size in (subgroup, max(subgroup, LARGEST_SUBGROUP))}
