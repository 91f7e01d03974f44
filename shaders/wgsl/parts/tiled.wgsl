// What MatMul and Conv share on hardware. A workgroup computes a tile of the product. For each
// chunk of K it copies both factors to workgroup memory, with coalesced loads, and each invocation
// then adds to its rows of four columns. Its rows are interleaved with its neighbours', and those of
// `left` are padded, so that reads fall on different banks.
// A small product has small tiles, so that it fills the GPU. Several slices of the workgroup then
// share out each chunk, and add up their sums at the end.
{% set slices = slices | default(1) %}
{% set team = workgroup_x * workgroup_y %}
{% set threads = team * slices %}
{% set height = workgroup_y * rows_per_thread %}
{% set share = quads * 4 * workgroup_x // threads %}
{% from "parts/weights.wgsl" import rows_at %}

{% macro within(text, k) -%}
{% if has_whole_chunks %}{{ text }}{% else %}select(vec4<{{ T }}>(), {{ text }}, {{ k }} < vec4({{ K }})){% endif %}
{%- endmacro %}

// Factors that are float16 take half the room and bandwidth. They are still multiplied in float32,
// unless fast float16 was asked for: each chunk is then summed in float16, two columns at a time.
{% set P = "f16" if sums_halves else T %}
alias Held = vec4<{{ "f16" if "f16" in features else T }}>;
var<workgroup> left: array<array<Held, {{ quads + 1 }}>, {{ height }}>;
var<workgroup> right: array<array<Held, {{ workgroup_x }}>, {{ quads * 4 }}>;
{% if slices > 1 %}
var<workgroup> partial: array<vec4<{{ T }}>, {{ threads }}>;
{% endif %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    let x = index % {{ workgroup_x }}u;
    let y = index / {{ workgroup_x }}u % {{ workgroup_y }}u;
    let slice = {{ "index / " ~ team ~ "u" if slices > 1 else "0u" }};
    let tile = flat(group);
    let batch = tile / {{ column_tiles }} / {{ row_tiles }};
    let top = tile / {{ column_tiles }} % {{ row_tiles }} * {{ height }}u;
    let column = (tile % {{ column_tiles }} * {{ workgroup_x }}u + x) * 4u;
    if (batch >= {{ batches }}) { return; }
    let matrix = b_at0(batch);
    let quad = index % {{ quads }}u;
{% for n in range(height * quads // threads) %}
    let line{{ n }} = index / {{ quads }}u + {{ n * threads // quads }}u;
    let source{{ n }} = row_of(batch, min(top + line{{ n }}, {{ M }} - 1u));
{% endfor %}
{% for r in range(rows_per_thread) %}
    var sum{{ r }} = vec4<{{ T }}>();
{% endfor %}

    // A compiler that knew K would unroll a short loop, and load all of its chunks into registers.
    for (var start = 0u; start < opaque_u32({{ K }}); start += {{ quads * 4 }}u) {
        let k = start + quad * 4u;
{% for n in range(height * quads // threads) %}
        left[line{{ n }}][quad] = Held({{ within("elements_of(source" ~ n ~ ", batch, k)", "vec4(k) + vec4(0u, 1u, 2u, 3u)") }});
{% endfor %}
        {
        let first = start + index / {{ workgroup_x }}u * {{ share }}u;
{{ rows_at("first", share) }}
{% for j in range(share) %}
        right[first - start + {{ j }}u][x] = Held({{ within("b" ~ j, "vec4(first + " ~ j ~ "u)") }});
{% endfor %}
        }
        workgroupBarrier();
{% for r in range(rows_per_thread) %}
        var chunk{{ r }} = {{ "vec4<f16>()" if sums_halves else "sum" ~ r }};
{% endfor %}
{% for first in range(0, quads, slices) %}
        {
            let q = slice + {{ first }}u;
  {% for j in range(4) %}
            let b{{ j }} = vec4<{{ P }}>(right[q * 4u + {{ j }}u][x]);
  {% endfor %}
  {% for r in range(rows_per_thread) %}
            let a{{ r }} = vec4<{{ P }}>(left[y + {{ r * workgroup_y }}u][q]);
    {% for j in range(4) %}
            chunk{{ r }} = {{ "fma" if sums_halves else "multiply_add_" ~ T }}(vec4(a{{ r }}[{{ j }}]), b{{ j }}, chunk{{ r }});
    {% endfor %}
  {% endfor %}
        }
{% endfor %}
{% for r in range(rows_per_thread) %}
        sum{{ r }} {{ "+=" if sums_halves else "=" }} vec4<{{ T }}>(chunk{{ r }});
{% endfor %}
        workgroupBarrier();
    }

{% if slices > 1 %}
    // Slice r finishes each invocation's row r.
    var sum = vec4<{{ T }}>();
  {% for r in range(rows_per_thread) %}
    partial[index] = sum{{ r }};
    workgroupBarrier();
    if (slice == {{ r }}u) {
        for (var other = index % {{ team }}u; other < {{ threads }}u; other += {{ team }}u) { sum += partial[other]; }
    }
    workgroupBarrier();
  {% endfor %}
    let row = top + y + slice * {{ workgroup_y }}u;
    if (slice < {{ rows_per_thread }}u && row < {{ M }} && column < {{ N }}) { finish(batch, row, column, sum); }
{% else %}
    if (column >= {{ N }}) { return; }
    let row = top + y;
  {% for r in range(rows_per_thread) %}
    if (row + {{ r * workgroup_y }}u < {{ M }}) { finish(batch, row + {{ r * workgroup_y }}u, column, sum{{ r }}); }
  {% endfor %}
{% endif %}
}
