"""Version and build information."""

import platform
import sys

import numpy as np

__version__ = "0.1.0"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    python = f"Python {platform.python_version()} on {sys.platform}"
    return f"pyweb {__version__}, pure {python}, NumPy {np.__version__}"
