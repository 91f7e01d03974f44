// softmax(q kᵀ scale + bias) v for q [batches, heads, queries, D], k [.., keys, D], v [.., keys, E].
// An invocation computes one or two queries. A workgroup stays within one head, so its invocations
// share every load of k and v, with no barrier. Chosen on software adapters.
{% from "parts/attention.wgsl" import begin, four_keys, finish %}

fn key_quad(base: u32, quad: u32) -> vec4<f32> { return k_four(base, quad * 4u); }
fn value_quad(base: u32, quad: u32) -> vec4<f32> { return v_four(base, quad * 4u); }

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
{{ begin() }}
    for (var key = 0u; key < {{ keys }}; key += 4u) {
{% for j in range(4) %}
        let key{{ j }} = keys + k_at2(min(key + {{ j }}u, {{ keys }} - 1u));
        let value{{ j }} = values + v_at2(min(key + {{ j }}u, {{ keys }} - 1u));
{% endfor %}
{{ four_keys() }}
    }
{{ finish() }}
}
