// What the kernels over rows of x [M, N] share. A row is folded a quad at a time.
// "serial": one invocation has the row, and needs no barrier. For software adapters and short rows.
// "workgroup": 64 invocations share it, and their loads coalesce. For hardware and long rows.

const STRIDE = {{ threads_per_row * 4 }}u;

{% if threads_per_row > 1 %}
var<workgroup> partial: array<{{ T }}, 64>;

fn row_of(group: vec3<u32>, local: u32) -> u32 { return flat(group); }
fn first_of(local: u32) -> u32 { return local * 4u; }
{% else %}
fn row_of(group: vec3<u32>, local: u32) -> u32 { return flat(group) * 64u + local; }
fn first_of(local: u32) -> u32 { return 0u; }
{% endif %}

// The quad at `i`, with `fill` for what lies beyond the row.
fn masked(v: {{ Quad }}, i: u32, fill: {{ T }}) -> {{ Quad }} {
{% if ragged %}
    return {{ Quad }}(v[0]{% for j in range(1, 4) %}, select(fill, v[{{ j }}], i + {{ j }}u < {{ N }}){% endfor %});
{% else %}
    return v;
{% endif %}
}

{% for f in folds %}
// Folds the quads of all invocations that share the row. Each of them gets the result.
fn fold_{{ f }}(v: {{ Quad }}, local: u32) -> {{ T }} {
    let own = {{ f }}_{{ T }}({{ f }}_{{ T }}(v[0], v[1]), {{ f }}_{{ T }}(v[2], v[3]));
  {% if threads_per_row > 1 and "subgroups" in features and f == "add" and T == "f32" %}
    // Each subgroup sums all the partial results, so it need not know its index in the workgroup.
    workgroupBarrier();
    partial[local] = own;
    workgroupBarrier();
    let members = subgroupAdd(1u);
    var share = 0.0;
    for (var i = subgroupExclusiveAdd(1u); i < 64u; i += members) { share += partial[i]; }
    return subgroupAdd(share);
  {% elif threads_per_row > 1 %}
    workgroupBarrier();
    partial[local] = own;
    {% for half in [32, 16, 8, 4, 2, 1] %}
    workgroupBarrier();
    if (local < {{ half }}u) { partial[local] = {{ f }}_{{ T }}(partial[local], partial[local + {{ half }}u]); }
    {% endfor %}
    workgroupBarrier();
    return partial[0];
  {% else %}
    return own;
  {% endif %}
}
{% endfor %}
