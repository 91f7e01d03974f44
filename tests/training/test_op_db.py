"""The backend on PyTorch's own samples. `make test` takes a seeded few, `make test-models` all."""

import random

import pytest

pytestmark = pytest.mark.xdist_group("torch")


@pytest.fixture(scope="module")
def samples():
    """Importing them takes seconds, which collecting the tests should not."""
    from tests.training import op_samples

    return op_samples


def test_a_sample_of_operators_and_types_on_numpy(samples):
    mode = samples.CheckedOnNumPy()
    for op, dtype in random.Random(0).sample(samples.cases(), 200):
        mode.run(op, dtype, most=2)
    assert not mode.wrong
    assert len(mode.checked) > 90


def test_a_sample_of_operators_and_types_compiled(samples):
    for op, dtype in random.Random(0).sample(samples.compiled_cases(), 12):
        samples.check_compiled(op, dtype, most=1, device="webgpu")


@pytest.mark.models
def test_every_operator_and_type_on_numpy(samples):
    mode = samples.CheckedOnNumPy()
    for op, dtype in samples.cases():
        mode.run(op, dtype, most=8)
    assert not mode.wrong
    assert len(mode.checked) > 0.9 * len(samples.OPERATORS)


@pytest.mark.models
@pytest.mark.parametrize("part", range(8))
def test_every_operator_compiled(samples, part):
    """Each takes one of its types, in turn."""
    types = {}
    for op, dtype in samples.compiled_cases():
        types.setdefault(op.full_name, []).append((op, dtype))
    for number, own in list(enumerate(types.values()))[part::8]:
        samples.check_compiled(*own[-1 - number % len(own)], most=1, device="webgpu")
