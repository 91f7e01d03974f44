"""Run a model as it really runs, and name the first place that differs from a reference.

That place is written as a tiny model with its inputs, which pyweb conformance can run.
"""

import argparse
import functools
import importlib.util
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import pyweb
from pyweb.api.inspection import Inspector

from .options import add_session_arguments, feeds_for, open_session
from .protos import loaded, read_by, replace_nodes, with_outputs
from .text import printable
from .tools import needing

Feeds = Mapping[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    add = parser.add_argument
    add("--reference", choices=["onnxruntime", "onnx"], help="default: onnxruntime if installed")
    add(
        "--tolerance", type=float, help="a share of the largest value (default: 1e-4; float16 1e-2)"
    )
    add("-o", "--output", default="pyweb-check", metavar="DIR", help="for the tiny model")


def execute(arguments: argparse.Namespace) -> int:
    session = open_session(arguments)
    inspector = Inspector(session)
    feeds, model = inspector.converted(feeds_for(session, arguments)), loaded(session)
    installed = "onnxruntime" if importlib.util.find_spec("onnxruntime") else "onnx"
    name = arguments.reference or installed
    reference = functools.partial(_reference_values, name, model)
    finding = inspector.check_against(feeds, reference, tolerance=arguments.tolerance)
    if not finding:
        print(f"All outputs agree with {name}, and nothing overflows.")
        return 0
    print(printable(str(finding)))
    if finding.kind == "overflows":
        print("An output or a Cast is float16 there, or --no-float32-activations stores it so.")
    folders = (
        Path(f"{arguments.output}-{n}" if n else arguments.output) for n in itertools.count()
    )
    folder = next(x for x in folders if not x.exists())
    _write_case(folder, model, finding, values=lambda names: reference(names, feeds))
    print(printable(f"Wrote that place alone. Run it with: pyweb conformance {folder}"))
    return 1


def _reference_values(
    by: str, model: onnx.ModelProto, names: Sequence[str], feeds: Feeds
) -> list[Any]:
    """Returns any of the model's values, as "onnx" or "onnxruntime" computes them."""
    with needing("bench"):
        runtime = importlib.import_module("onnx.reference" if by == "onnx" else by)
    try:
        if by == "onnx":
            with np.errstate(all="ignore"):
                values = runtime.ReferenceEvaluator(model).run(list(names), dict(feeds))
            return [np.asarray(x) if isinstance(x, np.generic) else x for x in values]
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        data = with_outputs(model, names).SerializeToString()
        return list(
            runtime.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, feeds)
        )
    except Exception as error:  # neither's errors share a narrower base
        said = " ".join(str(error).split())[:300]
        raise pyweb.Error(f"{by} cannot run the model. Try another --reference. {said}") from None


def _is_in(node: onnx.NodeProto, finding: pyweb.Finding) -> bool:
    """Returns whether a node is needed to reproduce a finding.

    A node without a name goes by its first output, and one in a function by its caller's too.
    """
    name = node.name or next(filter(None, node.output), "")
    named = any(x == name or x.startswith(f"{name}/") for x in finding.nodes)
    return named or finding.value in node.output or node.op_type == "Constant"


def _write_case(
    folder: Path,
    model: onnx.ModelProto,
    finding: pyweb.Finding,
    *,
    values: Callable[[Sequence[str]], list[Any]],
) -> None:
    """Writes a finding's nodes as a test case, with the reference's values as its data."""
    tiny = with_outputs(model, [])
    graph = tiny.graph
    graph.output.add(name=finding.value)
    replace_nodes(graph, [node for node in model.graph.node if _is_in(node, finding)])
    outer = {x.name for x in model.graph.input} | {x for y in model.graph.node for x in y.output}
    outer -= {x.name for x in graph.initializer} | {x for node in graph.node for x in node.output}
    inputs = list(dict.fromkeys(x for node in graph.node for x in read_by(node) if x in outer))
    *given, wanted = values([*inputs, finding.value])
    if not all(isinstance(x, np.ndarray) for x in (*given, wanted)):
        raise pyweb.UnsupportedError("the place has a sequence or a map, and cannot be written.")
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    for role, field, named in (
        ("input", graph.input, zip(inputs, given, strict=True)),
        ("output", graph.output, [(finding.value, wanted)]),
    ):
        del field[:]
        for place, (name, array) in enumerate(named):
            tensor = numpy_helper.from_array(array, name)
            field.append(helper.make_tensor_value_info(name, tensor.data_type, array.shape))
            onnx.save_tensor(tensor, data / f"{role}_{place}.pb")
    onnx.save(tiny, folder / "model.onnx")
    if wanted.dtype.kind == "f":
        share = 1e-2 if wanted.itemsize < 4 else 1e-4
        atol = share * float(abs(wanted[np.isfinite(wanted)]).max(initial=0))
        (folder / "data.json").write_text(json.dumps({"rtol": 0, "atol": atol}), "utf-8")
