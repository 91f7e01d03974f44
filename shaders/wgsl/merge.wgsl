// One pass of a merge sort over each row of keys [M, N]. `order` [M, N] sorts every run of `width`
// keys, and the result every run of twice that. An invocation finds one element of the result: it
// bisects for how many of those before it come from the first run. Chosen on every adapter.

fn index_at(row: u32, index: u32) -> i32 { return order_one(order_at0(row), index); }

// Whether the key at `index` must come strictly before the key at `other`.
fn outranks(row: u32, index: u32, other: u32) -> bool {
    let a = keys_one(keys_at0(row), u32(index_at(row, index)));
    let b = keys_one(keys_at0(row), u32(index_at(row, other)));
    return precedes_{{ T }}({{ "b, a" if descending else "a, b" }});
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = (flat(group) * 64u + local) / {{ N }};
    let column = (flat(group) * 64u + local) % {{ N }};
    if (row >= {{ M }}) { return; }
    let rank = column % (2u * {{ width }});
    let first = column - rank;
    let second = min(first + {{ width }}, {{ N }});
    let end = min(second + {{ width }}, {{ N }});
    var low = rank - min(rank, end - second);
    var high = min(rank, second - first);
    while (low < high) {
        let middle = (low + high) / 2u;
        if (outranks(row, second + rank - middle - 1u, first + middle)) { high = middle; } else { low = middle + 1u; }
    }
    let left = first + low;
    let right = second + rank - low;
    let takes_right = left == second || (right < end && outranks(row, right, left));
    store(row, column, index_at(row, select(left, right, takes_right)));
}
