"""Version and build information, and the settings of a build that mean nothing here."""

import platform
import sys

import numpy as np

__version__ = "0.1.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    python = f"Python {platform.python_version()} on {sys.platform}"
    return f"pyweb {__version__}, pure {python}, NumPy {np.__version__}"


def disable_telemetry_events() -> None:
    """Has no effect: pyweb sends none."""


def enable_telemetry_events() -> None:
    """Has no effect: pyweb sends none."""


def preload_dlls(*libraries: object, **named: object) -> None:
    """Has no effect: pyweb needs no CUDA."""
