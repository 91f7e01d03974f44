{# What the products of very few rows share. A workgroup computes `workgroup_x` quads of columns of one
   row. Its `workgroup_y` slices share out K. With an epsilon the row is normalized too. With `up_b`
   it multiplies by both matrices, and stores the Swish of the first times the second. With `experts`,
   each row has `chosen` its matrix of b. #}

{% set matrices = ["", "up_"] if "up_b" in operands else [""] %}
{% set threads = workgroup_x * workgroup_y %}
{# The quads of workgroup memory that `finish` needs. The kernel defines `put` and `take` on them. #}
{% set room = threads * (matrices | length + (1 if epsilon else 0)) %}

{% macro locate() %}
    let tile = flat(group);
    let row = tile % {{ M }};
    let slice = {{ "local / " ~ workgroup_x ~ "u" if workgroup_y > 1 else "0u" }};
    let column = (tile / {{ M }} % {{ column_tiles }} * {{ workgroup_x }}u + local % {{ workgroup_x }}u) * 4u;
    let batch = tile / {{ M }} / {{ column_tiles }};
    if (batch >= {{ batches }}) { return; }
    let vector = a_at0(batch) + a_at1(row);
  {% if experts %}
    let expert = u32(clamp(chosen_one(chosen_at0(batch), 0u), 0, {{ experts - 1 }}));
  {% endif %}
  {% for of in matrices %}
    let {{ of }}matrix = {{ of }}b_at0({{ "expert" if experts else "batch" }});
    var {{ of }}sum = vec4<{{ T }}>();
  {% endfor %}
    var squares = 0.0;
{% endmacro %}

{# Adds up the slices as a tree, four at a time, and stores the result. #}
{% macro finish() %}
  {% for width in [16, 4, 1] if width < workgroup_y %}
    workgroupBarrier();
    {% for of in matrices %}
    put(local + {{ loop.index0 * threads }}u, {{ of }}sum);
    {% endfor %}
    {% if epsilon %}
    put(local + {{ room - threads }}u, vec4(squares));
    {% endif %}
    workgroupBarrier();
    {% for other in range(width, [4 * width, workgroup_y] | min, width) %}
    if (slice < {{ [width, workgroup_y - other] | min }}u) {
      {% for of in matrices %}
        {{ of }}sum += take(local + {{ other * workgroup_x + loop.index0 * threads }}u);
      {% endfor %}
      {% if epsilon %}
        squares += take(local + {{ other * workgroup_x + room - threads }}u).x;
      {% endif %}
    }
    {% endfor %}
  {% endfor %}
    if (slice > 0u || column >= {{ N }}) { return; }
  {% for of in matrices if epsilon %}
    {{ of }}sum /= sqrt(squares / f32({{ K }}) + {{ epsilon }});
  {% endfor %}
  {% if "up_b" in operands %}
    sum = sum * vec4({% for j in range(4) %}sigmoid_f32(sum[{{ j }}]), {% endfor %}) * up_sum;
  {% endif %}
    store(batch, row, column, sum);
{% endmacro %}
