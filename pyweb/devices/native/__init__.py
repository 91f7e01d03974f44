"""The device protocol on wgpu-py."""

from pyweb.devices.native.opening import adapters, open_gpu, wrap

__all__ = ["adapters", "open_gpu", "wrap"]
