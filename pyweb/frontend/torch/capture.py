"""Captures a module's forward and backward passes as one graph of ATen operators.

The backward pass is PyTorch's own, so hooks, `detach` and custom autograd functions keep their
meaning. Between the two passes stands one call of `pyweb::loss_gradient`, which a trainer fills in.
"""

import contextlib
import operator
import pickle
import random
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
    DimDynamic,
    GuardOnDataDependentSymNode,
    ShapeEnv,
    StatelessSymbolicContext,
)

from pyweb.errors import Error, InputError, UnsupportedError
from pyweb.frontend.torch.interpreter import decompositions

INSTEAD = 'torch.compile(module, backend="pyweb") can run such a module.'

torch.library.define("pyweb::loss_gradient", "(Tensor output) -> Tensor")
torch.library.register_fake("pyweb::loss_gradient", lambda output: output.new_empty(output.shape))
LOSS_GRADIENT = torch.ops.pyweb.loss_gradient.default

_capturing = threading.Lock()  # a module holds stand-ins for its tensors meanwhile
_DATA_DEPENDENT = (
    GuardOnDataDependentSymNode,
    DataDependentOutputException,
    DynamicOutputShapeException,
)


@dataclass(frozen=True, kw_only=True)
class Capture:
    """A graph, and its nodes by the names of what they stand for."""

    module: torch.fx.GraphModule
    tensors: Mapping[str, Node]  # the module's parameters and buffers
    feeds: Mapping[str, Node]
    outputs: Mapping[str, Node]
    updated: Mapping[str, Node]  # the new contents of the tensors that it changes
    gradients: Mapping[str, Node | None]
    takes: Callable[[Sequence[torch.Tensor]], bool]  # whether it holds for feeds of these sizes


def capture(
    module: torch.nn.Module,
    tensors: Mapping[str, torch.Tensor],
    arguments: Mapping[str, Any],
    *,
    dynamic: Mapping[str, Sequence[bool]],
    trained: Collection[str],
    index_among: Callable[[Sequence[str]], int],
) -> Capture:
    """Traces a call by keywords. Narrow floats among the module's `tensors` become float32.

    `dynamic` tells for each tensor among the `arguments` which of its axes may vary. The gradients
    are those of the `trained` parameters. Without any, it traces the module in evaluation mode.
    """
    shapes = ShapeEnv(duck_shape=False)
    fake = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
    feeds = {name: _symbolic(fake, arguments[name], axes) for name, axes in dynamic.items()}
    with fake:
        fakes = [torch.empty(x.shape, dtype=_widened(x.dtype)) for x in tensors.values()]
    output_names = list[str]()

    def joint(own: list[torch.Tensor], fed: list[torch.Tensor]) -> list[Any]:
        named = dict(zip(tensors, own, strict=True))
        for name in trained:
            named[name].requires_grad_()
            for hook in (tensors[name]._backward_hooks or {}).values():
                named[name].register_hook(hook)
        with _standing_in(module, {id(tensors[k]): x for k, x in named.items()}) as latest:
            if not trained:
                module.eval()
            outputs = dict(_named(module(**{**arguments, **dict(zip(feeds, fed, strict=True))})))
            output_names[:] = outputs
            if not outputs:
                raise UnsupportedError("the module returns no tensor.")
            read = outputs[output_names[index_among(output_names)]]
            gradients = _gradients(read, [named[name] for name in trained]) if trained else ()
            return [*outputs.values(), *(latest(x) for x in tensors.values()), *gradients]

    with _capturing, _tracing(fake), _explaining():
        functional = dispatch_functionalize(joint, FunctionalTensorMode())
        traced = make_fx(functional, decompositions())(fakes, list(feeds.values()))
    traced.graph.eliminate_dead_code()
    _check_constants(traced, tensors)
    inputs = traced.graph.find_nodes(op="placeholder")
    results = iter(traced.graph.find_nodes(op="output")[0].args[0])
    before = dict(zip(tensors, inputs, strict=False))
    guards = shapes.produce_guards_expression(list(feeds.values()), ignore_static=False)
    code = compile(guards or "True", "guards", "eval")
    return Capture(
        module=traced,
        tensors=before,
        feeds=dict(zip(feeds, inputs[len(tensors) :], strict=True)),
        outputs={name: next(results) for name in output_names},
        updated={name: x for name in tensors if (x := next(results)) is not before[name]},
        gradients={name: next(results) for name in trained},
        takes=lambda fed: bool(shapes.evaluate_guards_expression(code, fed)),
    )


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _symbolic(fake: FakeTensorMode, x: torch.Tensor, axes: Sequence[bool]) -> torch.Tensor:
    sizes = [DimDynamic.DYNAMIC if varies else DimDynamic.STATIC for varies in axes]
    return fake.from_tensor(x, symbolic_context=StatelessSymbolicContext(dynamic_sizes=sizes))


def _gradients(output: torch.Tensor, parameters: Sequence[torch.Tensor]) -> Sequence[Any]:
    if not output.requires_grad:
        raise UnsupportedError("the loss depends on none of the parameters that are trained.")
    seed = LOSS_GRADIENT(output.detach())
    return list(torch.autograd.grad(output, parameters, seed, allow_unused=True))


def _named(value: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the tensors that a module has returned, each with its path of keys or indices."""
    if isinstance(value, torch.Tensor):
        yield name or "output", value
        return
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "__dataclass_fields__") and not isinstance(value, Mapping):
        value = {field: getattr(value, field) for field in value.__dataclass_fields__}
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named(item, f"{name}.{key}" if name else str(key))


@contextlib.contextmanager
def _standing_in(
    module: torch.nn.Module, stand_ins: Mapping[int, torch.Tensor]
) -> Iterator[Callable[[torch.Tensor], torch.Tensor]]:
    """Replaces a module's tensors, and afterwards restores all of its attributes.

    It yields a function that maps an original tensor to what its attribute now holds.
    """
    saved = [(x, dict(vars(x))) for x in module.modules()]
    homes: dict[int, tuple[dict[str, Any], str]] = {}
    try:
        for owner, attributes in saved:
            for kind in ("_parameters", "_buffers"):
                own = vars(owner)[kind] = dict(attributes[kind])
                for name, x in attributes[kind].items():
                    if id(x) in stand_ins:
                        own[name], homes[id(x)] = stand_ins[id(x)], (own, name)
        yield lambda x: operator.getitem(*homes[id(x)])
        for owner, attributes in saved:
            for name, x in attributes.items():
                now = vars(owner).get(name)
                if type(x) in (int, float) and type(now) in (int, float) and now != x:
                    raise UnsupportedError(
                        f"{type(owner).__name__} changes its {name!r}, which only Python could do"
                        f" in each step. {INSTEAD}"
                    )
    finally:
        for owner, attributes in saved:
            vars(owner).clear()
            vars(owner).update(attributes)


@contextlib.contextmanager
def _tracing(fake: FakeTensorMode) -> Iterator[None]:
    """Traces with `is_compiling` set, so that libraries avoid code that depends on data."""
    was_compiling, generators = torch.compiler._is_compiling_flag, _pythons_generators()
    try:
        torch.compiler._is_compiling_flag = True
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autograd.set_multithreading_enabled(False),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
            fake,
            enable_python_dispatcher(),
        ):
            yield
    finally:
        torch.compiler._is_compiling_flag = was_compiling
    if _pythons_generators() != generators:
        raise UnsupportedError(
            "the module draws random numbers from Python or NumPy, which would be the same in"
            f" every step. {INSTEAD}"
        )


def _pythons_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except _DATA_DEPENDENT as error:
        raise UnsupportedError(
            f"the module's Python code reads a tensor's values. {INSTEAD}"
        ) from error
    except Error:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"the module cannot take these inputs: {error}") from error


def _check_constants(traced: torch.fx.GraphModule, tensors: Mapping[str, torch.Tensor]) -> None:
    """Refuses a module that reaches one of its tensors other than through an attribute."""
    names = {x.untyped_storage().data_ptr(): name for name, x in tensors.items() if x.numel()}
    for node in traced.graph.find_nodes(op="get_attr"):
        x = getattr(traced, node.target)
        if isinstance(x, torch.Tensor) and (name := names.get(x.untyped_storage().data_ptr())):
            raise UnsupportedError(
                f"the module keeps a second reference to {name!r}, outside its parameters and"
                f" buffers. {INSTEAD}"
            )
