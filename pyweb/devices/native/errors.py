"""Turns a backend's errors into pyweb's."""

from pyweb.devices.native import exiting, forking
from pyweb.devices.native.backend import Backend
from pyweb.errors import DeviceError, DeviceLostError, OutOfMemoryError


class Translated:
    """Translates the errors of a block, and remembers a loss. A forked child cannot enter."""

    def __init__(self, backend: Backend) -> None:
        self.lost = False
        self._errors = backend.wgpu.GPUError, backend.wgpu.GPUPipelineError, RuntimeError

    def __enter__(self) -> None:
        forking.check_not_inherited()
        exiting.enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        exiting.leave()
        self.lost |= isinstance(error, DeviceLostError)
        if not isinstance(error, self._errors):
            return
        reason = " ".join(str(error).split())
        if isinstance(error, MemoryError) or "not enough memory" in reason.lower():
            raise OutOfMemoryError(f"the device has no memory left: {reason}") from error
        if self.lost or "is lost" in reason.lower():
            self.lost = True
            raise DeviceLostError(f"the device was lost: {reason}") from error
        raise DeviceError(f"the device refused a command: {reason}") from error
