"""Every error pyweb raises. A message names the place, the fact and the way out."""

import os
import traceback

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """The base of all pyweb errors."""

    def _render_traceback_(self) -> list[str]:
        """Returns what IPython shows: the caller's frames and the message, and none of pyweb's."""
        frames = traceback.extract_tb(self.__traceback__)
        shown = [
            frame
            for frame in frames
            if not frame.filename.startswith(_PACKAGE) and "IPython" not in frame.filename
        ]
        lines = [text.rstrip() for text in traceback.format_list(shown)]
        return [*lines, f"{type(self).__name__}: {self}"]


class ModelError(Error):
    """The model cannot be fetched or read, or contradicts itself."""


class InputError(Error):
    """An argument or a fed array does not suit the model. The session stays usable."""


class UnsupportedError(Error):
    """The model is valid, but uses an operator, attribute or type that pyweb lacks."""


class OutOfMemoryError(Error):
    """A tensor is larger than the device allows, or the device has no memory left."""


class DeviceError(Error):
    """No suitable WebGPU adapter was found, or the device refused a command."""


class DeviceLostError(DeviceError):
    """The device was reset or removed while in use."""


def index_out_of_range(size: int) -> str:
    """Returns the message for a bad index, which NumPy and the GPU must report alike."""
    return f"an index is outside [{-size}, {size - 1}], the range of the axis it picks from"
