"""Runs a command on AMD's Vulkan driver, over a kernel stub that executes nothing.

Shaders are compiled and the host does all its work, but the GPU takes no time and writes nothing.
It needs Debian 12, from whose backports the driver is unpacked into the cache.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from pyweb._cache import cache

from ...tools import call

CHIPS = {
    "navi21": "discrete",
    "renoir": "integrated",
    "navi31": "discrete",
    "vangogh": "integrated",
}
_PACKAGES = ("mesa-vulkan-drivers", "mesa-drm-shim", "libdrm2", "libdrm-amdgpu1")
_SUITE = "bookworm-backports"


def _unpack(target: Path) -> None:
    """Downloads the packages from the machine's own mirror, and leaves apt's state alone."""
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm")
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        folder = Path(work)
        (folder / "lists" / "partial").mkdir(parents=True)
        sources = [f"deb {mirror} {_SUITE} main\n" for mirror in sorted(mirrors.split())[:1]]
        (folder / "sources.list").write_text("".join(sources), "utf-8")
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": folder / "lists",
            "Dir::Cache": folder,
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        call("apt-get", *options, "update")
        call("apt-get", *options, "-t", _SUITE, "download", *_PACKAGES, cwd=folder)
        for package in folder.glob("*.deb"):
            call("dpkg", "-x", package, folder / "root")
        driver = {"library_path": "libvulkan_radeon.so", "api_version": "1.3.0"}
        manifest = {"file_format_version": "1.0.0", "ICD": driver}
        (folder / "root" / "radv.json").write_text(json.dumps(manifest), "utf-8")
        if not target.exists():  # another process may have been faster
            (folder / "root").rename(target)


def environment(chip: str) -> dict[str, str]:
    """Returns the variables under which a new process finds this chip, and no other adapter."""
    root = cache("drivers") / "radv"
    if not root.exists():
        _unpack(root)
    (stub,) = root.glob("usr/lib/*/libamdgpu_noop_drm_shim.so")
    return {
        "XDG_RUNTIME_DIR": str(root),
        **os.environ,
        "AMDGPU_GPU_ID": chip,
        "LD_LIBRARY_PATH": str(stub.parent),
        "LD_PRELOAD": str(stub),
        "MESA_SHADER_CACHE_DISABLE": "true",
        "PYWEB_UNCHECKED": "1",
        "VK_ICD_FILENAMES": str(root / "radv.json"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="stub-gpu", description=__doc__)
    parser.add_argument("chip", choices=CHIPS)
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    os.execvpe(given.program, [given.program, *given.arguments], environment(given.chip))
