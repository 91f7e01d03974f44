"""Writes plans and exports from `docs/export-format.md` alone, with no help from the compiler."""

import base64
import gzip
import hashlib
import itertools

import numpy as np

from pyweb.plan.stored import FORMAT, VERSION, sealed, to_json

KERNEL = """
struct Uniforms {{ slice: u32, pass_number: u32, zero: u32, count: u32, a: u32, b: u32 }}
@group(0) @binding(0) var<uniform> u: Uniforms;
{bindings}
@compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3<u32>) {{
    let i = 256u * u.slice + 32768u * id.y + id.x;
    if (i < u.count) {{ {body} }}
}}"""


def _base64(array):
    return base64.b64encode(array.tobytes()).decode()


def _program(body, *, inputs, updated, reports_faults):
    """Returns a program that runs `body` for each `i`, on the words of `y`, `x0`, `x1` ..."""
    buffers = [("read_write", "y: array<i32>")]
    for number in range(inputs):
        access = "read" if number < inputs - updated else "read_write"
        buffers.append((access, f"x{number}: array<i32>"))
    if reports_faults:
        buffers.append(("read_write", "fault: atomic<u32>"))
    bindings = "\n".join(
        f"@group(0) @binding({number}) var<storage, {access}> {declaration};"
        for number, (access, declaration) in enumerate(buffers, 1)
    )
    return {
        "wgsl": KERNEL.format(bindings=bindings, body=body),
        "inputs": inputs,
        "updated": updated,
        "reportsFaults": reports_faults,
        "features": [],
    }


class Plan:
    """Builds a plan's JSON. Each method returns the number of its new register or array."""

    def __init__(self, name="main", **fields):
        lists = ["features", "inputs", "pinned", "symbols", "lines", "guards", "stages"]
        self.json = {x: [] for x in [*lists, "live", "passedOn"]}
        self.json |= {"name": name, "adapter": None, "isUsual": True, **fields}
        self._arrays = itertools.count()
        self._on_host = set()

    def _add(self, field, item):
        self.json[field].append(item)
        return len(self.json[field]) - 1

    def _new_array(self, *, on_host):
        array = next(self._arrays)
        if on_host:
            self._on_host.add(array)
        return array

    def tensor(self, type="int32", rank=1, *, on_host=True):
        array = self._new_array(on_host=on_host)
        return {"array": array, "type": type, "rank": rank, "onHost": on_host}

    def any_list(self):
        return {"list": next(self._arrays)}

    def takes(self, name, kind):
        """Declares an input: None, a `tensor`, `any_list`, or a list of those."""

        def numbers(x):
            if isinstance(x, list):
                return list(map(numbers, x))
            return x and x.get("array", x.get("list"))

        self._add("inputs", [name, kind])
        return numbers(kind)

    def input(self, name="x", type="int32", rank=1, *, on_host=True):
        return self.takes(name, self.tensor(type, rank, on_host=on_host))

    def pin(self, array, content):
        self._add("pinned", [array, _base64(content)])

    def line(self, *line):
        return self._add("lines", line)

    def number(self, value):
        return self.line("constant", value if abs(value) < 2**53 else str(value))

    def axis(self, array, axis=0):
        return self.line("symbol", self._add("symbols", [array, False, axis]))

    def element(self, array, position=0):
        return self.line("symbol", self._add("symbols", [array, True, position]))

    def guard(self, register, relation, *, required=True):
        self._add("guards", [register, relation, required])

    def _host_stage(self, kind, **fields):
        array = self._new_array(on_host=True)
        self._add("stages", {"kind": kind, "array": array, **fields})
        return array

    def sizes(self, *elements, type="int64", shape=None):
        shape = [self.number(len(elements))] if shape is None else shape
        return self._host_stage("sizes", type=type, shape=shape, elements=elements)

    def constant(self, value):
        value = np.asarray(value)
        fields = {"type": value.dtype.name, "shape": value.shape, "data": _base64(value)}
        return self._host_stage("constant", **fields)

    def entropy(self):
        return self._host_stage("entropy")

    def gpu(self, body, inputs, words, *, read=True, type="int32", shape=None, **options):
        """Adds a stage of one dispatch, with a workgroup for each of `words`.

        An input is an array, or a weight's name and size. `options` are `uniforms`, `passes`,
        `operations`, `faults`, and how many of the last inputs are `updated`.
        """
        size, zero = self.line("sum", [4, words]), self.number(0)
        result = self._new_array(on_host=read)
        target = ["slot", 0] if read else ["array", result]
        stage = {"kind": "gpu", "weights": [], "slots": [[size]], "uploads": [], "residents": []}
        places = [self._place(stage, x) for x in inputs]
        faults, uniforms = options.get("faults", []), options.get("uniforms", [zero, zero])
        updated = options.get("updated", 0)
        program = _program(body, inputs=len(inputs), updated=updated, reports_faults=bool(faults))
        dispatch = {
            "program": program,  # `write_export` puts its number here
            "buffers": [target, *places],
            "uniforms": [words, *uniforms],
            "workgroups": words,
            "passes": options.get("passes"),
            "operations": options.get("operations", zero),
            "traffic": zero,
        }
        shape = [words] if shape is None else shape
        results = [{"array": result, "place": target, "type": type, "shape": shape, "isRead": read}]
        stage |= {"allocations": [] if read else [[result, size]], "faults": faults}
        self._add("stages", stage | {"dispatches": [dispatch], "results": results})
        return result

    def _place(self, stage, operand):
        if isinstance(operand, tuple):
            stage["weights"].append(operand)
            return ["weight", operand[0]]
        if operand not in self._on_host:
            stage["residents"].append(operand)
            return ["array", operand]
        stage["slots"].append([self.number(256)])  # no case uploads more
        stage["uploads"].append([operand, ["slot", len(stage["slots"]) - 1]])
        return stage["uploads"][-1][1]

    def exit(self, kind, *, live=None, passed_on=(), **fields):
        """Ends the plan, and returns its JSON."""
        live = list((live or {}).items())
        return self.json | {"exit": {"kind": kind, **fields}, "live": live, "passedOn": passed_on}

    def returns(self, *outputs, read=None, state=()):
        read = len(outputs) if read is None else read
        return self.exit("return", outputs=outputs, read=read, state=state)

    def jumps(self, operation, *values, **fields):
        """Goes on with the plan "next", whose input "got" is the result."""
        fields |= {"node": "the node", "result": "got", "next": "next"}
        return self.exit("jump", operation=operation, values=values, **fields)

    def loops(self, *, count=None, condition=None, carried=None, captured=None, stacks=0, **fields):
        """Runs the plan "body", and goes on as `jumps` does. Its values are given by name."""
        carried, captured = carried or {}, captured or {}
        return self.exit(
            "loop",
            count=count,
            condition=condition,
            carried=list(carried.values()),
            captured=list(captured.values()),
            names=["i", "going", *carried, *captured],
            stacks=stacks,
            **{"body": "body", "stack": "stack", "result": "got", "next": "next"} | fields,
        )


def _written(folder, name, data):
    (folder / name).write_bytes(data)
    return {"file": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _shards(folder, weights):
    """Writes the first half of every weight in one shard, and the rest in another."""
    for half in (0, 1) if weights else ():
        parts = [[name, half * x.nbytes // 2, x.nbytes // 2] for name, x in weights.items()]
        data = b"".join(weights[name].tobytes()[at : at + size] for name, at, size in parts)
        yield _written(folder, f"weights-{half}.bin", data) | {"parts": parts}


def write_export(folder, plans, *, inputs, outputs, weights=None, ranges=()):
    """Returns the path of `model.json`. `inputs` has the type and the containers of each."""
    folder.mkdir(exist_ok=True)
    programs = []
    for dispatch in (z for x in plans for y in x["stages"] for z in y.get("dispatches", ())):
        programs.append(dispatch["program"])
        dispatch["program"] = len(programs) - 1
    data = gzip.compress(to_json({"programs": programs, "plans": plans}))
    file = _written(folder, "plans.bin", data)

    def declared(name, type=None, *containers):
        return {"name": name, "type": type, "shape": None, "containers": containers}

    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "producer": 'ü\x7f\n"\U0001f600\ud800',
        "inputs": [declared(name, *kind.split()) for name, kind in inputs.items()],
        "outputs": [declared(f"y{number}") for number in range(outputs)],
        "metadata": {"custom_metadata_map": {"b": "", "1": ""}, "version": 2**63 - 1},
        "ranges": ranges,
        "fixed": [],
        "entry": "main",
        "decoder": None,
        "plans": {"hardware": file, "software": file},
        "shards": list(_shards(folder, weights)),
        "page": {},
    }
    (folder / "model.json").write_bytes(to_json(sealed(manifest)))
    return folder / "model.json"
