"""Branches, loops, sequences, and shapes that depend on data."""

import numpy as np
import onnx
import pytest

import pyweb
from tests.graphs import assert_close, check, ints, model_of, noise, ort, session_of

SCALARS = {"zero": np.float32(0), "ten": np.float32(10), "yes": np.array(True)}
BRANCH = """
    s = ReduceSum <keepdims = 0> (x) c = Greater(s, zero) r = Relu(x)
    y = If(c) <then_branch = a () => (float[?, 4] o) { o = MatMul(r, w) },
               else_branch = b () => (float[?, 4] o) { o = Neg(r) }>
"""
COUNTED = """
    y, steps = Loop(n, , x) <body = b (int64 i, bool c, float[?, 4] h)
        => (bool d, float[?, 4] o, float[?, 4] e) {
        d = Identity(c) p = MatMul(h, w) t = Tanh(p) o = Add(t, x) f = Cast <to = 1> (i)
            e = Mul(o, f)
    }>
"""


def beside_ort(model, sweep, device="webgpu"):
    session = session_of(model, device=device)
    for feeds in sweep:
        assert_close(session.run(None, feeds), ort(model, feeds))
    return session


def test_a_branch_reads_back_only_its_condition():
    model = model_of(BRANCH, {"x": noise(3, 4)}, SCALARS | {"w": noise(4, 4)}, axes={"x": ["n", 4]})
    sweep = [{"x": noise(n, 4) + shift} for n in (30, 50) for shift in (-1, 1)]
    stats = beside_ort(model, sweep).stats
    assert (stats.readbacks, stats.plans_built, stats.host_nodes) == (8, 3, ())


def test_a_branch_on_a_shape_reads_nothing_back():
    body = BRANCH.replace(
        "s = ReduceSum <keepdims = 0> (x) c = Greater(s, zero)", "s = Size(x) c = Less(s, many)"
    )
    model = model_of(
        body, {"x": noise(3, 4)}, {"many": np.int64(20), "w": noise(4, 4)}, axes={"x": ["n", 4]}
    )
    stats = beside_ort(model, [{"x": noise(n, 4)} for n in (2, 3, 7, 9)]).stats
    assert (stats.readbacks, stats.plans_built) == (4, 2)


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_a_counted_loop_keeps_its_tensors_on_the_gpu(device):
    feeds = {"x": noise(30, 4), "n": np.array(3)}
    model = model_of(COUNTED, feeds, {"w": noise(4, 4) / 3}, ["y", "steps"])
    session = beside_ort(model, [feeds | {"n": np.array(n)} for n in (3, 5, 100)], device)
    before = session.stats
    session.run(None, feeds | {"n": np.array(70)})
    assert session.stats.programs_compiled == before.programs_compiled
    if device == "webgpu":
        assert (session.stats.readbacks, session.stats.plans_built) == (4, before.plans_built)
    assert session.run(None, feeds | {"n": np.array(0)})[1].shape[0] == 0


def test_a_while_loop_whose_state_grows():
    body = """y = Loop(, yes, x) <body = b (int64 i, bool c, float[?] h) => (bool d, float[?] o) {
        a = Abs(x) o = Concat <axis = 0> (h, a) s = ReduceSum <keepdims = 0> (o)
            d = Less(s, ten) }>"""
    feeds = {"x": np.float32([0.1, 0.2, 0.03])}
    session = beside_ort(model_of(body, feeds, SCALARS), [feeds])
    assert session.stats.plans_built <= 5


APPENDING = """y, all = Loop(, yes, x) <body = b (int64 i, bool c, float[?] h)
    => (bool d, float[?] o, float[1] e) {{
    e = Gather(table, i) r = Reshape(e, one) o = Concat <axis = 0> (h, r) {} }}>"""


@pytest.mark.parametrize(
    "condition",
    [
        "n = Size(o) d = Less(n, end)",
        "s = ReduceMax <keepdims = 0> (o) k = Cast <to = 7> (s) d = Less(k, end)",
    ],
    ids=["from its size", "from its content"],
)
def test_a_state_grows_without_a_submission_for_each_element(condition, monkeypatch):
    constants = SCALARS | {"one": ints(1), "table": np.arange(1, 1001, dtype=np.float32)[:, None]}
    sweep = [{"x": np.float32([0]), "end": np.array(end)} for end in (2, 5, 8, 9, 1000, 300)]
    model = model_of(APPENDING.format(condition), sweep[0], constants, ["y", "all"])
    session = beside_ort(model, sweep)  # at 1000, one iteration too many would leave the table
    gpu, submissions = session.device._gpu, []
    for name in ("submit", "submit_for_reading"):
        real = getattr(gpu, name)
        monkeypatch.setattr(gpu, name, lambda *x, real=real: submissions.append(x) or real(*x))
    session.run(None, sweep[-1])
    assert len(submissions) < 30


def test_loops_in_branches_in_loops_see_outer_values():
    body = """r = Relu(x) y = Loop(n, , x) <body = outer (int64 i, bool c, float[3] h)
        => (bool d, float[3] o) {
        d = Identity(c) s = ReduceSum <keepdims = 0> (h) small = Less(s, ten)
        o = If(small) <
            then_branch = a () => (float[3] grown) {
                grown = Loop(i, , h) <body = inner (int64 j, bool e, float[3] g)
                    => (bool f, float[3] k) {
                    f = Identity(e) k = Add(g, r) }> },
            else_branch = b () => (float[3] shrunk) { shrunk = Div(h, ten) }>
    }>"""
    feeds = {"x": np.float32([1, -2, 3]), "n": np.array(7)}
    beside_ort(model_of(body, feeds, SCALARS), [feeds])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_scan_with_axes_and_directions(dtype):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    body = f"""last, y = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b ({kind}[3] s, {kind}[3] e) => ({kind}[3] t, {kind}[3] o) {{ t = Max(s, e)
            o = Neg(t) }}>"""
    feeds = {"h": noise(3, dtype=dtype), "x": noise(3, 41, dtype=dtype)}
    beside_ort(model_of(body, feeds, None, ["last", "y"]), [feeds])


def test_a_count_that_data_decides_becomes_a_symbol():
    body = "m = Greater(x, zero) i = NonZero(m) t = Transpose(i) g = GatherND(x, t) y = Softmax(g)"
    sweep = [{"x": noise(9, 20, seed=seed)} for seed in range(12)] + [
        {"x": -np.ones((9, 20), np.float32)}
    ]
    stats = beside_ort(model_of(body, sweep[0], SCALARS), sweep).stats
    assert stats.plans_built <= 5
    assert stats.host_nodes == ()


def test_a_size_that_the_gpu_computes():
    body = """r = Round(x) a = Abs(r) s = ReduceSum <keepdims = 0> (a) n = Cast <to = 7> (s)
              i = Range(start, n, step) y = Cast <to = 1> (i)"""
    sweep = [{"x": noise(100, seed=seed)} for seed in range(6)]
    model = model_of(body, sweep[0], {"start": np.int64(0), "step": np.int64(1)})
    assert beside_ort(model, sweep).stats.plans_built == 2


def test_sequences_and_optionals_as_inputs_and_outputs():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (seq(float[?]) s, optional(float[2]) o) => (seq(float[?]) t, bool has) {
            first = SequenceAt(s, zero) n = Neg(first) t = SequenceInsert(s, n)
                has = OptionalHasElement(o)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0), "zero"))
    session, items = session_of(model), [noise(2), noise(5)]
    assert [x.type for x in session.get_inputs()] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
    ]
    grown, has = session.run(None, {"s": items})
    assert_close([*grown, has], [*items, -items[0], False])
    assert not np.shares_memory(grown[0], items[0])
    assert session.run(["has"], {"s": items, "o": noise(2)}) == [True]
    with pytest.raises(pyweb.InputError, match=r"SequenceAt.*a sequence of 0 has no position 0"):
        session.run(None, {"s": []})


def test_functions_with_subgraphs_and_attributes():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        g (float[3] x, bool c) => (float[3] y) {
            a = own.Maybe <slope = 0.5> (x, c) y = own.Maybe <slope = 3.0> (a, c) }
        <domain: "own", opset_import: ["" : 21]> Maybe <slope> (x, c) => (y) {
            y = If(c) <then_branch = a () => (float[3] o) {
                o = LeakyRelu <alpha: float = @slope> (x) },
                       else_branch = b () => (float[3] o) { o = Identity(x) }> }""")
    session, x = session_of(model), np.float32([-2, 0, 4])
    assert [session.run(None, {"x": x, "c": np.array(c)})[0].tolist() for c in (True, False)] == [
        [-3, 0, 4],
        [-2, 0, 4],
    ]


def test_strict_refuses_the_host():
    feeds = {"x": noise(3)}
    through_double = pyweb.InferenceSession(
        model_of('d = Cast <to = 11> (x) ["root"] y = Sqrt(d)', feeds), strict=True
    )
    with pytest.raises(
        pyweb.UnsupportedError, match=r"strict.*Sqrt node 'root': WebGPU has no float64"
    ):
        through_double.run(None, feeds)
    with pytest.raises(pyweb.UnsupportedError, match="'x' is float64"):
        pyweb.InferenceSession(model_of("y = Neg(x)", {"x": np.zeros(1)}), strict=True)
    assert check("y = Pad(x, pads)", feeds, {"pads": ints(1, 1)}).stats.host_nodes == ()


SCAN = """last, y = Scan(h, x) <num_scan_inputs = 1, body = b (T[3] s, T[3] e) => (T[3] t, T[3] o) {
    t = Max(s, e) o = Sub(t, e) }>"""
INDEXED = """last, y = Loop(n, yes, h) <body = b (int64 i, bool c, float[3] s)
    => (bool d, float[3] t, float[3] o) {
    d = Identity(c) ["pick"] e = Gather(x, i) t = Max(s, e) o = Identity(s) }>"""
GROWING = """e = SequenceEmpty() s = Loop(n, yes, e) <body = b (int64 i, bool c, seq(float[3]) q)
    => (bool d, seq(float[3]) r) {
    d = Identity(c) f = Cast <to = 1> (i) a = Add(h, f) r = SequenceInsert(q, a) }>
    y = ConcatFromSequence <axis = 1, new_axis = 1> (s) last = SequenceAt(s, minus_one)"""


def iterations(count, dtype=np.float32):
    return {"h": noise(3, dtype=dtype), "x": noise(count, 3, dtype=dtype), "n": np.array(count)}


def loop_model(body, dtype=np.float32):
    constants = SCALARS | {"minus_one": np.int64(-1)}
    return model_of(body, iterations(2, dtype), constants, ["last", "y"], {"x": ["length", 3]})


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (SCAN.replace("T[", "float["), np.float32),
        (SCAN.replace("T[", "float16["), np.float16),
        (INDEXED, np.float32),
        (GROWING, np.float32),
    ],
    ids=["scan", "entries of half a word", "indexed by the iteration", "a growing sequence"],
)
def test_a_counted_loop_is_recorded_whole_whatever_its_length(body, dtype, monkeypatch):
    model = loop_model(body, dtype)
    session = beside_ort(model, [iterations(count, dtype) for count in (30, 1, 2)])
    before, submit, submissions = session.stats, session.device._gpu.submit, []
    monkeypatch.setattr(session.device._gpu, "submit", lambda *x: submissions.append(submit(*x)))
    costs = set()
    for feeds in (iterations(count, dtype) for count in (40, 141, 700)):
        submissions.clear()
        readbacks = session.stats.readbacks
        assert_close(session.run(None, feeds), ort(model, feeds))
        costs.add((len(submissions), session.stats.readbacks - readbacks))
    assert session.stats.plans_built == before.plans_built
    assert len(costs) == 1


def test_a_loop_longer_than_one_submission():
    beside_ort(loop_model(INDEXED), [iterations(9000)])


def test_a_bad_index_in_a_recorded_iteration_names_its_node():
    session = session_of(loop_model(INDEXED))
    with pytest.raises(pyweb.InputError, match=r"Gather node 'pick'.*\[-30, 29\]"):
        session.run(None, iterations(30) | {"n": np.array(31)})


def test_carried_values_that_trade_places():
    body = """last, y = Loop(n, yes, h, g) <body = b (int64 i, bool c, float[3] s, float[3] t)
        => (bool d, float[3] u, float[3] v) { d = Identity(c) u = Identity(t) v = Sub(s, t) }>"""
    beside_ort(loop_model(f"g = Neg(h) {body}"), [iterations(9)])


def test_a_scan_of_opset_8_stops_at_each_rows_length():
    body = """last, y = Scan(lengths, h, x) <num_scan_inputs = 1, directions = [1], body = b
        (float[3] s, float[3] e) => (float[3] t, float[3] o) { t = Add(s, e) o = Neg(t) }>"""
    sweep = [
        {"lengths": x, "h": noise(2, 3), "x": noise(2, 4, 3)} for x in (ints(4, 2), ints(1, 3))
    ]
    beside_ort(model_of(body, sweep[0], outputs=["last", "y"], opset=8), sweep)
