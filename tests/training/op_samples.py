"""Runs PyTorch's own samples of its operators (`op_db`) beside eager, forward and backward."""

import collections
import contextlib
import random
import re
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pyweb.errors import UnsupportedError
from pyweb.frontend.torch.arrays import TYPES, array_of, tensor_of
from pyweb.frontend.torch.interpreter import apply_operator, decompositions, is_supported, name_of
from pyweb.frontend.torch.table import OPERATORS
from pyweb.ir import primitives as p
from pyweb.ir.evaluate import evaluate
from pyweb.ir.tensor import Tensor

# Their results are random, or memory that nothing has written.
UNDEFINED = ("empty", "rand", "uniform", "bernoulli", "native_dropout")
UNDECIDED = re.compile(
    r"empty|rand|uniform|bernoulli|dropout|normal$|normal\.|multinomial|cauchy|exponential|geometric"
    r"|rrelu|lowrank|fractional|resize|topk|sort|attention|sparse(\.|$)|linalg\.eig$"
)
# Of equal elements they may pick any.
ANY_OF_TIES = ("topk.default", "sort.default")
# Eager rounds their partial results to 16 bits, so its float32 result is the one to match.
ROUNDED_EARLY = ("convolution.default", "nn.functional.soft_margin_loss")
_MOST_EQUAL_CALLS = 2  # with the same types, shapes and settings, that are checked
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4, torch.float64: 1e-7}


def cases():
    """Returns each operator with each type that both it and the backend have."""
    on_the_cpu = (op for op in op_db if not op.name.startswith("jiterator"))
    return [(op, x) for op in on_the_cpu for x in TYPES if x in op.supported_dtypes("cpu")]


def compiled_cases():
    """Leaves out the operators whose results are sparse, or not decided by their inputs."""
    return [(op, x) for op, x in cases() if not UNDECIDED.search(op.full_name)]


def name_of_case(case):
    return f"{case[0].full_name}-{str(case[1]).removeprefix('torch.')}"


def samples_of(op, dtype, most, seed=0):
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(seed)
    # `op.sample_inputs` would inspect the stack, which takes far longer than the samples.
    samples = list(
        op.sample_inputs_func(op, "cpu", dtype, has_gradient and dtype.is_floating_point)
    )
    return random.Random(seed).sample(samples, min(most, len(samples)))


def results_and_gradients(function, sample, mode=None):
    """Runs a sample on copies of its tensors."""

    def copy(x):
        if x.layout != torch.strided:
            return x
        whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone())
        return whole.as_strided(x.shape, x.stride(), x.storage_offset()).requires_grad_(
            x.requires_grad
        )

    first, rest, named = tree_map_only(
        torch.Tensor, copy, (sample.input, sample.args, sample.kwargs)
    )
    given = [x for x in tree_leaves((first, rest, named)) if isinstance(x, torch.Tensor)]
    with mode or contextlib.nullcontext():
        results = tree_leaves(function(first, *rest, **named))
    leaves = [x for x in given if x.requires_grad]
    roots = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    seeds = [torch.arange(x.numel()).view(x.shape).remainder(5).sub(1).to(x.dtype) for x in roots]
    if not (roots and leaves):
        return given, results, ()
    with mode or contextlib.nullcontext():
        gradients = torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)
    return given, results, gradients


def in_float32(function):
    """Returns the function with 16-bit floats widened before it, and its one result rounded."""

    def widened(first, *rest, **named):
        if first.dtype not in (torch.float16, torch.bfloat16):
            return function(first, *rest, **named)
        wide = tree_map_only(torch.Tensor, torch.Tensor.float, (first, *rest))
        return function(*wide, **named).to(first.dtype)

    return widened


def assert_equal(got, wanted, note=""):
    """Floats may differ by a share of their own size, or of the typical element's."""
    if not isinstance(wanted, torch.Tensor) or not wanted.dtype.is_floating_point:
        return torch.testing.assert_close(got, wanted, equal_nan=True, msg=lambda x: f"{note} {x}")
    share, finite = (
        TOLERANCES.get(wanted.dtype, 0),
        wanted.detach().double().nan_to_num(0, 0, 0).abs(),
    )
    typical = max(float(finite.median()) if finite.numel() else 0, 1)
    torch.testing.assert_close(
        got, wanted, rtol=share, atol=share * typical, equal_nan=True, msg=lambda x: f"{note} {x}"
    )


class CheckedOnNumPy(TorchDispatchMode):
    """Runs eagerly, and holds each call that reaches the backend's table to pyweb's result."""

    def __init__(self):
        super().__init__()
        self.checked, self.wrong, self._decompositions = set(), [], decompositions()
        self._calls = collections.Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = name_of(function), kwargs or {}
        wanted = function(*args, **kwargs)
        if function._schema.is_mutable or name.startswith(UNDEFINED):
            return wanted
        shown = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (args, kwargs))
        self._calls[call := f"{name}{shown}"] += 1
        if self._calls[call] > _MOST_EQUAL_CALLS:
            return wanted
        if name in OPERATORS and is_supported([args, kwargs, wanted]):
            try:
                exact = in_float32(function)(*args, **kwargs) if name in ROUNDED_EARLY else wanted
                _check_call(name, args, kwargs, exact)
                self.checked.add(name)
            except UnsupportedError:
                pass  # the backend leaves it to eager
            except Exception as error:
                self.wrong.append(f"{call}: {error!r}")
        elif function in self._decompositions:
            with self, torch.no_grad(), contextlib.suppress(Exception):
                self._decompositions[function](*args, **kwargs)
        return wanted

    def run(self, op, dtype, most):
        for sample in samples_of(op, dtype, most):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):
                results_and_gradients(op.op, sample, self)  # a few samples fail in eager


def _check_call(name, args, kwargs, wanted):
    arrays = {}

    def lazy(x):
        tensor = Tensor(p.Input(len(arrays), True), (), tuple(x.shape), TYPES[x.dtype])
        arrays[tensor] = array_of(x)
        return tensor

    got = apply_operator(name, *tree_map_only(torch.Tensor, lazy, (args, kwargs)), wanted)
    pairs = list(zip(tree_leaves(got), tree_leaves(wanted), strict=True))
    for x, y in pairs[:1] if name in ANY_OF_TIES or kwargs.get("stable") is False else pairs:
        if x is not None:
            assert_equal(tensor_of(np.asarray(evaluate([x], arrays)[0])), y.detach())


def _sharing(tensors):
    """Returns, for each tensor, the first one whose memory it shares."""
    kept = [x for x in tensors if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    addresses = [x.untyped_storage().data_ptr() if x.numel() else id(x) for x in kept]
    return list(map(addresses.index, addresses))


def check_compiled(op, dtype, most, device):
    """Compares values, gradients, changes to the inputs, and which tensors share memory."""
    eager = in_float32(op.op) if op.name in ROUNDED_EARLY else op.op
    for sample in samples_of(op, dtype, most):
        torch.compiler.reset()
        compiled = torch.compile(
            lambda *a, **k: op.op(*a, **k), backend="pyweb", options={"device": device}
        )
        with warnings.catch_warnings(action="ignore"):
            wanted, got = (results_and_gradients(x, sample) for x in (eager, compiled))
        for x, y in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
            assert_equal(x, y, sample.summary())
        assert _sharing(tree_leaves(got[:2])) == _sharing(tree_leaves(wanted[:2]))
