// softmax(q kᵀ scale + bias) v for q [batches, heads, queries, D], k [.., keys, D], v [.., keys, E].
// A workgroup takes a tile of queries through the keys, 32 at a time, as two tiled products. Eight
// invocations share `rows` queries: each scores four of the keys, and sums every eighth quad of the
// values. Both products pass through workgroup memory 32 columns at a time, so an invocation holds
// no query and no key. A tile of keys that the bias hides is skipped. Chosen on hardware.
{% from "parts/attention.wgsl" import functions, needed_keys, skip_unless_needed, mean %}
{% set teams = workgroup_size // 8 %}
{% set own = range(rows) %}
{% set parts = range((E + 31) // 32) %}

var<workgroup> left: array<array<vec4<f32>, 9>, {{ teams * rows }}>;  // queries, and then weights
var<workgroup> right: array<array<vec4<f32>, 9>, 32>;  // keys, and then values
var<workgroup> shares: array<vec{{ rows }}<f32>, {{ workgroup_size }}>;
{{ needed_keys() }}
{{ functions() }}

fn within_width(x: vec4<f32>, column: u32) -> vec4<f32> {
    return {% if D % 32 %}select(vec4<f32>(), x, vec4(column) + vec4(0u, 1u, 2u, 3u) < vec4({{ D }}u)){% else %}x{% endif %};
}

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = flat(group);
    let head = tile / {{ tiles }} % {{ heads }};
    let batch = tile / {{ tiles }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
    let lane = local % 8u;
    let team = local / 8u;
    // Under a causal mask the last queries take longest, so they start first.
    let first_query = ({{ tiles }} - 1u - tile % {{ tiles }}) * {{ teams * rows }}u + team;
    var top = vec{{ rows }}(lowest_f32());
    var total = vec{{ rows }}<f32>();
{% for r in own %}
    let query{{ r }} = min(first_query + {{ r * teams }}u, {{ queries }} - 1u);
  {% for n in parts %}
    var sum{{ r }}_{{ n }} = vec4<f32>();
  {% endfor %}
{% endfor %}

    for (var start = 0u; start < {{ keys }}; start += 32u) {
        let key = start + lane * 4u;
{% if is_masked %}
        let is_needed = {% for r in own %}{{ " | " if r }}may_matter(bias_quad(batch, head, query{{ r }}, key), key, top[{{ r }}]){% endfor %};
{{ skip_unless_needed() }}
{% endif %}

{% for r in own %}
        var products{{ r }} = vec4<f32>();
{% endfor %}
        for (var d = 0u; d < {{ D }}u; d += 32u) {
            let column = d + lane * 4u;
            workgroupBarrier();
{% for r in own %}
            left[team + {{ r * teams }}u][lane] = within_width(q_quad(batch, head, query{{ r }}, column), column);
{% endfor %}
{% for first in range(0, 32, teams) %}
            {
                // The four keys of an invocation lie eight rows apart, and so on different banks.
                let row = team + {{ first }}u;
                let source = keys + k_at2(min(start + row % 8u * 4u + row / 8u, {{ keys }} - 1u));
                right[row][lane] = within_width(k_four(source, column), column);
            }
{% endfor %}
            workgroupBarrier();
{% for i in range([(D + 3) // 4, 8] | min) %}
            {{ "if (d + " ~ i * 4 ~ "u < " ~ D ~ "u) " if D % 32 and i * 4 >= D % 32 }}{
                let k = transpose(mat4x4({% for j in range(4) %}right[lane + {{ j * 8 }}u][{{ i }}], {% endfor %}));
  {% for r in own %}
                products{{ r }} = add_product(products{{ r }}, left[team + {{ r * teams }}u][{{ i }}], k);
  {% endfor %}
            }
{% endfor %}
        }

{% for r in own %}
        let bias{{ r }} = bias_quad(batch, head, query{{ r }}, key);
        let seen{{ r }} = visible(bias{{ r }}, key);
        let scores{{ r }} = scores_of(products{{ r }}, {{ scale }}, bias{{ r }}, seen{{ r }});
{% endfor %}
        shares[local] = vec{{ rows }}({% for r in own %}largest(scores{{ r }}), {% endfor %});
        workgroupBarrier();
        var higher = top;
{% for j in range(8) %}
        higher = max(higher, shares[team * 8u + {{ j }}u]);
{% endfor %}
        let fade = exp(top - higher);
        top = higher;
{% for r in own %}
        let weights{{ r }} = select(vec4<f32>(), exp_quad(scores{{ r }} - top[{{ r }}]), seen{{ r }});
        left[team + {{ r * teams }}u][lane] = weights{{ r }};
{% endfor %}
        total = total * fade + vec{{ rows }}({% for r in own %}dot(weights{{ r }}, vec4(1.0)), {% endfor %});

{% for n in parts %}
  {% if n %}
        workgroupBarrier();
  {% endif %}
  {% for first in range(0, 32, teams) %}
        right[team + {{ first }}u][lane] = v_four(values + v_at2(min(start + team + {{ first }}u, {{ keys }} - 1u)), {{ n * 32 }}u + lane * 4u);
  {% endfor %}
        workgroupBarrier();
  {% for r in own %}
        sum{{ r }}_{{ n }} *= fade[{{ r }}];
  {% endfor %}
  {% for i in range(8) %}
        {
            let v = mat4x4({% for j in range(4) %}right[{{ i * 4 + j }}][lane], {% endfor %});
    {% for r in own %}
            sum{{ r }}_{{ n }} = add_product(sum{{ r }}_{{ n }}, left[team + {{ r * teams }}u][{{ i }}], v);
    {% endfor %}
        }
  {% endfor %}
{% endfor %}
    }

    shares[local] = total;
    workgroupBarrier();
    total = {% for j in range(8) %}{{ " + " if j }}shares[team * 8u + {{ j }}u]{% endfor %};
{% for r in own %}
  {% for n in parts %}
    if (first_query + {{ r * teams }}u < {{ queries }} && {{ n * 32 }}u + lane * 4u < {{ E }}u) {
        store(batch, head, query{{ r }}, {{ n * 32 }}u + lane * 4u, {{ mean("sum" ~ r ~ "_" ~ n, "total[" ~ r ~ "]") }});
    }
  {% endfor %}
{% endfor %}
}

fn add_product(sum: vec4<f32>, a: vec4<f32>, b: mat4x4<f32>) -> vec4<f32> {
    return fma(vec4(a.w), b[3], fma(vec4(a.z), b[2], fma(vec4(a.y), b[1], fma(vec4(a.x), b[0], sum))));
}
