{# What MatMul and Conv share on software adapters: an invocation keeps `rows_per_thread` rows of four columns
   in registers. Such an adapter runs eight invocations as one vector. A load that all of them share
   is one scalar load, and any other is eight, so rows come from the workgroup's index alone. #}

{% from "parts/weights.wgsl" import rows_at %}

{% macro place() %}
    let tile = flat(group);
    let batch = tile / {{ column_tiles }} / {{ row_tiles }};
    let row = (tile / {{ column_tiles }} % {{ row_tiles }} * {{ workgroup_y }}u{{ " + local.y" if workgroup_y > 1 }}) * {{ rows_per_thread }}u;
    let column = (tile % {{ column_tiles }} * {{ workgroup_x }}u + local.x) * 4u;
    if (batch >= {{ batches }}) { return; }
    let matrix = b_at0(batch);
  {% for r in range(rows_per_thread) %}
    var sum{{ r }} = vec4<{{ T }}>();
  {% endfor %}
{% endmacro %}

{# Adds `count` products to every sum. `four` and `one` read element k of row @, and `first` is the
   row of b that goes with k = 0. #}
{% macro accumulate(count, first, four, one) %}
    var k = 0u;
    for (; k + 4u <= {{ count }}; k += 4u) {
{{ rows_at(first ~ " + k", 4) }}
  {% for r in range(rows_per_thread) %}
        let a{{ r }} = {{ four | replace("@", r ~ "") }};
        sum{{ r }} = multiply_add_{{ T }}(vec4(a{{ r }}.w), b3, multiply_add_{{ T }}(vec4(a{{ r }}.z), b2, multiply_add_{{ T }}(vec4(a{{ r }}.y), b1, multiply_add_{{ T }}(vec4(a{{ r }}.x), b0, sum{{ r }}))));
  {% endfor %}
    }
  {% if ragged %}
    for (; k < {{ count }}; k++) {
        let b = b_four(matrix + b_at1({{ first }} + k), column);
    {% for r in range(rows_per_thread) %}
        sum{{ r }} = multiply_add_{{ T }}(vec4({{ one | replace("@", r ~ "") }}), b, sum{{ r }});
    {% endfor %}
    }
  {% endif %}
{% endmacro %}

{# Storing in a loop compiles the epilogue once, not once a row. #}
{% macro finish(coordinates) %}
    var sums = array({% for r in range(rows_per_thread) %}sum{{ r }}, {% endfor %});
    if (column >= {{ N }} || row >= {{ M }}) { return; }
    for (var r = 0u; r < min({{ rows_per_thread }}u, {{ M }} - row); r++) { store({{ coordinates }}, sums[r]); }
{% endmacro %}
