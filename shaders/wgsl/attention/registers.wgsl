// softmax(q kᵀ scale + bias) v for q [batches, heads, queries, D], k [.., keys, D], v [.., keys, E].
// An invocation computes one or two queries, four keys at a time. A workgroup stays within one head,
// so its invocations share every load of k and v, with no barrier. Chosen on software adapters.
{% from "parts/attention.wgsl" import functions, masked, mean %}
{% set own = range(queries_per_thread) %}

{{ functions() }}

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = flat(group);
    let head = tile / {{ tiles }} % {{ heads }};
    let batch = tile / {{ tiles }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
{% for r in own %}
    let query{{ r }} = (tile % {{ tiles }} * {{ queries_per_thread }}u + {{ r }}u) * {{ workgroup_size }}u + local;
  {% for d in range((D + 3) // 4) %}
    let q{{ r }}_{{ d }} = {{ masked("q_quad(batch, head, query" ~ r ~ ", " ~ d * 4 ~ "u)", d) }};
  {% endfor %}
    var top{{ r }} = lowest_f32();
    var total{{ r }} = 0.0;
  {% for e in range((E + 3) // 4) %}
    var sum{{ r }}_{{ e }} = vec4<f32>();
  {% endfor %}
{% endfor %}

    for (var key = 0u; key < {{ keys }}; key += 4u) {
{% for j in range(4) %}
        let key{{ j }} = keys + k_at2(min(key + {{ j }}u, {{ keys }} - 1u));
        let value{{ j }} = values + v_at2(min(key + {{ j }}u, {{ keys }} - 1u));
  {% for d in range((D + 3) // 4) %}
        let k{{ j }}_{{ d }} = {{ masked("k_four(key" ~ j ~ ", " ~ d * 4 ~ "u)", d) }};
    {% for r in own %}
        {{ "var " if not d }}dot{{ r }}_{{ j }} = {% if d %}fma(q{{ r }}_{{ d }}, k{{ j }}_{{ d }}, dot{{ r }}_{{ j }}){% else %}q{{ r }}_0 * k{{ j }}_0{% endif %};
    {% endfor %}
  {% endfor %}
{% endfor %}
{% for r in own %}
        let bias{{ r }} = bias_quad(batch, head, query{{ r }}, key);
        let seen{{ r }} = visible(bias{{ r }}, key);
        let scores{{ r }} = scores_of(vec4({% for j in range(4) %}dot(dot{{ r }}_{{ j }}, vec4(1.0)), {% endfor %}), {{ scale }}, bias{{ r }}, seen{{ r }});
        let higher{{ r }} = max(top{{ r }}, largest(scores{{ r }}));
        let weights{{ r }} = select(vec4<f32>(), exp_quad(scores{{ r }} - higher{{ r }}), seen{{ r }});
        let fade{{ r }} = exp(top{{ r }} - higher{{ r }});
        top{{ r }} = higher{{ r }};
        total{{ r }} = total{{ r }} * fade{{ r }} + dot(weights{{ r }}, vec4(1.0));
{% endfor %}
{% for e in range((E + 3) // 4) %}
        let v{{ e }} = mat4x4({% for j in range(4) %}v_four(value{{ j }}, {{ e * 4 }}u), {% endfor %});
  {% for r in own %}
        sum{{ r }}_{{ e }} = sum{{ r }}_{{ e }} * fade{{ r }} + v{{ e }} * weights{{ r }};
  {% endfor %}
{% endfor %}
    }

{% for r in own %}
    if (query{{ r }} < {{ queries }}) {
  {% for e in range((E + 3) // 4) %}
        store(batch, head, query{{ r }}, {{ e * 4 }}u, {{ mean("sum" ~ r ~ "_" ~ e, "total" ~ r) }});
  {% endfor %}
    }
{% endfor %}
}
