"""The programs that are timed. The same code runs on pyweb's arrays, tinygrad's and NumPy's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_STEP, _SOFTENING = 0.01, 0.1
_TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


class Program(NamedTuple):
    """A function that returns a tuple of arrays, and the shapes of its arguments."""

    function: Callable[..., tuple[Any, ...]]
    shapes: tuple[tuple[int, ...], ...]

    def arguments(self) -> list[Any]:
        rng = np.random.default_rng(0)
        return [rng.random(shape, np.float32) for shape in self.shapes]


def distances(a: Any, b: Any) -> tuple[Any, ...]:
    return (((a[:, None] - b) ** 2).sum(axis=-1) ** 0.5,)


def n_body(positions: Any, velocities: Any, masses: Any) -> tuple[Any, ...]:
    offsets = positions - positions[:, None]
    pulls = masses * ((offsets**2).sum(axis=-1) + _SOFTENING) ** -1.5
    velocities = velocities + _STEP * (offsets * pulls[:, :, None]).sum(axis=1)
    return positions + _STEP * velocities, velocities


def blur(image: Any) -> tuple[Any, ...]:
    """Blurs [height, width, 3] by a Gaussian of five taps, along one axis and then the other."""
    height, width = (size - len(_TAPS) + 1 for size in image.shape[:2])
    rows: Any = sum(tap * image[i : i + height] for i, tap in enumerate(_TAPS))
    return (sum(tap * rows[:, i : i + width] for i, tap in enumerate(_TAPS)),)


PROGRAMS = {
    "distances": Program(distances, ((1024, 32), (1024, 32))),
    "n-body": Program(n_body, ((1024, 3), (1024, 3), (1024,))),
    "blur": Program(blur, ((1024, 1024, 3),)),
}
