"""Stands in for an onnxruntime that is not installed, with modules made of pyweb's own names."""

import importlib.abc
import importlib.machinery
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import pyweb
from pyweb.api.device import DeviceLike
from pyweb.dropin.errors import COUNTERPARTS
from pyweb.dropin.type_helper import TypeHelper

VERSION = "1.32.0"  # of the API. Libraries compare it with what they need.


def stand_in(wanted: Callable[[], DeviceLike], changes: ExitStack) -> None:
    finder = _Finder(_contents(wanted))
    _forget(finder.contents)  # an import that has failed may have left some
    sys.meta_path.insert(0, finder)
    changes.callback(sys.meta_path.remove, finder)
    changes.callback(_forget, finder.contents)


def _forget(modules: Iterable[str]) -> None:
    for name in modules:
        sys.modules.pop(name, None)


def _contents(wanted: Callable[[], DeviceLike]) -> dict[str, dict[str, Any]]:
    """Returns the attributes of each stand-in module, by the module's name."""

    class InferenceSession(pyweb.InferenceSession):
        """A session on WebGPU, whichever providers it is asked for."""

        def __init__(
            self, path_or_bytes: Any, sess_options: Any = None, *providers: Any, **others: Any
        ) -> None:
            super().__init__(path_or_bytes, sess_options, device=wanted())

        def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
            """Has no effect."""

    InferenceSession.__module__, InferenceSession.__qualname__ = "onnxruntime", "InferenceSession"
    about = {"__version__": VERSION, "version": VERSION, "package_name": "onnxruntime"}
    names = {name: getattr(pyweb, name) for name in pyweb.__all__} | about
    names |= {"InferenceSession": InferenceSession, "get_version_string": lambda: VERSION}
    state = names | {name: own for own, theirs in COUNTERPARTS.items() for name in theirs}
    return {
        "onnxruntime": names,
        "onnxruntime.capi": {},
        "onnxruntime.capi._pybind_state": state,
        "onnxruntime.capi.build_and_package_info": about,
        "onnxruntime.capi.onnxruntime_inference_collection": names,
        "onnxruntime.capi.onnxruntime_pybind11_state": state,
        "onnxruntime.transformers": {},
        "onnxruntime.transformers.io_binding_helper": {"TypeHelper": TypeHelper},
    }


class _Distribution(importlib.metadata.Distribution):
    """Tells `importlib.metadata`, and so micropip, that onnxruntime is installed."""

    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {VERSION}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(pyweb.__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def __init__(self, contents: dict[str, dict[str, Any]]) -> None:
        self.contents = contents

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.contents:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.contents[module.__name__])
        for name in self.contents:  # as in onnxruntime, `capi` needs no import of its own
            if name.rpartition(".")[0] == module.__name__ and ".capi" in name:
                importlib.import_module(name)

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        return [_Distribution()] if getattr(context, "name", None) in (None, "onnxruntime") else []
