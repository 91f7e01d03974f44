// Linear attention, for q [batch, steps, heads, queries, K], k [batch, steps, heads, K],
// v [batch, steps, heads, V, 1] and the first state `past` [batch, heads, V, K].
// An invocation owns one column of a head's state [K, V], and so needs no barrier. A workgroup stays
// within one head, and shares its loads of q and k. The output has rows of V: the state that one pass
// leaves for the next, then the results, and then every token's state if that is kept.
// "registers": the loops along K are unrolled, and the column stays in registers. Chosen if it fits.
// "memory": the column is updated in the output.

const K = {{ K }}u;

{# Runs its body for each quad of the column, which starts at the row `i`. #}
{% macro each_quad() %}
  {% if in_registers %}
    {% for i in range(0, K, 4) %}
        { const i = {{ i }}u; {{ caller() | trim }} }
    {% endfor %}
  {% else %}
        for (var i = 0u; i < K; i += 4u) { {{ caller() | trim }} }
  {% endif %}
{% endmacro %}
{% set held = "state[i / 4u]" if in_registers else "load_quad(home, i, column)" %}
{% macro hold(value) -%}
{{ "state[i / 4u] = " ~ value if in_registers else "store_quad(home, i, column, " ~ value ~ ")" }};
{%- endmacro %}

// The quad at `i`, with zeros for what lies beyond K.
fn masked(v: vec4<f32>, i: u32) -> vec4<f32> {
    return {{ "select(vec4<f32>(), v, vec4(i) + vec4(0u, 1u, 2u, 3u) < vec4(K))" if K % 4 else "v" }};
}

// These read and write four elements of a column, in a state whose first row is `row`.
fn load_quad(row: u32, i: u32, column: u32) -> vec4<f32> {
    return masked(vec4({% for j in range(4) %}output[(row + i + {{ j }}u) * {{ V }} + column], {% endfor %}), i);
}

fn store_quad(row: u32, i: u32, column: u32, v: vec4<f32>) {
{% for j in range(4) %}
    {{ "if (i + " ~ j ~ "u < K) " if K % 4 }}{ store(row + i + {{ j }}u, column, v[{{ j }}]); }
{% endfor %}
}

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let column = flat(group) % {{ tiles }} * {{ workgroup_size }}u + local;
    let head = flat(group) / {{ tiles }} % {{ heads }};
    let sequence = flat(group) / {{ tiles }} / {{ heads }};
    if (sequence >= {{ batch }} || column >= {{ V }}) { return; }
    let home = (sequence * {{ heads }} + head) * K;
    let results = {{ batch }} * {{ heads }} * K;
    let history = results + {{ batch }} * {{ steps }} * {{ heads }} * {{ queries }}u;
{% if in_registers %}
    var state: array<vec4<f32>, (K + 3u) / 4u>;
{% endif %}
    if (u.pass_index == 0u) {
{% call each_quad() %}{{ hold("masked(past_quad(sequence, head, column, i), i)") }}{% endcall %}
{% if in_registers %}
    } else {
{% call each_quad() %}{{ hold("load_quad(home, i, column)") }}{% endcall %}
{% endif %}
    }

    let start = u.pass_index * {{ steps_a_pass }}u;
    let end = min(start + {{ steps_a_pass }}u, {{ steps }});
    for (var t = start; t < end; t++) {
        let token = (sequence * {{ steps }} + t) * {{ heads }} + head;
        let key = k_at0(sequence) + k_at1(t) + k_at2(head);
        var value = v_quad(sequence, t, head, column, 0u).x;
{% if decays_by_key %}
        let factors = decay_at0(sequence) + decay_at1(t) + decay_at2(head);
  {% set decayed = held ~ " * masked(decay_four(factors, i), i)" %}
{% elif "decay" in operands %}
        let factor = decay_quad(sequence, t, head, 0u).x;
  {% set decayed = held ~ " * factor" %}
{% else %}
  {% set decayed = held %}
{% endif %}
{% if "rate" in operands %}
        var recalled = vec4<f32>();
{% call each_quad() %}recalled = fma({{ decayed }}, masked(k_four(key, i), i), recalled);{% endcall %}
        value = rate_quad(sequence, t, head, 0u).x * (value - dot(recalled, vec4(1.0)));
{% endif %}
{% call each_quad() %}{{ hold("masked(fma(k_four(key, i), vec4(value), " ~ decayed ~ "), i)") }}{% endcall %}
        for (var j = 0u; j < {{ queries }}u; j++) {
            let query = q_at0(sequence) + q_at1(t) + q_at2(head) + q_at3(j);
            var sum = vec4<f32>();
{% call each_quad() %}sum = fma({{ held }}, masked(q_four(query, i), i), sum);{% endcall %}
            store(results + token * {{ queries }}u + j, column, {{ scale }} * dot(sum, vec4(1.0)));
        }
{% if keeps_history %}
{% call each_quad() %}store_quad(history + token * K, i, column, {{ held }});{% endcall %}
{% endif %}
    }
{% if in_registers %}
{% call each_quad() %}store_quad(home, i, column, {{ held }});{% endcall %}
{% endif %}
}
