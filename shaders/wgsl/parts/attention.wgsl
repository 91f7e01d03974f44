{# What the attention kernels share. They walk over the keys with a running maximum and sum, so that
   no score is ever stored. The maximum starts finite, which lets a row begin with masked keys. #}

{# Quad `d` of a query or a key, with zeros beyond its width. #}
{% macro masked(text, d) -%}
{% if D - d * 4 < 4 %}select(vec4<f32>(), {{ text }}, vec4(0, 1, 2, 3) < vec4({{ D - d * 4 }})){% else %}{{ text }}{% endif %}
{%- endmacro %}

{% macro scaled(product) -%}
{% if cap %}{{ cap }} * tanh_f32({{ product }} * {{ scale }} / {{ cap }}){% else %}{{ product }} * {{ scale }}{% endif %}
{%- endmacro %}

{% macro functions() %}
// Which of the four keys from `key` on exist, and are not masked by minus infinity.
fn visible(bias: vec4<f32>, key: u32) -> vec4<bool> {
    return are_unmasked(bias) & (vec4(key) + vec4(0u, 1u, 2u, 3u) < vec4({{ keys }}));
}

fn scores_of(products: vec4<f32>, bias: vec4<f32>, seen: vec4<bool>) -> vec4<f32> {
    let scores = vec4({% for j in range(4) %}{{ scaled("products[" ~ j ~ "]") }}, {% endfor %}) + bias;
    return select(vec4(lowest_f32()), opaque_quad(scores), seen);
}

fn largest(x: vec4<f32>) -> f32 { return max(max(x.x, x.y), max(x.z, x.w)); }
{% endmacro %}

{# The weighted sum over the sum of the weights, or what a query without any is to yield. #}
{% macro mean(sum, total) -%}
select({{ sum }} / {{ total }}, vec4(select({{ "0.0" if zero_masked else "nan()" }}, {{ "0.0" if zero_nan else "nan()" }}, isnan_f32({{ total }}))), isnan_f32({{ total }}) || {{ total }} == 0.0)
{%- endmacro %}
