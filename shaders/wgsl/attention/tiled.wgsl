// softmax(q kᵀ scale + bias) v for q [batches, heads, queries, D], k [.., keys, D], v [.., keys, E].
// An invocation computes one query. Its workgroup copies a tile of keys and values at a time to
// workgroup memory, with coalesced loads. Chosen on hardware.
{% from "parts/attention.wgsl" import begin, four_keys, finish %}
{% set key_quads = (D + 3) // 4 %}
{% set value_quads = (E + 3) // 4 %}
{% set held = 16 if key_quads + value_quads <= 64 else 8 %}

var<workgroup> key_tile: array<vec4<f32>, {{ held * key_quads }}>;
var<workgroup> value_tile: array<vec4<f32>, {{ held * value_quads }}>;

fn key_quad(key: u32, quad: u32) -> vec4<f32> { return key_tile[key * {{ key_quads }}u + quad]; }
fn value_quad(key: u32, quad: u32) -> vec4<f32> { return value_tile[key * {{ value_quads }}u + quad]; }

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
{{ begin() }}
    for (var start = 0u; start < {{ keys }}; start += {{ held }}u) {
{% for tile, x, base, quads in [("key_tile", "k", "keys", key_quads), ("value_tile", "v", "values", value_quads)] %}
  {% for first in range(0, held * quads, workgroup_size) %}
        if (local + {{ first }}u < {{ held * quads }}u) {
            let i = local + {{ first }}u;
            let row = {{ x }}_at2(min(start + i / {{ quads }}u, {{ keys }} - 1u));
            {{ tile }}[i] = {{ x }}_four({{ base }} + row, i % {{ quads }}u * 4u);
        }
  {% endfor %}
{% endfor %}
        workgroupBarrier();
        for (var key = start; key < min(start + {{ held }}u, {{ keys }}); key += 4u) {
{% for j in range(4) %}
        let key{{ j }} = key - start + {{ j }}u;
        let value{{ j }} = key{{ j }};
{% endfor %}
{{ four_keys() }}
        }
        workgroupBarrier();
    }
{{ finish() }}
}
