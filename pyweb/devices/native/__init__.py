"""The device protocol on the desktop, through wgpu or Dawn."""

from pyweb.devices.native.opening import adapters, open_gpu, wrap

__all__ = ["adapters", "open_gpu", "wrap"]
