"""Run a model as it really runs, and name the first place that differs from a reference.

That place is written as a tiny model with its inputs, which fails pyweb conformance.
"""

import argparse
import functools
import importlib.util
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import pyweb
from pyweb.api.inspection import Inspector, Report

from .conformance.cases import Case
from .conformance.judge import verdicts
from .conformance.runners import natively
from .options import add_session_arguments, feeds_for, open_session
from .protos import loaded, read_by, replace_nodes, with_outputs
from .text import printable
from .tools import needing

Feeds = Mapping[str, Any]
Reference = Callable[[Sequence[str], Feeds, Feeds], list[Any]]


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
    if inspector.is_checkpoint:
        return _check_against_numpy(session, arguments)
    feeds, model = inspector.converted(feeds_for(session, arguments)), loaded(session)
    installed = "onnxruntime" if importlib.util.find_spec("onnxruntime") else "onnx"
    name = arguments.reference or installed
    reference = functools.partial(_reference_values, name, model)
    report = inspector.check_against(feeds, reference, tolerance=arguments.tolerance)
    if not report.finding:
        if report.distance <= report.tolerance:
            print(f"All outputs agree with {name}, and nothing overflows.")
        else:
            print(
                f"Every dispatch agrees with {name} on the same inputs, and nothing overflows.\n"
                f"The outputs differ by {report.distance:.2g} of their largest value, because the"
                " model amplifies rounding."
            )
        return 0
    print(printable(str(report.finding)))
    if report.finding.kind == "overflows":
        print("An output or a Cast is float16 there, or --no-float32-activations stores it so.")
    cases = _cases(model, feeds, report, reference, variants=arguments.variants or "")
    if case := next(filter(_fails, cases), None):
        print(printable(f"Wrote a case. Run it with: pyweb conformance {_save(case, arguments)}"))
    else:
        print("No case was written, since pyweb conformance would pass it.")
    return 1


def _check_against_numpy(session: pyweb.InferenceSession, arguments: argparse.Namespace) -> int:
    """Checks a model that is no ONNX, and that neither reference can therefore run."""
    if arguments.reference:
        raise pyweb.InputError(
            "--reference needs an ONNX model. Without it, NumPy is the reference."
        )
    finding = session.check(feeds_for(session, arguments), arguments.tolerance)
    print(printable(str(finding)) if finding else "All outputs agree with NumPy.")
    return 1 if finding else 0


def _reference_values(
    by: str, model: onnx.ModelProto, names: Sequence[str], feeds: Feeds, given: Feeds
) -> list[Any]:
    """Returns any of the model's values, as "onnx" or "onnxruntime" computes them."""
    with needing("bench"):
        runtime = importlib.import_module("onnx.reference" if by == "onnx" else by)
    model, feeds = _cut(model, names, given), {**feeds, **given}
    try:
        if by == "onnx":
            with np.errstate(all="ignore"):
                values = runtime.ReferenceEvaluator(model).run(None, feeds)
            return [np.asarray(x) if isinstance(x, np.generic) else x for x in values]
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        data = model.SerializeToString()
        return list(
            runtime.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, feeds)
        )
    except Exception as error:  # neither's errors share a narrower base
        said = " ".join(str(error).split())[:300]
        raise pyweb.Error(f"{by} cannot run the model. Try another --reference. {said}") from None


def _cut(model: onnx.ModelProto, names: Sequence[str], given: Feeds) -> onnx.ModelProto:
    """Returns a copy that yields these values, and in which the `given` ones are inputs.

    A value that is both is still computed by its node, but under another name.
    """
    computed = {name: f"{name} (computed)" for name in given}
    cut = with_outputs(model, [computed.get(x, x) for x in names])
    for node in cut.graph.node:
        node.output[:] = [computed.get(x, x) for x in node.output]
    cut.graph.input.extend(_declaration(name, x) for name, x in given.items())
    if given:
        del cut.graph.value_info[:]
    return cut


def _declaration(name: str, array: Any) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def _cases(
    model: onnx.ModelProto, feeds: Feeds, report: Report, reference: Reference, *, variants: str
) -> Iterator[Case]:
    """Yields cases that may reproduce a finding: its nodes alone, and then all that lead to it."""
    assert report.finding
    value = report.finding.value
    if not isinstance(report.expected, np.ndarray):
        return
    earlier = {name: x for name, x in report.given.items() if name != value}
    for given in (earlier, {}) if earlier else (earlier,):
        (expected,) = [report.expected] if given is earlier else reference([value], feeds, {})
        tiny, values = _cut(model, [], given), {**feeds, **given}
        graph = tiny.graph
        graph.output.append(_declaration(value, expected))
        replace_nodes(graph, graph.node)
        read = {value, *(name for node in graph.node for name in read_by(node))}
        inputs = [x for x in graph.input if x.name in read and x.name in values]
        constants = [x for x in graph.initializer if x.name not in values]
        del graph.input[:], graph.initializer[:]
        graph.input.extend(inputs)
        graph.initializer.extend(constants)
        fed = {x.name: values[x.name] for x in inputs}
        if all(isinstance(x, np.ndarray) for x in fed.values()):
            is_float = expected.dtype.kind == "f"
            largest = float(abs(expected[np.isfinite(expected)]).max(initial=0)) if is_float else 0
            atol = report.tolerance * largest
            yield Case(value, tiny, [(fed, [expected])], rtol=0, atol=atol, variants=variants)


def _fails(case: Case) -> bool:
    return next(verdicts([case], natively)).status == "failed"


def _save(case: Case, arguments: argparse.Namespace) -> Path:
    """Writes a case into a folder that does not exist yet, and returns that."""
    stem = arguments.output
    folders = (Path(f"{stem}-{n}" if n else stem) for n in itertools.count())
    folder = next(x for x in folders if not x.exists())
    (data := folder / "test_data_set_0").mkdir(parents=True)
    ((feeds, outputs),) = case.runs
    for role, named in (("input", feeds), ("output", {case.name: outputs[0]})):
        for number, (name, array) in enumerate(named.items()):
            onnx.save_tensor(numpy_helper.from_array(array, name), data / f"{role}_{number}.pb")
    onnx.save(case.model, folder / "model.onnx")
    settings = {"rtol": case.rtol, "atol": case.atol, "variants": case.variants}
    (folder / "data.json").write_text(json.dumps(settings), "utf-8")
    return folder
