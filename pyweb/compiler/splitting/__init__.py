"""Computes in tiles what is larger than one binding. All shapes must be static.

| module | its job |
|---|---|
| `splitter` | visits each tensor, and decides how it is computed |
| `tiles` | holds the tiles, and reads any box of a tensor from them |
| `grids` | boxes, grids of them, and the choice of a grid |
| `footprints` | what a box of each primitive reads: a new primitive adds a case there |
| `folds` | rewrites a primitive that folds more than a binding into each element |
| `recurrences` | cuts a recurrence along time |
| `gathers`, `reshapes` | the two primitives whose boxes do not follow axes |
"""

from pyweb.compiler.splitting.splitter import split
from pyweb.compiler.splitting.tiles import in_slices

__all__ = ["in_slices", "split"]
