"""An export is right for all that it takes, and names its ranges for what it does not."""

import json
import pickle
import sys
from itertools import islice

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from pyweb.host.bench.models import MODELS, tokens

import pyweb
from tests.compiler.test_differential import RECIPES, WANTED, assert_right
from tests.decoders import CONTEXT, PROMPT, by_plain_runs, decoder, on_ort
from tests.export.exporting import export
from tests.graphs import assert_close, ints, model_of, noise, ort, session_of
from tests.installing import ROOT, run
from tests.random_graphs import RandomGraph


@settings(
    max_examples=WANTED or 12,
    derandomize=not WANTED,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(recipe=RECIPES)
def test_random_graphs(tmp_path_factory, recipe):
    sizes = [(max(a, 1), max(b, 1)) for a, b in recipe["sizes"]]
    graph = RandomGraph(**recipe | {"sizes": sizes})
    names = {x.dim_param for y in graph.model.graph.input for x in y.type.tensor_type.shape.dim}
    ranges = dict.fromkeys(names - {""}, (1, 40))
    if fed := [feeds["k"].item() for feeds in graph.feeds if "k" in feeds]:
        ranges["k"] = min(fed), max(fed)
    path = export(graph.model, tmp_path_factory.mktemp("random"), graph.feeds[0], **ranges)
    reads_far = any("far" in node.input for node in graph.model.graph.node)
    far = graph.feeds[0]["far"].item() if reads_far else None
    with session_of(path) as session:
        for feeds, values in zip(graph.feeds, graph.values, strict=True):
            # `far` has no range. The sample's is promised, unless floats would round it.
            if far is None or (feeds["far"].item() == far and abs(far) < 2**24):
                assert_right(graph, session.run(None, feeds), values)


def test_minilm_replays_without_the_compiler(tmp_path):
    path = str(MODELS["minilm"].fetch())
    manifest = json.loads(export(path, tmp_path, tokens(1, 16)).read_text())
    assert [(x["min"], x["max"]) for x in manifest["ranges"]] == [(1, None), (1, 512)]
    assert sum(x["size"] for x in manifest["shards"]) < 91e6, "the families share their weights"
    runs = [tokens(1, 16), tokens(3, 41), tokens(1, 2)]
    (tmp_path / "runs").write_bytes(pickle.dumps(runs))
    run(sys.executable, "-m", "tests.export.replay_alone", tmp_path, cwd=ROOT)
    for got, feeds in zip(pickle.loads((tmp_path / "results").read_bytes()), runs, strict=True):
        assert_close(got, ort(path, feeds))


@pytest.mark.parametrize(("layout", "bits"), [("genai", 4), ("optimum", None)])
def test_a_language_model_generates_and_runs(layout, bits, tmp_path):
    model = decoder(layout, bits)
    session = session_of(export(model, tmp_path))
    for prompt in (PROMPT, PROMPT * 40):
        wanted = list(islice(by_plain_runs(on_ort(model), prompt), 6))
        assert list(pyweb.generate(session, prompt, max_tokens=6)) == wanted
        assert list(islice(by_plain_runs(session, prompt), 6)) == wanted
    sampled = {"max_tokens": 6, "temperature": 1.5, "seed": 1}
    assert list(pyweb.generate(session, PROMPT, **sampled)) == list(
        pyweb.generate(session_of(model), PROMPT, **sampled)
    )
    with pytest.raises(pyweb.InputError, match=f"context is {CONTEXT}"):
        pyweb.generate(session, [1] * (CONTEXT + 1))


def test_a_size_beyond_a_range_is_an_error_that_names_it(tmp_path):
    model = model_of("y = Neg(x)", {"x": noise(3)}, axes={"x": ["n"]})
    session = session_of(export(model, tmp_path, {"x": noise(3)}, n=(0, 8)))
    assert session.run(None, {"x": noise(0)})[0].shape == (0,)
    with pytest.raises(pyweb.InputError, match=r"axis 0 of input 'x' is 9, but .* n from 0 to 8"):
        session.run(None, {"x": noise(9)})


def test_a_fed_value_that_decides_a_shape_is_fixed_unless_it_has_a_range(tmp_path):
    feeds = {"x": noise(2, 3, 4), "axis": np.array(1)}
    model = model_of("y = CumSum(x, axis)", feeds)
    fixed = session_of(export(model, tmp_path / "fixed", feeds))
    with pytest.raises(pyweb.InputError, match=r"it takes axis only as \[1\]"):
        fixed.run(None, feeds | {"axis": np.array(2)})
    ranged = session_of(export(model, tmp_path / "ranged", feeds, axis=(0, 2)))
    for each in (feeds | {"axis": np.array(axis)} for axis in range(3)):
        assert_close(ranged.run(None, each), ort(model, each))


def test_a_size_that_needs_a_plan_for_each_value_needs_a_short_range(tmp_path):
    body = """s = Shape(x) f = Cast <to = 1> (s) g = Sqrt(f) n = Cast <to = 7> (g)
        ["tiling"] y = Tile(x, n)"""
    model = model_of(body, {"x": noise(3)}, axes={"x": ["n"]})
    with pytest.raises(pyweb.UnsupportedError, match=r"'tiling' needs a plan for each .* \['n'\]"):
        export(model, tmp_path, {"x": noise(3)})
    session = session_of(export(model, tmp_path, {"x": noise(3)}, n=(1, 10)))
    assert_close(session.run(None, {"x": noise(10)}), [np.tile(noise(10), 3)])


def test_work_for_the_host_is_refused_with_each_node(tmp_path):
    body = '["wide"] d = Cast <to = 11> (x) ["root"] r = Sqrt(d) y = Cast <to = 1> (r)'
    with pytest.raises(pyweb.UnsupportedError, match=r"'wide'.*'root': WebGPU has no float64"):
        export(model_of(body, {"x": noise(3)}), tmp_path, {"x": noise(3)})
    assert not list(tmp_path.iterdir())


def test_a_shape_from_computed_floats_is_refused(tmp_path):
    body = 's = ReduceMax <keepdims = 0> (x) ["steps"] y = Range(zero, s, half)'
    model = model_of(body, {"x": noise(300)}, {"zero": np.float32(0), "half": np.float32(0.5)})
    with pytest.raises(pyweb.UnsupportedError, match="'steps' takes a shape from values"):
        export(model, tmp_path, {"x": noise(300)})


def test_a_session_on_an_export_is_a_session(tmp_path):
    feeds = {"x": noise(3, 4), "i": ints(1)}
    model = model_of("y = Neg(x) z = Gather(x, i)", feeds, outputs="yz", axes={"x": ["n", 4]})
    session = pickle.loads(pickle.dumps(session_of(export(model, tmp_path, feeds))))
    assert session.get_inputs() == session_of(model).get_inputs()
    session.warmup({"x": [5, 4]})
    on_gpu = feeds | {"x": pyweb.OrtValue.ortvalue_from_numpy(feeds["x"], "webgpu")}
    (z,) = session.run_with_ort_values(["z"], on_gpu)
    assert (z.device_name(), z.numpy().tolist()) == ("webgpu", feeds["x"][1:2].tolist())
    with pytest.raises(pyweb.InputError, match="an index is outside"):
        session.run(None, feeds | {"i": ints(3)})
    with pytest.raises(pyweb.UnsupportedError, match="open the ONNX model"):
        session.check(feeds)
    with pytest.raises(pyweb.UnsupportedError, match="only on WebGPU"):
        session_of(tmp_path / "model.json", device="cpu")
