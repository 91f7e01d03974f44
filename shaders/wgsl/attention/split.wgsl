// softmax(q kᵀ scale + bias) v for very few queries, as in decoding. A workgroup computes one query.
// For each tile of keys, every invocation scores one. They then share out the values: by quad, so
// that loads coalesce, and by slices of the keys, each with its own running maximum and sum. The
// slices are merged at the end. On a software adapter the workgroup is one vector of eight.
// With `parts`, that many workgroups take turns at the tiles, and attention/merge.wgsl joins them.
{% from "parts/attention.wgsl" import masked, scaled, mean %}
{% set quads = (E + 3) // 4 %}
{% set lanes = [1, 2, 4, 8, 16, 32, 64] | select("ge", [quads, workgroup_size] | min) | first %}
{% set slices = workgroup_size // lanes %}
{% set own = range((quads + lanes - 1) // lanes) %}

var<workgroup> q: array<vec4<f32>, {{ (D + 3) // 4 }}>;
var<workgroup> scores: array<f32, {{ workgroup_size }}>;
var<workgroup> totals: array<f32, {{ workgroup_size }}>;
var<workgroup> sums: array<vec4<f32>, {{ workgroup_size }}>;

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let part = flat(group) % {{ parts }};
    let query = flat(group) / {{ parts }} % {{ queries }};
    let head = flat(group) / {{ parts }} / {{ queries }} % {{ heads }};
    let batch = flat(group) / {{ parts }} / {{ queries }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    for (var d = local; d < {{ (D + 3) // 4 }}u; d += {{ workgroup_size }}u) {
        q[d] = select(vec4<f32>(), q_quad(batch, head, query, d * 4u), d * 4u + vec4(0u, 1u, 2u, 3u) < vec4({{ D }}u));
    }
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
    let lane = {{ "local % " ~ lanes ~ "u" if slices > 1 else "local" }};
    let slice = {{ "local / " ~ lanes ~ "u" if slices > 1 else "0u" }};
    var top = lowest_f32();
    var total = 0.0;
{% for n in own %}
    var sum{{ n }} = vec4<f32>();
{% endfor %}

    for (var start = part * {{ workgroup_size }}u; start < {{ keys }}; start += {{ parts }} * {{ workgroup_size }}u) {
        workgroupBarrier();
        let key = min(start + local, {{ keys }} - 1u);
        let row = keys + k_at2(key);
        var product = vec4<f32>();
{% for d in range((D + 3) // 4) %}
        product = fma(q[{{ d }}], {{ masked("k_four(row, " ~ d * 4 ~ "u)", d) }}, product);
{% endfor %}
        let bias = bias_quad(batch, head, query, key & ~3u)[key & 3u];
        scores[local] = select(bias, {{ scaled("dot(product, vec4(1.0))", scale) }} + bias, are_unmasked(vec4(bias)).x);
        workgroupBarrier();
        let end = min({{ workgroup_size }}u, {{ keys }} - start);
        var higher = top;
        for (var i = slice; i < end; i += {{ slices }}u) { higher = max(higher, scores[i]); }
        let fade = exp(top - higher);
        top = higher;
        total *= fade;
{% for n in own %}
        sum{{ n }} *= fade;
{% endfor %}
        for (var i = slice; i < end; i += {{ slices }}u) {
            let weight = select(0.0, exp_f32(scores[i] - top), are_unmasked(vec4(scores[i])).x);
            total += weight;
{% for n in own %}
            sum{{ n }} += weight * v_four(values + v_at2(start + i), (lane + {{ n * lanes }}u) * 4u);
{% endfor %}
        }
    }

{% if slices > 1 %}
    workgroupBarrier();
    scores[local] = top;
    totals[local] = total;
    sums[local] = sum0;
    workgroupBarrier();
    if (slice > 0u) { return; }
    for (var other = lane + {{ lanes }}u; other < {{ workgroup_size }}u; other += {{ lanes }}u) {
        let higher = max(top, scores[other]);
        let fades = exp(vec2(top, scores[other]) - higher);
        top = higher;
        total = total * fades.x + totals[other] * fades.y;
        sum0 = sum0 * fades.x + sums[other] * fades.y;
    }
{% endif %}
{% set first = "part * " ~ (quads * 4 + 4) ~ "u + " if is_partial else "" %}
{% for n in own %}
    if (lane + {{ n * lanes }}u < {{ quads }}u) {
        store(batch, head, query, {{ first }}(lane + {{ n * lanes }}u) * 4u, {{ "sum" ~ n if is_partial else mean("sum" ~ n, "total") }});
    }
{% endfor %}
{% if is_partial %}
    if (lane == 0u) { store(batch, head, query, {{ first }}{{ quads * 4 }}u, vec4(top, total, 0.0, 0.0)); }
{% endif %}
}
