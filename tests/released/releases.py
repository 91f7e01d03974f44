"""The folders that `write.py` has made, one for each release."""

from pathlib import Path


def releases_with(name):
    """Returns the folders that have a file or a folder of this name."""
    return sorted(path.parent for path in Path(__file__).parent.glob(f"*/{name}"))
