import pytest

import pyweb


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each readback from the default device."""
    gpu, sizes = pyweb.Device._default()._gpu, []
    read = gpu.read
    monkeypatch.setattr(gpu, "read", lambda *args: sizes.append(sum(args[1])) or read(*args))
    return sizes
