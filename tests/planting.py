"""Plants a fault in one kernel."""

from unittest import mock

from pyweb.kernels.wgsl import render


def planted(template):
    """While it is entered, that template's programs store half as much again."""

    def faulty(key):
        text = render(key)
        return text.replace("result[1]", "(1.5 * result[1])") if key.template == template else text

    return mock.patch("pyweb.runtime.caches.render", faulty)
