// x [batches, N, M] to [batches, M, N], after the axes that move together were merged. An invocation
// turns a 4×4 block in registers, and a workgroup covers 32×32 so that it stays in the cache.
// Chosen on software adapters.

@compute @workgroup_size(8, 8)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let tile = flat(group);
    let batch = tile / {{ column_tiles }} / {{ row_tiles }};
    let row = tile / {{ column_tiles }} % {{ row_tiles }} * 32u + local.y * 4u;
    let column = tile % {{ column_tiles }} * 32u + local.x * 4u;
    if (batch >= {{ batches }} || row >= {{ M }} || column >= {{ N }}) { return; }
{% for j in range(4) %}
    let loaded{{ j }} = x_quad(batch, column + {{ j }}u, row);
{% endfor %}
{% for i in range(4) %}
    if (row + {{ i }}u < {{ M }}) {
        store(batch, row + {{ i }}u, column, {{ Quad }}({% for j in range(4) %}loaded{{ j }}[{{ i }}], {% endfor %}));
    }
{% endfor %}
}
