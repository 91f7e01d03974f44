// Widens the columns of a quantized b [1, K, N] that `index` [M, 1] names, into rows [M, K].
// It reads the buffers that a product with b reads, so a tied embedding table is stored once.
// An invocation computes four elements of one row. Chosen on every adapter.
{% from "parts/weights.wgsl" import rows_at %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = (flat(group) * 64u + local) / {{ quads }};
    let k = (flat(group) * 64u + local) % {{ quads }} * 4u;
    if (row >= {{ M }}) { return; }
    let wanted = u32(index_quad(row, 0u).x);
    let lane = wanted % 4u;
    let column = wanted - lane;
    let matrix = b_at0(0u);
{{ rows_at("k", 4) }}
    store(row, k, vec4(b0[lane], b1[lane], b2[lane], b3[lane]));
}
