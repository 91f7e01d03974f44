"""Finds the optional packages and the external programs that the commands need."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyweb


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turns a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise pyweb.Error(f'{error.name} is missing. Install pyweb\'s extra "{extra}".') from None


def call(
    program: str | Path,
    *arguments: str | Path,
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Runs a program quietly, and returns its output. An error quotes the end of that output."""
    found = shutil.which(program)
    if found is None:
        raise pyweb.Error(f"the program {program} is needed, and was not found.")
    process = subprocess.run(
        [found, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        output = " ".join((process.stderr or process.stdout).split())[-600:]
        raise pyweb.Error(f"{Path(program).name} failed: {output}")
    return process.stdout
