{# What the attention kernels share. An invocation owns `queries_per_thread` queries and walks over the keys, four
   at a time, with a running maximum and sum, so that no score is ever stored. The kernel defines
   `key_quad` and `value_quad`. Keys beyond the last are read as the last, and weigh nothing. #}

{% macro masked(text, d) -%}
{% if D - d * 4 < 4 %}select(vec4<f32>(), {{ text }}, vec4(0, 1, 2, 3) < vec4({{ D - d * 4 }})){% else %}{{ text }}{% endif %}
{%- endmacro %}

{% macro scaled(product) -%}
{% if cap %}{{ cap }} * tanh_f32({{ product }} * {{ scale }} / {{ cap }}){% else %}{{ product }} * {{ scale }}{% endif %}
{%- endmacro %}

{# The weighted sum over the sum of the weights, or what a query without any is to yield. #}
{% macro mean(sum, total) -%}
select({{ sum }} / {{ total }}, vec4(select({{ "0.0" if zero_masked else "nan()" }}, {{ "0.0" if zero_nan else "nan()" }}, isnan_f32({{ total }}))), isnan_f32({{ total }}) || {{ total }} == 0.0)
{%- endmacro %}

{% macro begin() %}
    let tile = flat(group);
    let head = tile / {{ tiles }} % {{ heads }};
    let batch = tile / {{ tiles }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
  {% for r in range(queries_per_thread) %}
    let query{{ r }} = (tile % {{ tiles }} * {{ queries_per_thread }}u + {{ r }}u) * {{ workgroup_size }}u + local;
    {% for d in range((D + 3) // 4) %}
    let q{{ r }}_{{ d }} = {{ masked("q_quad(batch, head, query" ~ r ~ ", " ~ d * 4 ~ "u)", d) }};
    {% endfor %}
    // Starting from a finite maximum lets a row begin with keys at minus infinity.
    var top{{ r }} = -0x1.fffffep+127f;
    var total{{ r }} = 0.0;
    {% for e in range((E + 3) // 4) %}
    var sum{{ r }}_{{ e }} = vec4<f32>();
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# Takes in the keys from `key` on. `key{j}` and `value{j}` say where the kernel finds each. #}
{% macro four_keys() %}
        let real = vec4(key) + vec4(0u, 1u, 2u, 3u) < vec4({{ keys }});
  {% for j in range(4) %}
    {% for d in range((D + 3) // 4) %}
        let k{{ j }}_{{ d }} = {{ masked("key_quad(key" ~ j ~ ", " ~ d ~ "u)", d) }};
      {% for r in range(queries_per_thread) %}
        {{ "var " if not d }}dot{{ r }}_{{ j }} = {% if d %}fma(q{{ r }}_{{ d }}, k{{ j }}_{{ d }}, dot{{ r }}_{{ j }}){% else %}q{{ r }}_0 * k{{ j }}_0{% endif %};
      {% endfor %}
    {% endfor %}
  {% endfor %}
  {% for r in range(queries_per_thread) %}
        let products{{ r }} = vec4({% for j in range(4) %}dot(dot{{ r }}_{{ j }}, vec4(1.0)), {% endfor %});
        let biased{{ r }} = vec4({% for j in range(4) %}{{ scaled("products" ~ r ~ "[" ~ j ~ "]") }}, {% endfor %}) + bias_quad(batch, head, query{{ r }}, key);
        let scores{{ r }} = select(vec4(top{{ r }}), biased{{ r }}, real);
        let higher{{ r }} = max(max(top{{ r }}, scores{{ r }}.x), max(scores{{ r }}.y, max(scores{{ r }}.z, scores{{ r }}.w)));
        let weights{{ r }} = select(vec4<f32>(), exp_quad(scores{{ r }} - higher{{ r }}), real);
        let fade{{ r }} = exp(top{{ r }} - higher{{ r }});
        top{{ r }} = higher{{ r }};
        total{{ r }} = total{{ r }} * fade{{ r }} + dot(weights{{ r }}, vec4(1.0));
  {% endfor %}
  {% for e in range((E + 3) // 4) %}
        let v{{ e }} = mat4x4({% for j in range(4) %}value_quad(value{{ j }}, {{ e }}u), {% endfor %});
    {% for r in range(queries_per_thread) %}
        sum{{ r }}_{{ e }} = sum{{ r }}_{{ e }} * fade{{ r }} + v{{ e }} * weights{{ r }};
    {% endfor %}
  {% endfor %}
{% endmacro %}

{% macro finish() %}
  {% for r in range(queries_per_thread) %}
    if (query{{ r }} < {{ queries }}) {
    {% for e in range((E + 3) // 4) %}
        store(batch, head, query{{ r }}, {{ e * 4 }}u, {{ mean("sum" ~ r ~ "_" ~ e, "total" ~ r) }});
    {% endfor %}
    }
  {% endfor %}
{% endmacro %}
