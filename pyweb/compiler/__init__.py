"""Compiles a function into a plan. `compile` is the entry point, and `driver` lists its steps.

`in_slices` lets the loader compute a large weight piece by piece, as the compiler would a tensor.
`describe` names a node as a plan's errors do.
"""

from pyweb.compiler.driver import compile
from pyweb.compiler.interface import describe
from pyweb.compiler.splitting import in_slices

__all__ = ["compile", "describe", "in_slices"]
