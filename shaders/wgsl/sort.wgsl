// A stable merge sort of each row of keys [M, N], in `passes` passes. Chosen on every adapter.
// The output [2, M, N] holds two orders: a pass reads one and writes the other, and the last pass
// writes the first. An invocation has one element. In pass 0 it counts that element's rank in its run
// of RUN keys. In a later pass it bisects for how many of those before it come from the first of two runs.

const RUN = {{ run }}u;

// Whether the key at `index` must come strictly before the key at `other`.
fn outranks(row: u32, index: i32, other: i32) -> bool {
    let a = keys_one(keys_at0(row), u32(index));
    let b = keys_one(keys_at0(row), u32(other));
    return precedes_{{ T }}({{ "b, a" if descending else "a, b" }});
}

fn rank_in_run(row: u32, column: u32) -> u32 {
    let first = column - column % RUN;
    var rank = first;
    for (var i = first; i < min(first + RUN, {{ N }}); i++) {
        let is_earlier = i < column;
        let ahead = i32(select(i, column, is_earlier));
        let behind = i32(select(column, i, is_earlier));
        rank += u32(outranks(row, ahead, behind) != is_earlier);
    }
    return rank;
}

// Returns an element of the merged order. The order at `base` sorts every run of `width` keys.
fn merged(row: u32, column: u32, base: u32, width: u32) -> i32 {
    let rank = column % (2u * width);
    let first = column - rank;
    let second = min(first + width, {{ N }});
    let end = min(second + width, {{ N }});
    var low = rank - min(rank, end - second);
    var high = min(rank, second - first);
    while (low < high) {
        let middle = (low + high) / 2u;
        let challenger = output[base + second + rank - middle - 1u];
        if (outranks(row, challenger, output[base + first + middle])) { high = middle; } else { low = middle + 1u; }
    }
    let left = first + low;
    let right = second + rank - low;
    let takes_right = left == second || (right < end && outranks(row, output[base + right], output[base + left]));
    return output[base + select(left, right, takes_right)];
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = (flat(group) * 64u + local) / {{ N }};
    let column = (flat(group) * 64u + local) % {{ N }};
    if (row >= {{ M }}) { return; }
    let written = ({{ passes }} - 1u - u.pass_index) % 2u;
    if (u.pass_index == 0u) {
        store(written, row, rank_in_run(row, column), i32(column));
    } else {
        let base = ((1u - written) * {{ M }} + row) * {{ N }};
        store(written, row, column, merged(row, column, base, RUN << (u.pass_index - 1u)));
    }
}
