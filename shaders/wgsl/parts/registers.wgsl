{# What MatMul and Conv share on software adapters: an invocation keeps `rows_per_thread` rows of four columns
   in registers. Such an adapter runs eight invocations as one vector. A load that all of them share
   is one scalar load, and any other is eight, so rows come from the workgroup's index alone.
   With the feature "broadcast", each invocation loads one of eight rows and hands it to the others,
   which costs less than eight scalar loads, and computes their addresses at once. #}

{% from "parts/weights.wgsl" import rows_at %}

{% set broadcasts = "broadcast" in features %}
{# The rows that an invocation loads, as offsets from the first of its sums. #}
{% set lines = range(0, rows_per_thread, 8 if broadcasts else 1) %}

{% macro line(r) %}row + {{ r }}u{{ " + local.x" if broadcasts }}{% endmacro %}

{# Defines a{r}, and is called for each row in turn. `read` gives the value for row @. #}
{% macro load(r, read) %}
  {% if r in lines %}
        let {{ "own" if broadcasts else "a" }}{{ r }} = {{ read | replace("@", r ~ "") }};
  {% endif %}
  {% if broadcasts %}
        let a{{ r }} = subgroupBroadcast(own{{ r // 8 * 8 }}, {{ r % 8 }}u);
  {% endif %}
{% endmacro %}

{% macro locate() %}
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
{{ load(r, four) }}
        sum{{ r }} = multiply_add_{{ T }}(vec4(a{{ r }}.w), b3, multiply_add_{{ T }}(vec4(a{{ r }}.z), b2, multiply_add_{{ T }}(vec4(a{{ r }}.y), b1, multiply_add_{{ T }}(vec4(a{{ r }}.x), b0, sum{{ r }}))));
  {% endfor %}
    }
  {% if ragged %}
    for (; k < {{ count }}; k++) {
        let b = b_four(matrix + b_at1({{ first }} + k), column);
    {% for r in range(rows_per_thread) %}
{{ load(r, one) }}
        sum{{ r }} = multiply_add_{{ T }}(vec4(a{{ r }}), b, sum{{ r }});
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
