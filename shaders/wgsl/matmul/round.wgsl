// Rounds each block of 32 elements of x [M, K] to int8, for matmul/int8.wgsl. An invocation takes one
// block, and writes three quads: eight words of codes, and then their scale. Where the weights have
// two codes a byte, a pair of words has the even elements and then the odd ones, as theirs do.

fn packed(x: vec4<f32>) -> u32 {
    let bytes = (bitcast<vec4<u32>>(vec4<i32>(round(x))) & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let index = flat(group) * 64u + local;
    let row = index / {{ blocks }};
    let block = index % {{ blocks }};
    if (row >= {{ M }}) { return; }
    // Magnitudes are compared by their bits, so that a NaN reaches the scale.
    var largest = 0u;
{% for q in range(8) %}
    let x{{ q }} = x_quad(row, block * 32u + {{ q * 4 }}u);
    largest = max(largest, max(max(magnitude(x{{ q }}.x), magnitude(x{{ q }}.y)), max(magnitude(x{{ q }}.z), magnitude(x{{ q }}.w))));
{% endfor %}
    let scale = from_bits(largest) / 127.0;
    let inverse = select(1.0 / scale, 0.0, scale < 1e-37);
{% for half in range(2) %}
    store(row, block * 12u + {{ half * 4 }}u, vec4(
  {% for q in [half * 4, half * 4 + 2] %}
    {% if bits == 4 %}
        packed(vec4(x{{ q }}.xz, x{{ q + 1 }}.xz) * inverse), packed(vec4(x{{ q }}.yw, x{{ q + 1 }}.yw) * inverse),
    {% else %}
        packed(x{{ q }} * inverse), packed(x{{ q + 1 }} * inverse),
    {% endif %}
  {% endfor %}
    ));
{% endfor %}
    store(row, block * 12u + 8u, vec4(bitcast<u32>(scale)));
}
