"""Where downloads, exported models and other files that can be made again are kept."""

import os
from pathlib import Path


def cache(name: str) -> Path:
    """Returns the cache's subfolder of this name, and creates it if it is missing."""
    folder = Path(os.environ.get("PYWEB_CACHE", Path.home() / ".cache" / "pyweb")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
