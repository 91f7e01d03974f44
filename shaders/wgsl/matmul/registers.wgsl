// a [batches, M, K] by b [batches, K, N]. An invocation computes four columns of up to 32 rows in
// registers, with no barrier. Chosen on software adapters.
{% from "parts/registers.wgsl" import lines, line, locate, accumulate, finish %}

@compute @workgroup_size({{ workgroup_x }}, {{ workgroup_y }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
{{ locate() }}
{% for r in lines %}
    let row{{ r }} = a_at0(batch) + a_at1({{ line(r) }});
{% endfor %}
{{ accumulate(K, "0u", "a_four(row@, k)", "a_one(row@, k)") }}
{{ finish("batch, row + r, column") }}
}
