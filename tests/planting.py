"""Plants a fault in one kernel."""

import dataclasses
from unittest import mock

from pyweb.kernels.codegen.wgsl import render


def planted(template, replacement="(1.5 * result[1])"):
    """While it is entered, that template's programs store a wrong value in every fourth column."""

    def faulty(key):
        program = render(key)
        wgsl = program.wgsl.replace("result[1]", replacement)
        return dataclasses.replace(program, wgsl=wgsl) if key.template == template else program

    return mock.patch("pyweb.compiler.gpu_stage.render", faulty)
