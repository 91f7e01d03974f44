// Writes x [batches, heads, M, N] into a cache [batches, heads, capacity, N], from each batch's start.
// An invocation moves one quad, and the rest of the cache is not touched. Chosen on every adapter.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let index = flat(group) * 64u + local;
    let column = index % {{ quads }} * 4u;
    let row = index / {{ quads }} % {{ M }};
    let head = index / {{ quads }} / {{ M }} % {{ heads }};
    let batch = index / {{ quads }} / {{ M }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    let position = u32(starts_quad(batch, 0u).x) + row;
    if (position < {{ capacity }}) { store(batch, head, position, column, x_quad(batch, head, row, column)); }
}
