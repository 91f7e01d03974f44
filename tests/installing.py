"""Builds pyweb from a copy of the checkout, and runs it as installed."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def copy_checkout(target):
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


def build_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, copy_checkout(folder / "checkout"))
    shutil.rmtree(folder / "checkout")
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(package, target):
    """Returns a function that runs the installed command."""
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, package)
    path = {"PYTHONPATH": os.pathsep.join([str(target), sysconfig.get_path("purelib")])}
    # -S keeps the editable install of this checkout out of sight.
    command = [sys.executable, "-S", target / "bin" / "pyweb"]
    return lambda *arguments: run(*command, *arguments, cwd=target.parent, env=os.environ | path)
