// x [batches, N, M] to [batches, M, N], after the axes that move together were merged. A workgroup
// passes a 32×32 tile through workgroup memory, so that loads and stores both coalesce; its rows are
// padded against bank conflicts. An invocation moves one quad in and one out. Chosen on hardware.

var<workgroup> square: array<array<{{ T }}, 33>, 32>;

@compute @workgroup_size(8, 32)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
    let tile = flat(group);
    let batch = tile / {{ column_tiles }} / {{ row_tiles }};
    let top = tile / {{ column_tiles }} % {{ row_tiles }} * 32u;
    let left = tile % {{ column_tiles }} * 32u;
    if (batch >= {{ batches }}) { return; }
    let quad = local.x * 4u;
    let loaded = x_quad(batch, left + local.y, top + quad);
{% for j in range(4) %}
    square[quad + {{ j }}u][local.y] = loaded[{{ j }}];
{% endfor %}
    workgroupBarrier();
    if (top + local.y >= {{ M }} || left + quad >= {{ N }}) { return; }
    let turned = {{ Quad }}({% for j in range(4) %}square[local.y][quad + {{ j }}u], {% endfor %});
    store(batch, top + local.y, left + quad, turned);
}
