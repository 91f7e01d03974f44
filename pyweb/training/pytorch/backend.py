"""The backend "pyweb" of `torch.compile`.

AOTAutograd gives a forward and a backward graph of ATen operators. Each is traced as a function of
lazy tensors, and becomes a plan. What the forward one saves for the backward one stays on the GPU.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from functorch.compile import default_partition, make_boxed_func
from torch._dynamo.backends.common import aot_autograd

from pyweb._waiting import block
from pyweb.api.device import resolve
from pyweb.api.options import SessionOptions, settings_of
from pyweb.errors import InputError
from pyweb.frontend.torch.interpreter import decompositions
from pyweb.training.pytorch.compiled import Backend, CompiledGraph


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles a graph for `torch.compile`.

    `options` may have a "device", as a session takes it, and "session_options".
    """
    options = options or {}
    if unknown := sorted(options.keys() - {"device", "session_options"}):
        raise InputError(f'pyweb takes the options "device" and "session_options", not {unknown}.')
    noticed, forward_results = set[str](), list[int]()

    def notice(nodes: Sequence[torch.fx.Node]) -> None:
        if names := sorted({str(x.target) for x in nodes} - noticed):
            noticed.update(names)
            message = f"pyweb leaves {', '.join(names)} to eager PyTorch, outside its GPU plans."
            warnings.warn(message, stacklevel=1)

    own = Backend(
        device=block(resolve(options.get("device", "auto"))),
        settings=settings_of(options.get("session_options") or SessionOptions()),
        notice=notice,
    )

    def partition(*given: Any, num_fwd_outputs: int, **named: Any) -> Any:
        forward_results.append(num_fwd_outputs)
        return default_partition(*given, num_fwd_outputs=num_fwd_outputs, **named)

    def compiled(graph: torch.fx.GraphModule, **role: Any) -> Any:
        return make_boxed_func(CompiledGraph(graph, own, **role))

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return aot_autograd(
            fw_compiler=lambda x, _: compiled(x, saved_from=forward_results[-1]),
            bw_compiler=lambda x, _: compiled(x, is_backward=True),
            inference_compiler=lambda x, _: compiled(x),
            partition_fn=partition,
            decompositions=decompositions(),
        )(graph, examples)
