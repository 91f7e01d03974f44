"""`jit`: compiles a Python function on arrays, for all sizes."""

import functools
import inspect
import os
import types
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pyweb._waiting import block
from pyweb.api.device import Device, resolve
from pyweb.api.records import Stats
from pyweb.api.reports import FunctionExplanation, FunctionProfile
from pyweb.diagnostics.explain import explanation_of
from pyweb.diagnostics.profile import profile_runs
from pyweb.errors import DeviceError, InputError
from pyweb.executor.plan_cache import MAX_PLANS
from pyweb.loader.settings import Settings
from pyweb.numpy._running import Arguments, Runner, name_of
from pyweb.numpy._tracing import current_trace

P = ParamSpec("P")
R = TypeVar("R")


class Jitted(Generic[P, R]):
    """A function that `jit` has wrapped. It holds its plans and their memory on the GPU."""

    def __init__(self, function: Callable[P, R], static_argnames: Collection[str] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static = function, _static_keys(function, static_argnames)
        self._runners: dict[Device | None, Runner] = {}
        self._has_warned = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Binds a method. Its `self` is static, so it must be hashable."""
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<pyweb.jit of {name_of(self._function)}>"

    def _prepare(self, args: Any, kwargs: Any) -> tuple[Runner, Arguments]:
        arguments = Arguments(args, kwargs, self._static)
        device, name = arguments.device, name_of(self._function)
        if device not in self._runners:
            runner = Runner(name, device, plans=MAX_PLANS, settings=Settings())
            self._runners.setdefault(device, runner)
        if arguments.has_float64 and device and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{name} is called with float64, which WebGPU lacks, so NumPy does that work."
                " For the GPU, convert with .astype(np.float32).",
                RuntimeWarning,
                stacklevel=3,
            )
        return self._runners[device], arguments

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if current_trace():
            return self._function(*args, **kwargs)
        runner, arguments = self._prepare(args, kwargs)
        result: R = block(
            runner.run(self._function, arguments),
            instead="await function.run_async(...)",
            on_gpu=bool(runner.engine.gpu),
        )
        return result

    async def run_async(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function without blocking, also while it is compiled."""
        await resolve("auto")
        runner, arguments = self._prepare(args, kwargs)
        result: R = await runner.run(self._function, arguments)
        return result

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> FunctionExplanation:
        """Returns the dispatches that a call would make, without making it."""
        runner, arguments = self._prepare(args, kwargs)
        entry = runner.entry(self._function, arguments)
        match = block(runner.engine.first_plan(entry, arguments.feeds))
        found = explanation_of(runner.engine, {match.plan: match.registers})
        return FunctionExplanation(**vars(found))

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> FunctionProfile:
        """Times each dispatch of a call, as the median of three."""
        runner, arguments = self._prepare(args, kwargs)
        engine, entry = runner.engine, runner.entry(self._function, arguments)
        costs = block(
            profile_runs(
                engine,
                lambda controls: engine.execute(entry, arguments.feeds, controls=controls),
                repeats=3,
                timeline=None,
            )
        )
        if costs is None:
            raise DeviceError("the adapter gives no valid timestamps.")
        return FunctionProfile(costs)

    def export(
        self,
        folder: str | os.PathLike[str],
        /,
        *args: Any,
        shapes: Mapping[str, Sequence[int | str]] | None = None,
        ranges: Mapping[str, tuple[int, int | None]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes a folder that runs without Python, for arguments like these.

        `shapes` gives an input's axes, each as a size or a name. Without it, all may vary. `ranges`
        gives the least and the greatest size of an axis by its name.
        """
        from pyweb.api.function_export import export_function

        export_function(
            self._function,
            Arguments(args, kwargs, self._static, has_sizes=False),
            Path(folder),
            shapes=shapes or {},
            ranges=ranges or {},
        )

    @property
    def stats(self) -> Stats:
        """The totals so far, as a session has them. `plans_built` counts the traces."""
        each = [vars(Stats._of(runner.engine)) for runner in self._runners.values()]
        zeros = vars(Stats())
        return Stats(**{key: sum((x[key] for x in each), zero) for key, zero in zeros.items()})


def _static_keys(function: Callable[..., Any], names: Collection[str]) -> set[int | str]:
    """Returns the names of static parameters, and their positions."""
    if not names:
        return set()
    names = {names} if isinstance(names, str) else set(names)
    parameters: dict[str, list[int | str]] = {}
    for position, x in enumerate(inspect.signature(function).parameters.values()):
        parameters[x.name] = [x.name] if x.kind == x.KEYWORD_ONLY else [x.name, position]
    if unknown := names - parameters.keys():
        raise InputError(f"{name_of(function)} has no parameter {min(unknown)!r}.")
    return {key for name in names for key in parameters[name]}


@overload
def jit(function: Callable[P, R], /, *, static_argnames: Collection[str] = ()) -> Jitted[P, R]: ...


@overload
def jit(*, static_argnames: Collection[str]) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...


def jit(
    function: Callable[..., Any] | None = None, /, *, static_argnames: Collection[str] = ()
) -> Any:
    """Compiles a function on arrays into fused kernels, which serve any size.

    Arguments are NumPy's arrays or pyweb's, numbers, and dicts, lists and tuples of these. Any
    other value, and a number that `static_argnames` names, is a constant with plans of its own.
    What the function reads from outside is a constant too, as it is when the function is traced.
    """
    if function is None:
        return functools.partial(jit, static_argnames=static_argnames)
    return Jitted(function, static_argnames)
