"""Fuzzes the ONNX reader against `onnx`'s own: python -m tests.fuzz_reader -max_total_time=1800

It needs atheris, and takes libFuzzer's flags.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["pyweb.frontend.onnx.reader", "pyweb.frontend.onnx.passes.functions"]
):
    from tests.reading import SAMPLES, assert_read_as_by_onnx

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(SAMPLES):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([*sys.argv, corpus], assert_read_as_by_onnx)
        atheris.Fuzz()
