// An inclusive scan along the middle axis of x [outer, N, inner], in place in the output, after Brent
// and Kung. Chosen on every adapter. With `keys` [N], it starts anew at each new key.
//
// Level 0 is all elements, and each further level is every RUN-th element of the one below. An
// invocation has one run of a level. Passes 0 to `top` go up the levels, and scan within each run.
// The others go down again, and put the finished element before each run in front of its elements.

const RUN = {{ run }}u;

fn joined(earlier: {{ T }}, earlier_at: u32, later: {{ T }}, later_at: u32) -> {{ T }} {
{% if "keys" in operands %}
    if (keys_one(keys_at0(0u), earlier_at) != keys_one(keys_at0(0u), later_at)) { return later; }
{% endif %}
    return {{ function }}_{{ T }}(earlier, later);
}

fn so_far(row: u32, i: u32, column: u32) -> {{ T }} {
    return output[(row * {{ N }} + i) * {{ inner }} + column];
}

fn given(row: u32, i: u32, column: u32) -> {{ T }} {
    var four = x_quad(row, i, column & ~3u);
    return four[column & 3u];
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let level = min(u.pass_index, 2u * {{ top }} - u.pass_index);
    let step = 1u << (level * countTrailingZeros(RUN));
    let count = {{ N }} / step;
    let runs = (count + RUN - 1u) / RUN;
    let index = flat(group) * 64u + local;
    let column = index % {{ inner }};
    let first = index / {{ inner }} % runs * RUN;
    let row = index / {{ inner }} / runs;
    if (row >= {{ outer }}) { return; }
    let start = (first + 1u) * step - 1u;
    let length = min(RUN, count - first);

    if (u.pass_index == 0u) {
        var total = given(row, start, column);
        store(row, start, column, total);
        for (var i = start + 1u; i < start + length; i++) {
            total = joined(total, i - 1u, given(row, i, column), i);
            store(row, i, column, total);
        }
    } else if (u.pass_index <= {{ top }}) {
        var total = so_far(row, start, column);
        for (var j = 1u; j < length; j++) {
            let i = start + j * step;
            total = joined(total, i - step, so_far(row, i, column), i);
            store(row, i, column, total);
        }
    } else if (first > 0u) {
        let before = so_far(row, start - step, column);
        for (var j = 0u; j < min(length, RUN - 1u); j++) {  // a run's last is finished already
            let i = start + j * step;
            store(row, i, column, joined(before, start - step, so_far(row, i, column), i));
        }
    }
}
