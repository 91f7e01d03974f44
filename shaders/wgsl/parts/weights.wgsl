{# How kernels read b [batches, K, N], four columns at a time. If `bits` is set, b has words of codes
   in the `format` that pyweb/ir/quantized.py describes, with the operands `scales` and perhaps
   `zeros`. Nothing is widened in memory. `of` is the prefix of a second matrix's operands. #}

{# The unsigned field of `width` bits at a shift, as floats. #}
{% macro field(words, shift, width) -%}
vec4<f32>(bitcast<vec4<i32>>(({{ words }} >> vec4({{ shift }})) & vec4({{ 2 ** width - 1 }}u)))
{%- endmacro %}

{# What the code at a shift stands for, before its zero is taken off. #}
{% macro code(words, shift) -%}
  {% if format.table %}
    {% set table %}vec4({% for w in range(4) %}{% for j in range(4) %}{{ " + " if j }}{{ format.table[4 * w + j] * 256 ** j }}u{% endfor %}, {% endfor %}){% endset %}
{{ field("table_entries(" ~ table ~ ", " ~ words ~ " >> vec4(" ~ shift ~ "))", "0u", 8) }}
  {%- else %}
{{ field(words, shift, format.code_bits) }}
  {%- endif %}
{%- endmacro %}

{# Four whole codes, one in each byte: the low bits of field `index` of each byte, and high bits. #}
{% macro joined(low, index, high, shift) -%}
(({{ low }} >> vec4({{ index * bits }}u)) & vec4({{ (2 ** bits - 1) * 16843009 }}u)) | ((({{ high }} >> vec4({{ shift }}u)) & vec4({{ (2 ** format.high_bits - 1) * 16843009 }}u)) << vec4({{ bits }}u))
{%- endmacro %}

{# Defines `zero`, and for `count` blocks from row k on `scale0`, `scale1`, and any `offset0`, `offset1`. #}
{% macro blocks_at(k, count, of="") %}
  {% set first = "scales_at0(expert) + " if "chosen" in operands else "" %}
        let zero = {% if "zeros" in operands %}vec4<f32>(zeros_four(zeros_at1(({{ k }}) / {{ block }}u), column)){% else %}vec4({{ format.zero }}.0){% endif %};
  {% if format.group %}
    {% set stride = format.factor_bits * (2 if format.has_offset else 1) %}
        let record = ({{ k }}) / {{ format.group }}u * {{ format.record_words }}u;
        let halves = {{ of }}scales_four({{ first }}{{ of }}scales_at1(record), column);
    {% if stride %}
        let factor_bit = ({{ k }}) % {{ format.group }}u / {{ block }}u * {{ stride }}u;
        let factors = {{ of }}scales_four({{ first }}{{ of }}scales_at1(record + 1u + factor_bit / 32u), column) >> vec4(factor_bit % 32u);
    {% endif %}
    {% for i in range(count) %}
        let scale{{ i }} = low_halves(halves){% if stride %} * ({{ field("factors", (i * stride) ~ "u", format.factor_bits) }} - {{ format.factor_zero }}.0){% endif %};
      {% if format.has_offset %}
        let offset{{ i }} = low_halves(halves >> vec4(16u)){% if stride %} * {{ field("factors", (i * stride + format.factor_bits) ~ "u", format.factor_bits) }}{% endif %};
      {% endif %}
    {% endfor %}
  {% else %}
        let scale0 = {{ of }}scales_four({{ first }}{{ of }}scales_at1(({{ k }}) / {{ block }}u), column);
  {% endif %}
{% endmacro %}

{# Loads the words of the chunk with this index, and its scales. `chunk_code` then reads them. #}
{% macro chunk_at(index, of="") %}
  {% set count = format.chunk * format.code_bits // 32 %}
  {% for w in range(count) %}
        let words{{ w }} = {{ of }}b_four({{ of }}matrix + {{ of }}b_at1(({{ index }}) * {{ count }}u + {{ w }}u), column);
  {% endfor %}
  {% for quad in range(8) if format.high_bits %}
    {% set high = quad * format.high_bits %}
        let joined{{ quad }} = {{ joined("words" ~ quad // (8 // bits), quad % (8 // bits), "words" ~ (bits + high // 8), high % 8) }};
  {% endfor %}
{{ blocks_at("(" ~ index ~ ") * " ~ format.chunk ~ "u", [format.chunk // block, 1] | max, of) }}
{% endmacro %}

{% macro chunk_code(row) -%}
  {% set word, in_word, fields = row // (32 // bits), row % (32 // bits), 8 // bits %}
  {% if format.high_bits %}
{{ field("joined" ~ (word * fields + in_word % fields), (in_word // fields * 8) ~ "u", 8) }}
  {%- else %}
{{ code("words" ~ word, (in_word * bits) ~ "u") }}
  {%- endif %}
{%- endmacro %}

{# Defines b0, b1 and so on: four columns of `count` rows, from a multiple of that count on. #}
{% macro rows_at(k, count) %}
  {% if not bits %}
    {% for j in range(count) %}
        let b{{ j }} = b_four(matrix + b_at1({{ k }} + {{ j }}u), column);
    {% endfor %}
  {% else %}
    {% set fields, high_bits = 8 // bits, format.high_bits %}
{{ blocks_at(k, 1) }}
        let low_word = ({{ k }}) / {{ 32 // bits }}u{% if high_bits %} + ({{ k }}) / 32u * {{ high_bits }}u{% endif %};
        let words = b_four(matrix + b_at1(low_word), column) >> vec4(({{ k }}) * {{ bits }}u % 32u);
    {% if high_bits %}
        let high_bit = (({{ k }}) % 32u / {{ 32 // bits }}u * {{ fields }}u + ({{ k }}) % {{ fields }}u) * {{ high_bits }}u;
        let high_word = ({{ k }}) / 32u * {{ format.code_bits }}u + {{ bits }}u + high_bit / 8u;
        let high = b_four(matrix + b_at1(high_word), column) >> vec4(({{ k }}) / {{ fields }}u % 4u * 8u + high_bit % 8u);
      {% for j in range([fields, count] | min) %}
        let joined{{ j }} = {{ joined("words", j, "high", j * high_bits) }};
      {% endfor %}
    {% endif %}
    {% for j in range(count) %}
      {% set value = field("joined" ~ j % fields, (j // fields * 8) ~ "u", 8) if high_bits else code("words", (j * bits) ~ "u") %}
      {% if format.has_offset %}
        let b{{ j }} = fma({{ value }}, scale0, offset0);
      {% else %}
        let b{{ j }} = ({{ value }} - zero) * scale0;
      {% endif %}
    {% endfor %}
  {% endif %}
{% endmacro %}

{# A software adapter turns a load of several invocations into a gather, which waits for one cache line
   at a time. Loads that all invocations share are scalar, and overlap. So one of those first touches
   each line of the chunk, which halves the time of a product that is larger than the CPU's cache. #}
{% macro touch(operand, first, count, columns) %}
  {% for row in range(count) if workgroup_y == 1 %}
    {% for step in columns %}
        touched |= bitcast<u32>({{ operand }}_one({{ operand }}_at0({{ "expert" if experts else "batch" }}) + {{ operand }}_at1({{ first }} + {{ row }}u), edge + {{ step }}u));
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# Touches the chunk at row k, and its scales, in the panel from column `edge` on. #}
{% macro touch_chunk(of="") %}
  {% set chunk = format.chunk if bits else 4 %}
  {% set words = chunk * format.code_bits // 32 if bits else 4 %}
{{ touch(of ~ "b", "k / " ~ chunk ~ "u * " ~ words ~ "u", words, [0, 16]) }}
  {% if bits %}
    {% set records = format.record_words if format.group else 1 %}
    {# Over a group's chunks, this passes through all rows of the next record. #}
{{ touch(of ~ "scales", "(k + " ~ format.unit ~ "u) * " ~ records ~ "u / " ~ format.unit ~ "u", 1, [0, 16]) }}
  {% endif %}
{% endmacro %}
