"""What an executor must do, as exports that are written by hand, with the results of their runs.

Those results follow from `docs/export-format.md`, and from Python's integers or NumPy.
"""

from dataclasses import dataclass, field

import numpy as np

from tests.export.by_hand import Plan

NO_PLAN = "InputError: the export has no plan"
CASES = {}


@dataclass
class Case:
    """Each run is its feeds, and its outputs or a pattern for its error. All share one session."""

    plans: list
    runs: list
    inputs: dict = field(default_factory=lambda: {"x": "int32"})
    weights: dict = field(default_factory=dict)
    ranges: list = field(default_factory=list)


def case(make):
    CASES[make.__name__] = make
    return make


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def of_length(count):
    return {"x": np.arange(count, dtype=np.int32)}


def giving(number, *bounds, name="main", required=True, **fields):
    """Returns a plan that gives a number, with a guard that x is as long as each bound."""
    plan = Plan(name, **fields)
    length = plan.axis(plan.input())
    for bound in bounds:
        plan.guard(plan.line("sum", [-bound], [1, length]), "nonnegative", required=required)
    return plan.returns(plan.sizes(plan.number(number)))


def handing_back(*kinds):
    """Returns the plan "next", which gives the items of "got". Each kind is a type and a rank."""
    plan = Plan("next")
    return plan.returns(*plan.takes("got", [x and plan.tensor(*x) for x in kinds]))


def reading(plan, array, words, **result):
    return plan.gpu("y[i] = x0[i];", [array], words, **result)


def on_the_gpu(plan, array):
    return reading(plan, array, plan.axis(array), read=False)


# Size programs


@case
def quotients_round_down_and_extremes_know_signs():
    plan = Plan()
    x = plan.input(type="int64")
    a, b = plan.element(x, 0), plan.element(x, 1)
    y = plan.sizes(*[plan.line(op, a, b) for op in ("div", "min", "max")])
    pairs = [
        (7, 2),
        (7, -2),
        (-7, 2),
        (-7, -2),
        (-8, 2),
        (0, -3),
        (2**62 + 1, 2**62),
        (-(2**63), 3),
    ]
    runs = [({"x": i64(a, b)}, [i64(a // b, min(a, b), max(a, b))]) for a, b in pairs]
    return Case([plan.returns(y)], runs, {"x": "int64"})


@case
def integers_have_no_limit():
    plan = Plan()
    a = plan.element(plan.input(type="uint64"))
    cubic = plan.line("sum", [str(2**70 + 1)], [3, a, a, a], [str(-(2**53) - 1), a])
    modulus = plan.number(2**61 - 1)
    remainder = plan.line("sum", [1, cubic], [-1, modulus, plan.line("div", cubic, modulus)])
    runs = [
        ({"x": np.uint64([a])}, [i64((2**70 + 1 + 3 * a**3 - (2**53 + 1) * a) % (2**61 - 1))])
        for a in (7, 2**53, 2**53 + 1, 2**64 - 1)
    ]
    return Case([plan.returns(plan.sizes(remainder))], runs, {"x": "uint64"})


@case
def symbols_are_axes_elements_and_lengths():
    plan = Plan()
    x, items = plan.input(type="int8", rank=2), plan.takes("s", plan.any_list())
    y = plan.sizes(plan.axis(x, 1), plan.element(x, 3), plan.axis(items))
    runs = [
        ({"x": np.int8([[1, 2], [3, -4]]), "s": [i32(1)] * 3}, [i64(2, -4, 3)]),
        ({"x": np.int8([[1, 2, 3, 4]]), "s": []}, [i64(4, 4, 0)]),
        ({"x": np.int8([[1, 2, 3]]), "s": []}, NO_PLAN),
    ]
    return Case([plan.returns(y)], runs, {"x": "int8", "s": "int32 seq"})


# The choice among plans


@case
def each_relation_of_a_required_guard_decides():
    plans = []
    for number, (relation, offset) in enumerate([("zero", 3), ("nonnegative", 5), ("nonzero", 2)]):
        plan = Plan()
        plan.guard(plan.line("sum", [-offset], [1, plan.axis(plan.input())]), relation)
        plans.append(plan.returns(plan.sizes(plan.number(number))))
    wanted = {3: 0, 5: 1, 6: 1, 4: 2, 1: 2}
    runs = [(of_length(count), [i64(number)]) for count, number in wanted.items()]
    return Case(plans, [*runs, (of_length(2), NO_PLAN), *runs])


@case
def a_division_by_zero_rules_a_plan_out():
    plan = Plan()
    y = plan.sizes(plan.line("div", plan.number(12), plan.axis(plan.input())))
    runs = [(of_length(n), [i64(12 // n if n else -1)]) for n in (0, 3, 0, 5)]
    return Case([plan.returns(y), giving(-1)], runs)


@case
def the_first_plan_that_misses_the_fewest_other_guards_is_taken():
    plans = [giving(0, 8, 6, required=False), giving(1, 6, required=False)]
    plans += [giving(2, 6, required=False), giving(3, 4), giving(4, 4)]
    wanted = {8: 0, 7: 1, 5: 3, 3: 1}
    return Case(plans, [(of_length(count), [i64(number)]) for count, number in wanted.items()])


@case
def a_plan_for_another_adapter_or_feature_or_name_is_left_out():
    others = [{"adapter": "another"}, {"features": ["matrix:f16:f32:3x3x3:1"]}, {"name": "other"}]
    return Case([*(giving(0, **x) for x in others), giving(1)], [(of_length(1), [i64(1)])])


@case
def pinned_arrays_must_have_their_bytes():
    plan = Plan()
    plan.pin(plan.input(), i32(4, 5))
    fed = [i32(4, 5), i32(4, 6), i32(4), i32(4, 5, 0)]
    runs = [({"x": x}, [i64(int(number == 0))]) for number, x in enumerate(fed)]
    return Case([plan.returns(plan.sizes(plan.number(1))), giving(0)], runs)


@case
def the_types_of_values_choose_the_plan():
    kinds = [
        lambda plan: None,
        lambda plan: [plan.tensor("int32", 2)],
        lambda plan: [plan.tensor("int64", 1)],
        lambda plan: [plan.tensor("int32", 1)],
        lambda plan: [],
        lambda plan: plan.any_list(),
    ]
    plans = []
    for number, kind in enumerate(kinds):
        plan = Plan()
        plan.takes("x", kind(plan))
        plans.append(plan.returns(plan.sizes(plan.number(number))))
    fed = {0: None, 1: [i32([1])], 3: [i32(1)], 4: [], 5: [i32(1), i32(2)]}
    return Case(plans, [({"x": x}, [i64(k)]) for k, x in fed.items()], {"x": "int32 optional seq"})


@case
def a_size_outside_its_range_is_refused():
    axis = {"name": "n", "min": 4, "max": 16, "step": 4, "sample": 8, "places": [["x", 0]]}
    value = {"name": "k", "min": 1, "max": None, "step": 2, "sample": 1, "places": [["k", None]]}
    takes = "but the export takes n from 4 to 16, in multiples of 4"
    wanted = [
        (8, 2**40 + 1, [i64(1)]),
        (4, 1, f"{NO_PLAN} .* takes n from 4 to 16, in multiples of 4; k from 1 up, in steps of 2"),
        *[(n, 1, f"InputError: axis 0 of input 'x' is {n}, {takes}") for n in (0, 9, 20)],
        *[(8, k, f"InputError: input 'k' is {k}, but the export takes k from") for k in (-1, 2)],
    ]
    runs = [(of_length(n) | {"k": i64(k)}, outcome) for n, k, outcome in wanted]
    return Case([giving(1, 8)], runs, {"x": "int32", "k": "int64"}, ranges=[axis, value])


# Stages


@case
def constants_and_sizes_have_their_types():
    plan = Plan()
    n, zero, one, two = plan.axis(plan.input()), *map(plan.number, range(3))
    constants = [np.float32([[1.5], [-2]]), np.array(True), np.uint8([]), np.int16([-3, 4, 5])]
    sizes = [
        plan.sizes(n, plan.number(-1), type="int32", shape=[one, two]),
        plan.sizes(one, type="bool", shape=[]),
        plan.sizes(plan.line("sum", [100, n]), type="uint8"),
        plan.sizes(type="float32", shape=[n, zero]),
    ]
    wanted = [i32([3, -1]), np.array(True), np.uint8([300 % 256]), np.empty((3, 0), np.float32)]
    plans = [plan.returns(*map(plan.constant, constants), *sizes)]
    return Case(plans, [(of_length(3), [*constants, *wanted])])


@case
def entropy_counts_calls_and_their_plans_share_a_draw():
    first, second, last = Plan(), Plan("next"), Plan("last")
    (earlier,) = second.takes("got", [second.tensor("uint32")])
    a, b = last.takes("got", [last.tensor("uint32"), last.tensor("uint32")])
    seeds = last.line("sum", [1, last.element(a, 1)], [-1, last.element(b, 1)])
    plans = [
        first.jumps("list", first.entropy()),
        second.jumps("list", earlier, second.entropy()),
        last.returns(last.sizes(last.element(a), last.element(b), seeds)),
    ]
    plans[1]["exit"]["next"] = "last"
    return Case(plans, [(of_length(1), [i64(call, call, 0)]) for call in range(3)])


@case
def kernels_read_uploads_weights_and_earlier_results():
    plan, weights = Plan(), {"v": i32(*range(50, 58)), "w": i32(*range(-16, 0))}
    x = plan.input()
    n = plan.axis(x)
    product = plan.gpu("y[i] = x0[i] * x1[i];", [x, ("w", 64)], n, read=False)
    y = plan.gpu("y[i] = x0[i] + x1[i % 8u];", [product, ("v", 32)], n)
    xs = [np.arange(count, dtype=np.int32) + 1 for count in (3, 16, 0, 3)]
    runs = [({"x": x}, [x * weights["w"][: x.size] + np.resize(weights["v"], x.size)]) for x in xs]
    return Case([plan.returns(y)], runs, weights=weights)


@case
def uniforms_wrap_to_words():
    plan = Plan()
    x = plan.input(type="int64")
    uniforms = [plan.element(x), plan.line("sum", [str(2**60 + 5)], [-1, plan.element(x)])]
    body = "y[i] = bitcast<i32>(select(u.a, u.b, i == 1u) + u.zero);"
    y = plan.gpu(body, [], plan.number(2), uniforms=uniforms, type="uint32")
    runs = [
        ({"x": i64(a)}, [np.uint32([a % 2**32, (2**60 + 5 - a) % 2**32])])
        for a in (-1, 2**32 + 3, 2**62 + 9)
    ]
    return Case([plan.returns(y)], runs, {"x": "int64"})


@case
def a_dispatch_runs_its_passes_in_order():
    plan = Plan()
    n = plan.axis(plan.input())
    body = "y[i] = select(y[i], 0, u.pass_number == 0u) * 10 + i32(u.pass_number) + 1;"
    y = plan.gpu(body, [], plan.number(1), passes=n)
    return Case(
        [plan.returns(y)], [(of_length(n), [i32(int("1234567"[:n]))]) for n in (3, 1, 7, 1)]
    )


@case
def many_workgroups_are_folded_into_rows_and_long_work_is_sliced():
    plan = Plan()
    x = plan.input(type="int64")
    y = plan.gpu("y[i] = i32(i + u.count);", [], plan.element(x), operations=plan.element(x, 1))
    sizes = [(40000, 0), (70000, 2**38), (1000, 2**40), (300, 0)]
    runs = [({"x": i64(n, work)}, [np.arange(n, 2 * n, dtype=np.int32)]) for n, work in sizes]
    return Case([plan.returns(y)], runs, {"x": "int64"})


@case
def arrays_need_not_be_whole_words():
    plan = Plan()
    x = plan.input(type="uint8")
    n = plan.axis(x)
    words = plan.line("div", plan.line("sum", [3], [1, n]), plan.number(4))
    y = plan.gpu("y[i] = ~x0[i];", [x], words, type="uint8", shape=[n])
    xs = [np.arange(count, dtype=np.uint8) for count in (1, 6, 8, 11)]
    return Case([plan.returns(y)], [({"x": x}, [~x]) for x in xs], {"x": "uint8"})


def _faulting(*, read):
    """An element of 0, 1 or 2 sets that fault. Unless `read`, only a later plan reads anything."""
    first, second = Plan(), Plan("next")
    x = first.input()
    n = first.axis(x)
    faults = [["node A", n], ["node B", n, "it divides by zero"], ["node C", first.number(9), ""]]
    body = "y[i] = x0[i]; if (x0[i] < 3) { atomicMin(&fault, u32(x0[i])); }"
    y = first.gpu(body, [x], n, read=read, faults=faults)
    (kept,) = second.takes("got", [second.tensor(on_host=False)])
    later = second.returns(reading(second, kept, second.axis(kept)))
    runs = [
        ({"x": i32(5, 0)}, r"InputError: node A: an index is outside \[-2, 1\]"),
        ({"x": i32(5, 6)}, [i32(5, 6)]),
        ({"x": i32(2, 1, 7)}, r"InputError: node B: it divides by zero\.$"),
        ({"x": i32(2)}, r"InputError: node C: an index is outside \[-9, 8\]"),
        ({"x": i32(3)}, [i32(3)]),
    ]
    return Case([first.returns(y)] if read else [first.jumps("list", y), later], runs)


@case
def a_fault_fails_its_run_and_no_other():
    return _faulting(read=True)


@case
def a_fault_counts_in_a_stage_that_reads_nothing_back():
    return _faulting(read=False)


# Exits


@case
def outputs_are_arrays_lists_or_null():
    plan = Plan()
    x, items = plan.input(), plan.takes("s", plan.any_list())
    extended = {"list": items, "items": [on_the_gpu(plan, x), x]}
    runs = [
        ({"x": i32(1), "s": s}, [i32(1), None, [i32(1), i32(1)], [*s, i32(1), i32(1)]])
        for s in ([], [i32(2, 3), i32()])
    ]
    return Case([plan.returns(x, None, [x, x], extended)], runs, {"x": "int32", "s": "int32 seq"})


@case
def a_branch_hands_its_values_to_one_arm():
    first, arms = Plan(), {"yes": 1, "no": -1}
    x, one = first.input(), first.number(1)
    condition = first.gpu("y[0] = i32(x0[0] > 0);", [x], one, type="bool", shape=[])
    live = {"kept": on_the_gpu(first, x)}
    fields = {"condition": condition, "ifTrue": "yes", "ifFalse": "no"}
    plans = [first.exit("branch", live=live, passed_on=["k"], **fields)]
    for name, sign in arms.items():
        arm = Plan(name)
        kept, k = arm.input("kept", on_host=False), arm.input("k")
        plans.append(
            arm.returns(arm.gpu(f"y[i] = x0[i] + {sign} * x1[0];", [kept, k], arm.axis(kept)))
        )
    xs = [i32(1, 2), i32(-1, 2, 3), i32(4)]
    runs = [({"x": x, "k": i32(10)}, [x + (10 if x[0] > 0 else -10)]) for x in xs]
    return Case(plans, runs, {"x": "int32", "k": "int32"})


@case
def the_jump_at_picks_an_item():
    plan, items = Plan(), [i32(1), i32(2, 3), i32()]
    first = plan.jumps("at", plan.takes("s", plan.any_list()), plan.input("at", "int64", 0))
    outside = "InputError: the node: a sequence of 3 has no position"
    runs = [
        ({"s": items, "at": np.array(at)}, [items[at]] if -3 <= at < 3 else f"{outside} {at}")
        for at in range(-4, 4)
    ]
    return Case([first, handing_back(("int32", 1))], runs, {"s": "int32 seq", "at": "int64"})


@case
def the_jump_pack_joins_items_on_the_host():
    plan = Plan()
    values = plan.takes("s", plan.any_list()), plan.input("axis", "int64", 0)
    first = plan.jumps("pack", *values, plan.input("new", "bool", 0))
    a, b = i32([1, 2], [3, 4]), i32([5], [6])
    wanted = [
        ([a, i32(), b], -1, False, [i32(1, 2, 3, 4, 5, 6), i32(0, 4), i32(2, 3), i64(2, 3)]),
        ([b, b, b], 1, True, [i32(5, 6, 5, 6, 5, 6), i32(0, 2, 4), i32(1, 2, 3), i64(2, 3, 1)]),
        ([a, b], 0, False, r"InputError: the node: int32 \[2, 2\] and int32 \[2, 1\] cannot be"),
        ([a, i32(1, 2)], 1, False, "InputError: the node: .* cannot be joined along axis 1"),
        ([a], 2, False, "InputError: the node: axis 2 does not exist"),
        ([], 0, False, "InputError: the node: the sequence is empty"),
    ]
    runs = [({"s": s, "axis": np.array(k), "new": np.array(new)}, y) for s, k, new, y in wanted]
    plans = [first, handing_back(*[("int32", 1)] * 3, ("int64", 1))]
    return Case(plans, runs, {"s": "int32 seq", "axis": "int64", "new": "bool"})


@case
def the_jump_pack_starts_items_on_the_gpu_at_words():
    first, second = Plan(), Plan("next")
    x, one = first.input(type="uint8"), first.number(1)
    kept = reading(first, x, one, read=False, type="uint8", shape=[first.axis(x)])
    scalars = map(first.constant, [np.int64(0), False])
    kinds = [second.tensor("uint8", on_host=False), second.tensor(), second.tensor()]
    elements, starts, ends, shape = second.takes("got", [*kinds, second.tensor("int64")])
    filled = second.gpu("y[i] = x0[i] & 0xffffff;", [elements], second.number(3))
    plans = [
        first.jumps("pack", [kept, x, kept], *scalars),
        second.returns(filled, starts, ends, shape),
    ]
    wanted = [i32(*[0x030201] * 3), i32(0, 4, 8), i32(3, 6, 9), i64(9)]
    return Case(plans, [({"x": np.uint8([1, 2, 3])}, wanted)], {"x": "uint8"})


def _body(plan):
    """Declares the first two inputs of a loop's body, and returns the iteration's register."""
    iteration = plan.input("i", "int64", 0)
    plan.input("going", "bool", 0)
    return plan.element(iteration)


@case
def a_loop_carries_values_and_stacks_entries_on_the_gpu():
    first, body, after, unrun = Plan(), Plan("body"), Plan("next"), Plan("next")
    x, count = on_the_gpu(first, first.input()), first.input("n", "int64", 0)
    i, h, w = _body(body), body.input("h", on_host=False), body.input("w", on_host=False)
    step = "y[i] = x0[i] * 3 % 1001 + x1[i] + i32(u.a);"
    new = body.gpu(step, [h, w], body.axis(h), read=False, uniforms=[i, i])
    last, stack = after.takes("got", [after.tensor(rank=x, on_host=False) for x in (1, 2)])
    rows, n = after.axis(stack), after.axis(last)
    entries = reading(after, stack, after.line("sum", [1, rows, n]), shape=[rows, n])
    initial, _ = unrun.takes("got", [unrun.tensor(on_host=False), None])
    plans = [
        first.loops(count=count, carried={"h": x}, captured={"w": x}, stacks=1),
        body.returns(new, new, read=0),
        after.returns(reading(after, last, n), entries),
        unrun.returns(reading(unrun, initial, unrun.axis(initial)), None),
    ]

    def run(count):
        x = i32(1, 2, 3)
        states = [x]
        for i in range(count):
            states.append(states[-1] * 3 % 1001 + x + i)
        return {"x": x, "n": np.array(count)}, [states[-1], i32(*states[1:]) if count > 0 else None]

    return Case(plans, list(map(run, [3, 0, 1, 300, -1])), {"x": "int32", "n": "int64"})


@case
def a_loop_ends_at_its_count_or_its_condition():
    first, body = Plan(), Plan("body")
    x, count, go = first.input(), first.input("n", "int64", 0), first.input("go", "bool", 0)
    _body(body)
    h, one = body.input("h"), body.number(1)
    going = body.gpu("y[0] = i32(2 * x0[0] < 100);", [h], one, type="bool", shape=[])
    plans = [
        first.loops(count=count, condition=go, carried={"h": x}),
        body.returns(going, body.gpu("y[0] = 2 * x0[0];", [h], one)),
        handing_back(("int32", 1)),
    ]
    runs = [
        ({"x": i32(3), "n": np.array(count), "go": np.array(go)}, [i32(wanted)])
        for count, go, wanted in [(2, True, 12), (2**62, True, 192), (5, False, 3)]
    ]
    return Case(plans, runs, {"x": "int32", "n": "int64", "go": "bool"})


@case
def a_loop_without_a_count_stacks_entries_on_the_host():
    first, body = Plan(), Plan("body")
    i, length = _body(body), body.axis(body.input())
    left = body.line("min", body.number(1), body.line("sum", [1, length], [-1, i], [-1]))
    going, square = body.sizes(left, type="bool", shape=[]), body.sizes(body.line("sum", [1, i, i]))
    plans = [
        first.loops(condition=first.constant(True), captured={"x": first.input()}, stacks=1),
        body.returns(going, square),
        handing_back(("int64", 2)),
    ]
    return Case(plans, [(of_length(n), [np.arange(n).reshape(n, 1) ** 2]) for n in (4, 1)])


@case
def a_plan_joins_entries_that_are_no_whole_words():
    first, body, stack = Plan(), Plan("body"), Plan("stack")
    i, one = _body(body), body.number(1)
    entry = body.gpu("y[0] = i32(u.a) + 7;", [], one, read=False, type="uint8", uniforms=[i, i])
    entries = stack.takes("entries", [stack.tensor("uint8", 2, on_host=False) for _ in range(2)])
    join, shape = "y[0] = (x0[0] & 255) | (x1[0] << 8u);", [stack.number(2), stack.number(1)]
    plans = [
        first.loops(count=first.constant(np.int64(2)), stacks=1),
        body.returns(entry, read=0),
        stack.returns(stack.gpu(join, entries, stack.number(1), type="uint8", shape=shape)),
        handing_back(("uint8", 2)),
    ]
    return Case(plans, [(of_length(1), [np.uint8([[7], [8]])])])


# State


def _with_state(body, outputs):
    """Runs a body thrice on copies a and b of x and k. Gives them, and the carried value."""
    first, after = Plan(), Plan("next")
    states = {name: on_the_gpu(first, first.input(fed)) for name, fed in ["ax", "bk"]}
    count, carried = first.constant(np.int64(3)), {"h": on_the_gpu(first, 0)}
    arrays = [after.input(name, on_host=False) for name in states]
    arrays += after.takes("got", [after.tensor(on_host=False)])
    plans = [
        first.loops(count=count, carried=carried, captured=states, live=states),
        body,
        after.returns(*[reading(after, x, after.axis(x)) for x in arrays]),
    ]
    runs = [({"x": i32(1, 2), "k": i32(10, 20)}, outputs)] * 2
    return Case(plans, runs, {"x": "int32", "k": "int32"})


def _stateful_body():
    body = Plan("body")
    _body(body)
    return body, *[body.input(name, on_host=False) for name in "hab"]


@case
def states_that_swap_read_the_old_content():
    body, _, a, b = _stateful_body()
    plan = body.returns(a, read=0, state=[[a, b], [b, a]])
    return _with_state(plan, [i32(10, 20), i32(1, 2), i32(1, 2)])


@case
def a_state_takes_a_result():
    body, _, a, b = _stateful_body()
    total = body.gpu("y[i] = x0[i] + x1[i];", [a, b], body.axis(a), read=False)
    plan = body.returns(a, read=0, state=[[a, total]])
    return _with_state(plan, [i32(31, 62), i32(10, 20), i32(21, 42)])


@case
def a_kernel_updates_a_state_in_place():
    body, _, a, b = _stateful_body()
    update = "y[i] = -x1[i]; x1[i] += x0[i];"
    negated = body.gpu(update, [b, a], body.axis(a), read=False, updated=1)
    plan = body.returns(negated, read=0, state=[[a, a]])
    return _with_state(plan, [i32(31, 62), i32(10, 20), i32(-21, -42)])


# What a later version might add


def _refused(change):
    plan = Plan()
    x = plan.input()
    plan.guard(plan.line("max", plan.axis(x), plan.number(1)), "nonzero")
    first = plan.jumps("list", reading(plan, x, plan.number(1)))
    change(first)
    error = "ModelError: .* is no export that pyweb can read: .*'later'"
    return Case([first, handing_back(("int32", 1))], [(of_length(1), error)])


def _rename(items, index, position):
    items[index] = [*items[index]]
    items[index][position] = "later"


for _name, _change in {
    "stage": lambda x: x["stages"][0].update(kind="later"),
    "exit": lambda x: x["exit"].update(kind="later"),
    "operation": lambda x: x["exit"].update(operation="later"),
    "line": lambda x: _rename(x["lines"], 2, 0),
    "relation": lambda x: _rename(x["guards"], 0, 1),
}.items():
    CASES[f"an_unknown_{_name}_is_refused"] = lambda change=_change: _refused(change)


@case
def unknown_fields_are_ignored():
    plan = giving(1, later=1)
    plan["exit"]["later"] = plan["stages"][0]["later"] = 1
    return Case([plan], [(of_length(1), [i64(1)])])
