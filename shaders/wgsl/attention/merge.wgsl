// Joins the parts of attention/split.wgsl. For each query, x [batches, heads, queries, ..] has every
// part's weighted sum, in whole quads, and then a quad with its maximum and its sum of weights.
// An invocation computes four columns of one query.
{% from "parts/attention.wgsl" import mean %}
{% set quads = (E + 3) // 4 %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let query = flat(group) % {{ queries }};
    let head = flat(group) / {{ queries }} % {{ heads }};
    let batch = flat(group) / {{ queries }} / {{ heads }};
    if (batch >= {{ batches }} || local >= {{ quads }}u) { return; }
    var top = lowest_f32();
    var total = 0.0;
    var sum = vec4<f32>();
    for (var part = 0u; part < {{ parts }}; part++) {
        let first = part * {{ quads * 4 + 4 }}u;
        let summary = x_quad(batch, head, query, first + {{ quads * 4 }}u);
        let higher = max(top, summary.x);
        let fades = exp(vec2(top, summary.x) - higher);
        top = higher;
        total = total * fades.x + summary.y * fades.y;
        sum = sum * fades.x + x_quad(batch, head, query, first + local * 4u) * fades.y;
    }
    store(batch, head, query, local * 4u, {{ mean("sum", "total") }});
}
