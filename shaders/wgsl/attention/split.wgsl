// softmax(q kᵀ scale + bias) v for very few queries, as in decoding. A workgroup computes one query
// of `share` heads that have the same keys and values, and reads those once for all of them.
// For each tile of keys, every invocation scores one. They then share out the values: by quad, so
// that loads coalesce, and by slices of the keys, each with its own running maximum and sum. The
// slices are merged at the end. On a software adapter the workgroup is one vector of eight.
// With `parts`, that many workgroups take turns at the tiles, and attention/merge.wgsl joins them.
// With `caches`, it first writes the new keys and values where it will read them. Every workgroup
// that reads a head writes the same bits there, so none waits for another.
{% from "parts/attention.wgsl" import masked, scaled, mean %}
{% set quads = (E + 3) // 4 %}
{% set lanes = [1, 2, 4, 8, 16, 32, 64] | select("ge", [quads, workgroup_size] | min) | first %}
{% set slices = workgroup_size // lanes %}
{% set own = range((quads + lanes - 1) // lanes) %}
{% set group_heads = range(share) %}

var<workgroup> q: array<array<vec4<f32>, {{ (D + 3) // 4 }}>, {{ share }}>;
var<workgroup> scores: array<array<f32, {{ workgroup_size }}>, {{ share }}>;
var<workgroup> totals: array<f32, {{ workgroup_size }}>;
var<workgroup> sums: array<vec4<f32>, {{ workgroup_size }}>;

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let part = flat(group) % {{ parts }};
    let query = flat(group) / {{ parts }} % {{ queries }};
    let head = flat(group) / {{ parts }} / {{ queries }} * {{ share }}u % {{ heads }};
    let batch = flat(group) / {{ parts }} / {{ queries }} * {{ share }}u / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    for (var i = local; i < {{ share * ((D + 3) // 4) }}u; i += {{ workgroup_size }}u) {
        let h = i / {{ (D + 3) // 4 }}u;
        let d = i % {{ (D + 3) // 4 }}u;
        q[h][d] = select(vec4<f32>(), q_quad(batch, head + h, query, d * 4u), d * 4u + vec4(0u, 1u, 2u, 3u) < vec4({{ D }}u));
    }
{% for name, binding, repeats in caches %}
  {% set width = D if name == "k" else E %}
  {% set capacity = k_capacity if name == "k" else v_capacity %}
    for (var i = local; i < {{ queries }} * {{ width // 4 }}u; i += {{ workgroup_size }}u) {
        let row = i / {{ width // 4 }}u;
        let column = i % {{ width // 4 }}u * 4u;
        let position = u32({{ name }}_starts_quad(batch, 0u).x) + row;
        let at = ((batch * {{ heads }} + head) / {{ repeats }}u * {{ capacity }} + position) * {{ width }}u + column;
        if (position < {{ capacity }}) { write{{ binding }}_quad(at, {{ name }}_new_quad(batch, head / {{ repeats }}u, row, column)); }
    }
{% endfor %}
{% if caches %}
    storageBarrier();
{% endif %}
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
    let lane = {{ "local % " ~ lanes ~ "u" if slices > 1 else "local" }};
    let slice = {{ "local / " ~ lanes ~ "u" if slices > 1 else "0u" }};
{% for h in group_heads %}
    var top{{ h }} = lowest_f32();
    var total{{ h }} = 0.0;
  {% for n in own %}
    var sum{{ h }}_{{ n }} = vec4<f32>();
  {% endfor %}
{% endfor %}

    for (var start = part * {{ workgroup_size }}u; start < {{ keys }}; start += {{ parts }} * {{ workgroup_size }}u) {
        workgroupBarrier();
        let key = min(start + local, {{ keys }} - 1u);
        let row = keys + k_at2(key);
{% for h in group_heads %}
        var product{{ h }} = vec4<f32>();
{% endfor %}
        for (var d = 0u; d < {{ D // 4 }}u; d++) {
            let k = k_four(row, d * 4u);
{% for h in group_heads %}
            product{{ h }} = fma(q[{{ h }}][d], k, product{{ h }});
{% endfor %}
        }
{% for h in group_heads %}
  {% if D % 4 %}
        product{{ h }} = fma(q[{{ h }}][{{ D // 4 }}], {{ masked("k_four(row, " ~ (D // 4 * 4) ~ "u)", D // 4) }}, product{{ h }});
  {% endif %}
        let bias{{ h }} = bias_quad(batch, head + {{ h }}u, query, key & ~3u)[key & 3u];
        scores[{{ h }}][local] = select(bias{{ h }}, {{ scaled("dot(product" ~ h ~ ", vec4(1.0))", scale) }} + bias{{ h }}, are_unmasked(vec4(bias{{ h }})).x);
{% endfor %}
        workgroupBarrier();
        let end = min({{ workgroup_size }}u, {{ keys }} - start);
{% for h in group_heads %}
        {
            var higher = top{{ h }};
            for (var i = slice; i < end; i += {{ slices }}u) { higher = max(higher, scores[{{ h }}][i]); }
            let fade = exp(top{{ h }} - higher);
            top{{ h }} = higher;
            total{{ h }} *= fade;
  {% for n in own %}
            sum{{ h }}_{{ n }} *= fade;
  {% endfor %}
        }
{% endfor %}
        for (var i = slice; i < end; i += {{ slices }}u) {
{% for h in group_heads %}
            let weight{{ h }} = select(0.0, exp_f32(scores[{{ h }}][i] - top{{ h }}), are_unmasked(vec4(scores[{{ h }}][i])).x);
            total{{ h }} += weight{{ h }};
{% endfor %}
{% for n in own %}
            let v{{ n }} = v_four(values + v_at2(start + i), (lane + {{ n * lanes }}u) * 4u);
  {% for h in group_heads %}
            sum{{ h }}_{{ n }} += weight{{ h }} * v{{ n }};
  {% endfor %}
{% endfor %}
        }
    }

{% set first = "part * " ~ (quads * 4 + 4) ~ "u + " if is_partial else "" %}
{% for h in group_heads %}
  {% if slices > 1 %}
    workgroupBarrier();
    scores[0][local] = top{{ h }};
    totals[local] = total{{ h }};
    sums[local] = sum{{ h }}_0;
    workgroupBarrier();
  {% endif %}
    if (slice == 0u) {
  {% if slices > 1 %}
        for (var other = lane + {{ lanes }}u; other < {{ workgroup_size }}u; other += {{ lanes }}u) {
            let higher = max(top{{ h }}, scores[0][other]);
            let fades = exp(vec2(top{{ h }}, scores[0][other]) - higher);
            top{{ h }} = higher;
            total{{ h }} = total{{ h }} * fades.x + totals[other] * fades.y;
            sum{{ h }}_0 = sum{{ h }}_0 * fades.x + sums[other] * fades.y;
        }
  {% endif %}
  {% for n in own %}
    {% set sum = "sum" ~ h ~ "_" ~ n %}
        if (lane + {{ n * lanes }}u < {{ quads }}u) {
            store(batch, head + {{ h }}u, query, {{ first }}(lane + {{ n * lanes }}u) * 4u, {{ sum if is_partial else mean(sum, "total" ~ h) }});
        }
  {% endfor %}
  {% if is_partial %}
        if (lane == 0u) { store(batch, head + {{ h }}u, query, {{ first }}{{ quads * 4 }}u, vec4(top{{ h }}, total{{ h }}, 0.0, 0.0)); }
  {% endif %}
    }
{% endfor %}
}
