// a [batches, M, K] by b [batches, K, N] for very few rows, where reading b is all the work.
// A workgroup computes 32 columns of one row: an invocation sums four columns over every 32nd k, so
// that the workgroup reads a packed panel of b front to back. Chosen on hardware for up to 4 rows.

var<workgroup> partial: array<vec4<{{ T }}>, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = flat(group);
    let row = tile % {{ M }};
    let column = (tile / {{ M }} % {{ column_tiles }} * 8u + local % 8u) * 4u;
    let batch = tile / {{ M }} / {{ column_tiles }};
    if (batch >= {{ batches }}) { return; }
    let vector = a_at0(batch) + a_at1(row);
    let matrix = b_at0(batch);
    var sum = vec4<{{ T }}>();
    for (var k = local / 8u; k < {{ K }}; k += 32u) {
        sum = multiply_add_{{ T }}(vec4(a_one(vector, k)), b_four(matrix + b_at1(k), column), sum);
    }
    partial[local] = sum;
{% for half in [128, 64, 32, 16, 8] %}
    workgroupBarrier();
    if (local < {{ half }}u) { partial[local] += partial[local + {{ half }}u]; }
{% endfor %}
    if (local < 8u && column < {{ N }}) { store(batch, row, column, partial[local]); }
}
