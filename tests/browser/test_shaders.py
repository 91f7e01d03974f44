"""Chromium's WGSL compiler is stricter than wgpu's."""

import shutil

from playwright.sync_api import sync_playwright

from pyweb.diagnostics.explain import explain
from tests.graphs import session_of
from tests.kernel_cases import KERNEL_CASES

COMPILE = """async shaders => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const problems = [];
    for (const [name, code] of shaders) {
        const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
        problems.push(...messages.map(m => `${name}, line ${m.lineNum}: ${m.message}`));
    }
    return problems;
}"""


def test_every_variant_compiles(server):
    shaders = [
        (case.name, kernel.wgsl)
        for case in KERNEL_CASES
        for kernel in explain(session_of(case.model, case.variants), case.feeds).kernels
    ]
    with sync_playwright() as playwright:
        path, flags = shutil.which("chromium"), ["--enable-unsafe-webgpu"]
        page = playwright.chromium.launch(executable_path=path, args=flags).new_page()
        page.goto(server)
        assert page.evaluate(COMPILE, shaders) == []
