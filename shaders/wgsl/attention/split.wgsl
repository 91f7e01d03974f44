// softmax(q kᵀ scale + bias) v for very few queries, as in decoding. A workgroup computes one query.
// For each tile of keys, every invocation scores one. They then share out the values: by quad, so
// that loads coalesce, and by slices of the keys, each with its own running maximum and sum. The
// slices are merged at the end. On a software adapter the workgroup is one vector of eight.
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
    let query = flat(group) % {{ queries }};
    let head = flat(group) / {{ queries }} % {{ heads }};
    let batch = flat(group) / {{ queries }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    for (var d = local; d < {{ (D + 3) // 4 }}u; d += {{ workgroup_size }}u) {
        q[d] = select(vec4<f32>(), q_quad(batch, head, query, d * 4u), d * 4u + vec4(0u, 1u, 2u, 3u) < vec4({{ D }}u));
    }
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
    let lane = {{ "local % " ~ lanes ~ "u" if slices > 1 else "local" }};
    let slice = {{ "local / " ~ lanes ~ "u" if slices > 1 else "0u" }};
    // Starting from a finite maximum lets a row begin with keys at minus infinity.
    var top = -0x1.fffffep+127f;
    var total = 0.0;
{% for n in own %}
    var sum{{ n }} = vec4<f32>();
{% endfor %}

    for (var start = 0u; start < {{ keys }}; start += {{ workgroup_size }}u) {
        workgroupBarrier();
        let key = min(start + local, {{ keys }} - 1u);
        let row = keys + k_at2(key);
        var product = vec4<f32>();
{% for d in range((D + 3) // 4) %}
        product = fma(q[{{ d }}], {{ masked("k_four(row, " ~ d * 4 ~ "u)", d) }}, product);
{% endfor %}
        scores[local] = {{ scaled("dot(product, vec4(1.0))") }} + bias_quad(batch, head, query, key & ~3u)[key & 3u];
        workgroupBarrier();
        for (var i = slice; i < min({{ workgroup_size }}u, {{ keys }} - start); i += {{ slices }}u) {
            let higher = max(top, scores[i]);
            let fade = exp(top - higher);
            let weight = exp_quad(vec4(scores[i] - higher)).x;
            top = higher;
            total = total * fade + weight;
{% for n in own %}
            sum{{ n }} = sum{{ n }} * fade + weight * v_four(values + v_at2(start + i), (lane + {{ n * lanes }}u) * 4u);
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
{% for n in own %}
    if (lane + {{ n * lanes }}u < {{ quads }}u) { store(batch, head, query, (lane + {{ n * lanes }}u) * 4u, {{ mean("sum" ~ n, "total") }}); }
{% endfor %}
}
