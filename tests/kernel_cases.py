"""The doctor's kernel cases, for the tests of both hosts."""

import numpy as np
from pyweb.host.doctor.graphs import with_floats_as
from pyweb.host.doctor.kernel_cases import block_weights as block_weights
from pyweb.host.doctor.kernel_cases import kernel_cases

from tests.graphs import ort, reference

_CASES = kernel_cases()
# Of the tests' adapters only Dawn's has matrix units, so those cases run in `make test-dawn`.
KERNEL_CASES = [case for case in _CASES if case.needs != "matrix"]
MATRIX_CASES = [case for case in _CASES if case.needs == "matrix"]


def outside_oracle(case):
    """Returns a case's outputs by another program. The reference evaluator's windows are slow."""
    by_ort = any(word in case.body for word in ("Conv", "Pool", "GRU", "microsoft"))
    feeds = with_floats_as(np.float32, case.feeds)
    outputs = (ort if by_ort else reference)(case.float32_model, feeds)
    is_half = any(x.dtype == np.float16 for x in case.feeds.values())
    return [y.astype(np.float16) for y in outputs] if is_half else outputs
