// For each of queries [M, N], how many of the ascending keys [M, width] in its row are at most it.
// An invocation bisects for one query. Chosen on every adapter.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = (flat(group) * 64u + local) / {{ N }};
    let column = (flat(group) * 64u + local) % {{ N }};
    if (row >= {{ M }}) { return; }
    // A quad must start at a multiple of 4.
    let query = queries_quad(row, column & ~3u)[column & 3u];
    var low = 0u;
    var high = {{ width }};
    while (low < high) {
        let middle = (low + high) / 2u;
        if (precedes_{{ T }}(query, keys_one(keys_at0(row), middle))) { high = middle; } else { low = middle + 1u; }
    }
    store(row, column, i32(low));
}
