// Keeps, in order, each of candidates [M, N] that no kept one rules out. rules_out [M, N, N / 32]
// has a bit for every pair. A row of the result lists the kept indices, and then -1s. An invocation
// has a whole row, in at most N × (N / 32 + 2) trips. Chosen on every adapter.

const WORDS = {{ N }} / 32u;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = flat(group) * 64u + local;
    if (row >= {{ M }}) { return; }
    var ruled_out: array<u32, WORDS>;
    var kept = 0u;
    for (var i = 0u; i < {{ N }}; i++) {
        let is_free = (ruled_out[i / 32u] & (1u << (i % 32u))) == 0u;
        if (is_free && candidates_one(candidates_at0(row), i) != 0) {
            store(row, kept, i32(i));
            kept++;
            for (var word = i / 32u; word < WORDS; word++) {
                ruled_out[word] |= rules_out_one(rules_out_at0(row) + rules_out_at1(i), word);
            }
        }
    }
    for (; kept < {{ N }}; kept++) { store(row, kept, -1); }
}
