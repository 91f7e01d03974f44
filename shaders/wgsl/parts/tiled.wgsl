// What MatMul and Conv share on hardware. A workgroup computes a tile of the product. For each
// chunk of K it copies both factors to workgroup memory, with coalesced loads, and each invocation
// then adds to its rows of four columns. Its rows are interleaved with its neighbours', and those of
// `left` are padded, so that reads fall on different banks.
{% set threads = workgroup_x * workgroup_y %}
{% set height = workgroup_y * rows_per_thread %}
{% set quads = 8 if height <= 32 else 4 %}
{% set share = quads * 4 // workgroup_y %}
{% from "parts/weights.wgsl" import rows_at %}

// Factors that are float16 take half the room and bandwidth, and are still multiplied in float32.
alias Held = vec4<{{ "f16" if "f16" in features else T }}>;
var<workgroup> left: array<array<Held, {{ quads + 1 }}>, {{ height }}>;
var<workgroup> right: array<array<Held, {{ workgroup_x }}>, {{ quads * 4 }}>;

@compute @workgroup_size({{ workgroup_x }}, {{ workgroup_y }})
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_id) local: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
) {
    let tile = flat(group);
    let batch = tile / {{ column_tiles }} / {{ row_tiles }};
    let top = tile / {{ column_tiles }} % {{ row_tiles }} * {{ height }}u;
    let column = (tile % {{ column_tiles }} * {{ workgroup_x }}u + local.x) * 4u;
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

    for (var start = 0u; start < {{ K }}; start += {{ quads * 4 }}u) {
        let k = start + quad * 4u;
        let within = vec4(k) + vec4(0u, 1u, 2u, 3u) < vec4({{ K }});
{% for n in range(height * quads // threads) %}
        left[line{{ n }}][quad] = Held(select(vec4<{{ T }}>(), elements_of(source{{ n }}, batch, k), within));
{% endfor %}
        {
        let first = start + local.y * {{ share }}u;
{{ rows_at("first", share) }}
{% for j in range(share) %}
        right[first - start + {{ j }}u][local.x] = Held(select(vec4<{{ T }}>(), b{{ j }}, first + {{ j }}u < {{ K }}));
{% endfor %}
        }
        workgroupBarrier();
{% for q in range(quads) %}
        {
  {% for j in range(4) %}
            let b{{ j }} = vec4<{{ T }}>(right[{{ q * 4 + j }}][local.x]);
  {% endfor %}
  {% for r in range(rows_per_thread) %}
            let a{{ r }} = vec4<{{ T }}>(left[local.y + {{ r * workgroup_y }}u][{{ q }}]);
            sum{{ r }} = multiply_add_{{ T }}(vec4(a{{ r }}.w), b3, multiply_add_{{ T }}(vec4(a{{ r }}.z), b2, multiply_add_{{ T }}(vec4(a{{ r }}.y), b1, multiply_add_{{ T }}(vec4(a{{ r }}.x), b0, sum{{ r }}))));
  {% endfor %}
        }
{% endfor %}
        workgroupBarrier();
    }

    if (column >= {{ N }}) { return; }
    let row = top + local.y;
{% for r in range(rows_per_thread) %}
    if (row + {{ r * workgroup_y }}u < {{ M }}) { finish(batch, row + {{ r * workgroup_y }}u, column, sum{{ r }}); }
{% endfor %}
}
