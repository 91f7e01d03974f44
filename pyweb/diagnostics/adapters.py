"""The adapters of this machine."""

from pyweb.devices.protocol import Adapter


def adapters() -> list[Adapter]:
    """Best first."""
    from pyweb.devices import native

    return native.adapters()
