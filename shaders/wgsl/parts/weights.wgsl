{# How products read b [batches, K, N]. If it is quantized, b has words of `32 / bits` codes along K,
   and `scales` and `zeros` have a row for each block. Nothing is widened in memory. #}

{% macro codes(words, shift) -%}
vec4<f32>(bitcast<vec4<i32>>(({{ words }} >> vec4({{ shift }})) & vec4({{ 2 ** bits - 1 }}u)))
{%- endmacro %}

{% macro block_at(k, of="") %}
        let scale = {{ of }}scales_four({{ of }}scales_at1(({{ k }}) / {{ block }}u), column);
        let zero = {% if "zeros" in operands %}vec4<f32>(zeros_four(zeros_at1(({{ k }}) / {{ block }}u), column)){% else %}vec4({{ 2 ** (bits - 1) }}.0){% endif %};
{% endmacro %}

{# Defines b0, b1 and so on: four columns of `count` rows, from a multiple of that count on. #}
{% macro rows_at(k, count) %}
  {% if bits %}
{{ block_at(k) }}
        let words = b_four(matrix + b_at1(({{ k }}) / {{ 32 // bits }}u), column) >> vec4(({{ k }}) * {{ bits }}u % 32u);
    {% for j in range(count) %}
        let b{{ j }} = ({{ codes("words", (j * bits) ~ "u") }} - zero) * scale;
    {% endfor %}
  {% else %}
    {% for j in range(count) %}
        let b{{ j }} = b_four(matrix + b_at1({{ k }} + {{ j }}u), column);
    {% endfor %}
  {% endif %}
{% endmacro %}
