"""Turns wgpu's errors into pyweb's."""

import wgpu

from pyweb.devices.native import forking
from pyweb.errors import DeviceError, DeviceLostError, OutOfMemoryError


class Translated:
    """Translates the errors of a block, and remembers a loss. A forked child cannot enter."""

    lost = False

    def __enter__(self) -> None:
        forking.check_not_inherited()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.lost |= isinstance(error, DeviceLostError)
        if not isinstance(error, wgpu.GPUError | wgpu.GPUPipelineError | RuntimeError):
            return
        reason = " ".join(str(error).split())
        if isinstance(error, MemoryError) or "not enough memory" in reason.lower():
            raise OutOfMemoryError(f"the device has no memory left: {reason}") from error
        if self.lost or "is lost" in reason.lower():
            self.lost = True
            raise DeviceLostError(f"the device was lost: {reason}") from error
        raise DeviceError(f"the device refused a command: {reason}") from error
