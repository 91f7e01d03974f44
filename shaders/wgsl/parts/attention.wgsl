{# What the attention kernels share. They walk over the keys with a running maximum and sum, so that
   no score is ever stored. The maximum starts finite, which lets a row begin with masked keys. #}

{# Quad `d` of a query or a key, with zeros beyond its width. #}
{% macro masked(text, d) -%}
{% if D - d * 4 < 4 %}select(vec4<f32>(), {{ text }}, vec4(0, 1, 2, 3) < vec4({{ D - d * 4 }})){% else %}{{ text }}{% endif %}
{%- endmacro %}

{% macro scaled(product, scale) -%}
{% if cap %}{{ cap }} * tanh_f32({{ product }} * {{ scale }} / {{ cap }}){% else %}{{ product }} * {{ scale }}{% endif %}
{%- endmacro %}

{% macro functions() %}
// Which of the four keys from `key` on exist, and are not masked by minus infinity.
fn visible(bias: vec4<f32>, key: u32) -> vec4<bool> {
    return are_unmasked(bias) & (vec4(key) + vec4(0u, 1u, 2u, 3u) < vec4({{ keys }}));
}

fn scores_of(products: vec4<f32>, scale: f32, bias: vec4<f32>, seen: vec4<bool>) -> vec4<f32> {
    let scores = vec4({% for j in range(4) %}{{ scaled("products[" ~ j ~ "]", "scale") }}, {% endfor %}) + bias;
    return select(vec4(lowest_f32()), opaque_quad(scores), seen);
}

fn largest(x: vec4<f32>) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }
{% endmacro %}

{# For the tiled kernels, which skip a tile of keys that a mask hides from all of their queries. #}
{% macro needed_keys() %}
  {% if is_masked %}
var<workgroup> needed_end: atomic<u32>;
var<workgroup> uniform_end: u32;

// Next to an ordinary score, a huge negative bias hides a key just as minus infinity does.
fn may_matter(bias: vec4<f32>, key: u32, top: f32) -> bool {
    return any(visible(bias, key) & !((bias < vec4(-1e29)) & vec4(top > -1e20)));
}
  {% endif %}
{% endmacro %}

{# Goes on to the next tile of keys unless `is_needed` holds for some invocation. #}
{% macro skip_unless_needed() %}
        if (is_needed) { atomicMax(&needed_end, start + 1u); }
        workgroupBarrier();
        if (local == 0u) { uniform_end = atomicLoad(&needed_end); }
        if (workgroupUniformLoad(&uniform_end) <= start) { continue; }
{% endmacro %}

{# The weighted sum divided by the total weight. A fully masked query gives 0 or NaN. #}
{% macro mean(sum, total) -%}
select({{ sum }} / {{ total }}, vec4(select({{ "0.0" if zero_masked else "nan()" }}, {{ "0.0" if zero_nan else "nan()" }}, isnan_f32({{ total }}))), isnan_f32({{ total }}) || {{ total }} == 0.0)
{%- endmacro %}
