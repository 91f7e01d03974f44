// a [batches, M, K] by b [batches, K, N] for very few rows, where reading b is all the work.
// A workgroup computes 32 columns of one row, and reads a packed panel of b front to back. An
// invocation sums four columns over its chunks of K, so each element of `a` serves four. Codes are
// multiplied as they are, and scaled once a chunk. With an epsilon the row is normalized too.
// With `up_b` it multiplies by both matrices, and stores the Swish of the first times the second.
// On hardware 32 invocations share K. On a software adapter one has it all, and there is no barrier.
{% from "parts/weights.wgsl" import codes, block_at %}
{% set chunk = [block, 32] | min if bits else 4 %}
{% set matrices = ["", "up_"] if "up_b" in operands else [""] %}

{% if workgroup_y > 1 %}
  {% for of in matrices %}
var<workgroup> {{ of }}sums: array<vec4<{{ T }}>, {{ 8 * workgroup_y }}>;
  {% endfor %}
var<workgroup> all_squares: array<f32, {{ 8 * workgroup_y }}>;
{% endif %}

@compute @workgroup_size({{ 8 * workgroup_y }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = flat(group);
    let row = tile % {{ M }};
    let column = (tile / {{ M }} % {{ column_tiles }} * 8u + local % 8u) * 4u;
    let batch = tile / {{ M }} / {{ column_tiles }};
    if (batch >= {{ batches }}) { return; }
    let vector = a_at0(batch) + a_at1(row);
{% for of in matrices %}
    let {{ of }}matrix = {{ of }}b_at0(batch);
    var {{ of }}sum = vec4<{{ T }}>();
{% endfor %}
    var squares = 0.0;
    for (var k = {{ "local / 8u * " ~ chunk ~ "u" if workgroup_y > 1 else "0u" }}; k < {{ K }}; k += {{ chunk * workgroup_y }}u) {
{% for q in range(chunk // 4) %}
        var a{{ q }} = a_four(vector, k + {{ q * 4 }}u);
  {% if epsilon %}
        squares += dot(a{{ q }}, a{{ q }});
        a{{ q }} *= gain_quad(k + {{ q * 4 }}u);
  {% endif %}
{% endfor %}
{% for of in matrices %}
      {
  {% if bits %}
        var product = vec4<f32>();
    {% for w in range(chunk * bits // 32) %}
        let words{{ w }} = {{ of }}b_four({{ of }}matrix + {{ of }}b_at1(k / {{ 32 // bits }}u + {{ w }}u), column);
      {% for j in range(32 // bits) %}
        {% set i = w * 32 // bits + j %}
        product = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), {{ codes("words" ~ w, (j * bits) ~ "u") }}, product);
      {% endfor %}
    {% endfor %}
{{ block_at("k", of) }}
        {{ of }}sum += scale * (product - zero * dot({% for q in range(chunk // 4) %}{{ " + " if q }}a{{ q }}{% endfor %}, vec4(1.0)));
  {% else %}
    {% for j in range(4) %}
        let b{{ j }} = {{ of }}b_four({{ of }}matrix + {{ of }}b_at1(k + {{ j }}u), column);
        {{ "if (k + " ~ j ~ "u < " ~ K ~ ") " if ragged }}{ {{ of }}sum = multiply_add_{{ T }}(vec4(a0[{{ j }}]), b{{ j }}, {{ of }}sum); }
    {% endfor %}
  {% endif %}
      }
{% endfor %}
    }
{% if workgroup_y > 1 %}
  {% for of in matrices %}
    {{ of }}sums[local] = {{ of }}sum;
  {% endfor %}
    all_squares[local] = squares;
    workgroupBarrier();
    if (local >= 8u) { return; }
    for (var other = local + 8u; other < {{ 8 * workgroup_y }}u; other += 8u) {
  {% for of in matrices %}
        {{ of }}sum += {{ of }}sums[other];
  {% endfor %}
        squares += all_squares[other];
    }
{% endif %}
{% for of in matrices if epsilon %}
    {{ of }}sum /= sqrt(squares / f32({{ K }}) + {{ epsilon }});
{% endfor %}
{% if "up_b" in operands %}
    sum = sum * vec4({% for j in range(4) %}sigmoid_f32(sum[{{ j }}]), {% endfor %}) * up_sum;
{% endif %}
    if (column < {{ N }}) { store(batch, row, column, sum); }
}
