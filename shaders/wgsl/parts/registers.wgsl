{# What MatMul and Conv share on software adapters: an invocation keeps `rows_per_thread` rows of four columns
   in registers. Such an adapter runs eight invocations as one vector. A load that all of them share
   is one scalar load, and any other is eight, so rows come from the workgroup's index alone.
   With the feature "broadcast", each invocation loads one of eight rows and hands it to the others,
   which costs less than eight scalar loads, and computes their addresses at once. #}

{% from "parts/weights.wgsl" import rows_at, chunk_at, chunk_code, touch_chunk %}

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

{# Adds the products with b0 to b3 to every sum. #}
{% macro add_four(four) %}
  {% for r in range(rows_per_thread) %}
{{ load(r, four) }}
        sum{{ r }} = multiply_add_{{ T }}(vec4(a{{ r }}.w), b3, multiply_add_{{ T }}(vec4(a{{ r }}.z), b2, multiply_add_{{ T }}(vec4(a{{ r }}.y), b1, multiply_add_{{ T }}(vec4(a{{ r }}.x), b0, sum{{ r }}))));
  {% endfor %}
{% endmacro %}

{# With few rows, as when a batch decodes, loading codes and scales is most of the work. So this loads
   them once for each whole chunk, as matmul/gemv.wgsl does. #}
{% macro accumulate_chunks(count, four) %}
    let edge = tile % {{ column_tiles }} * {{ workgroup_x * 4 }}u;
    var touched = 0u;
    for (; k + {{ format.chunk }}u <= {{ count }}; k += {{ format.chunk }}u) {
{{ touch_chunk() }}
{{ chunk_at("k / " ~ format.chunk ~ "u") }}
  {% for rows in range(format.chunk) | batch(4) %}
        {
        let k = k + {{ rows[0] }}u;
    {% for i in rows %}
      {% if format.has_offset %}
        let b{{ i % 4 }} = fma({{ chunk_code(i) }}, scale{{ i // block }}, offset{{ i // block }});
      {% else %}
        let b{{ i % 4 }} = ({{ chunk_code(i) }} - zero) * scale{{ i // block }};
      {% endif %}
    {% endfor %}
{{ add_four(four) }}
        }
  {% endfor %}
    }
    if ((touched & u.zero) != 0u) { return; }  // never, but the loads now have a use
{% endmacro %}

{# Adds `count` products to every sum. `four` and `one` read element k of row @, and `first` is the
   row of b that goes with k = 0. #}
{% macro accumulate(count, first, four, one) %}
    var k = 0u;
  {% if bits and rows_per_thread <= 4 and workgroup_y == 1 %}
{{ accumulate_chunks(count, four) }}
  {% endif %}
    for (; k + 4u <= {{ count }}; k += 4u) {
{{ rows_at(first ~ " + k", 4) }}
{{ add_four(four) }}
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
