// a [batches, M, K] by b [batches, K, N] for very few rows, where reading b is all the work.
// A workgroup computes 32 columns of one row, and reads a packed panel of b front to back. An
// invocation sums four columns over its stretches of K, so each element of `a` serves four. Codes are
// multiplied as they are, and scaled once a stretch. With an epsilon the row is normalized too.
// On hardware 32 invocations share K. On a software adapter one has it all, and there is no barrier.
{% from "parts/weights.wgsl" import codes, block_at, rows_at %}
{% set stretch = [block, 32] | min if bits else 4 %}

{% if down > 1 %}
var<workgroup> sums: array<vec4<{{ T }}>, {{ 8 * down }}>;
var<workgroup> all_squares: array<f32, {{ 8 * down }}>;
{% endif %}

@compute @workgroup_size({{ 8 * down }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = flat(group);
    let row = tile % {{ M }};
    let column = (tile / {{ M }} % {{ column_tiles }} * 8u + local % 8u) * 4u;
    let batch = tile / {{ M }} / {{ column_tiles }};
    if (batch >= {{ batches }}) { return; }
    let vector = a_at0(batch) + a_at1(row);
    let matrix = b_at0(batch);
    var sum = vec4<{{ T }}>();
    var squares = 0.0;
    for (var k = {{ "local / 8u * " ~ stretch ~ "u" if down > 1 else "0u" }}; k < {{ K }}; k += {{ stretch * down }}u) {
{% for q in range(stretch // 4) %}
        var a{{ q }} = a_four(vector, k + {{ q * 4 }}u);
  {% if epsilon %}
        squares += dot(a{{ q }}, a{{ q }});
        a{{ q }} *= gain_quad(k + {{ q * 4 }}u);
  {% endif %}
{% endfor %}
{% if bits %}
        var product = vec4<f32>();
  {% for w in range(stretch * bits // 32) %}
        let words{{ w }} = b_four(matrix + b_at1(k / {{ 32 // bits }}u + {{ w }}u), column);
    {% for j in range(32 // bits) %}
      {% set i = w * 32 // bits + j %}
        product = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), {{ codes("words" ~ w, (j * bits) ~ "u") }}, product);
    {% endfor %}
  {% endfor %}
{{ block_at("k") }}
        sum += scale * (product - zero * dot({% for q in range(stretch // 4) %}{{ " + " if q }}a{{ q }}{% endfor %}, vec4(1.0)));
{% else %}
{{ rows_at("k", 4) }}
  {% for j in range(4) %}
        {{ "if (k + " ~ j ~ "u < " ~ K ~ ") " if ragged }}{ sum = multiply_add_{{ T }}(vec4(a0[{{ j }}]), b{{ j }}, sum); }
  {% endfor %}
{% endif %}
    }
{% if down > 1 %}
    sums[local] = sum;
    all_squares[local] = squares;
    workgroupBarrier();
    if (local >= 8u) { return; }
    for (var other = local + 8u; other < {{ 8 * down }}u; other += 8u) {
        sum += sums[other];
        squares += all_squares[other];
    }
{% endif %}
{% if epsilon %}
    sum /= sqrt(squares / f32({{ K }}) + {{ epsilon }});
{% endif %}
    if (column < {{ N }}) { store(batch, row, column, sum); }
}
