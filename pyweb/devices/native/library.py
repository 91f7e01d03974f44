"""Loads wgpu-native, and gives access to its C functions.

wgpu-py has cffi parse the library's header in Python, at every import and again for each new type
that it names. That takes about a second in all. So the header is compiled once, into the cache, and
wgpu-py is handed the result while it is imported.
"""

import contextlib
import hashlib
import runpy
import tempfile
from pathlib import Path
from typing import Any

import cffi.recompiler

from pyweb._cache import cache

_FFI = cffi.FFI


def _compiled(header: str) -> Any:
    """Returns cffi's compiled form of a header, from the cache if it is there."""
    name = hashlib.sha256(f"{cffi.__version__} {header}".encode()).hexdigest()[:16] + ".py"
    with contextlib.suppress(OSError, SyntaxError, KeyError):
        return runpy.run_path(str(cache("headers") / name))["ffi"]
    parser = _FFI()
    parser.cdef(header)
    parser.set_source("wgpu_header", None)
    with (
        contextlib.suppress(OSError),
        tempfile.TemporaryDirectory(dir=cache("headers")) as folder,
    ):
        draft = Path(folder, name)
        cffi.recompiler.make_py_source(parser, "wgpu_header", str(draft))
        return runpy.run_path(str(draft.replace(cache("headers") / name)))["ffi"]
    return parser  # the cache is read-only


class _CompiledFFI:
    """Stands in for `cffi.FFI`."""

    def cdef(self, header: str) -> None:
        self._ffi = _compiled(header)

    def set_source(self, name: str, source: None) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(self._ffi, name))
        return getattr(self, name)


cffi.FFI = _CompiledFFI
try:
    from wgpu.backends.wgpu_native import _api
finally:
    cffi.FFI = _FFI

ffi = _api.ffi
lib = _api.lib  # its functions only log an error
checked = _api.libf  # the same functions, which raise it
