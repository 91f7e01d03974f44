// Nothing but multiply-adds, in chains that do not wait for each other: the most that an adapter
// can compute. An invocation does 2 × 4 × chains × rounds × trips operations.

@group(0) @binding(0) var<storage, read_write> output: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> input: array<vec4<f32>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let factor = input[id.x].xxxx + 0.5;
    let term = input[id.x].yyyy + 1.0;
{% for c in range(chains) %}
    var sum{{ c }} = input[id.x] + vec4(0.0, 1.0, 2.0, 3.0) + {{ 4 * c }}.0;
{% endfor %}
    for (var trip = 0u; trip < {{ trips }}u; trip++) {
{% for _ in range(rounds) %}
  {% for c in range(chains) %}
        sum{{ c }} = fma(sum{{ c }}, factor, term);
  {% endfor %}
{% endfor %}
    }
    output[id.x] = {% for c in range(chains) %}{{ " + " if c }}sum{{ c }}{% endfor %};
}
