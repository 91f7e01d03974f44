// a [batches, M, K] by b [batches, K, N] for very few rows, where reading b is all the work.
// A workgroup reads a packed panel of b front to back. An invocation sums four columns over its
// chunks of K, so each element of `a` serves four. Codes are multiplied as they are, and scaled once
// a chunk. On a software adapter one invocation has all of K, and there is no barrier. On hardware,
// codes go to matmul/gemv_codes.wgsl instead. See parts/gemv.wgsl for the rest.
{% from "parts/weights.wgsl" import chunk_at, chunk_code, touch_chunk %}
{% from "parts/gemv.wgsl" import matrices, threads, room, locate, finish %}
{% set chunk = format.chunk if bits else 4 %}

{% if workgroup_y > 1 %}
var<workgroup> scratch: array<vec4<{{ T }}>, {{ room }}>;

fn put(at: u32, x: vec4<{{ T }}>) { scratch[at] = x; }
fn take(at: u32) -> vec4<{{ T }}> { return scratch[at]; }
{% endif %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
{{ locate() }}
{% if workgroup_y == 1 %}
    let edge = tile / {{ M }} % {{ column_tiles }} * {{ workgroup_x * 4 }}u;
    var touched = 0u;
{% endif %}
    for (var k = slice * {{ chunk }}u; k < {{ K }}; k += {{ chunk * workgroup_y }}u) {
{% for of in matrices %}
{{ touch_chunk(of) }}
{% endfor %}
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
{{ chunk_at("k / " ~ chunk ~ "u", of) }}
    {% for rows in range(chunk) | batch([block, chunk] | min) %}
        {
        var product = vec4<f32>();
      {% for i in rows %}
        product = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), {{ chunk_code(i) }}, product);
      {% endfor %}
        let total = dot({% for i in rows if i % 4 == 0 %}{{ " + " if not loop.first }}a{{ i // 4 }}{% endfor %}, vec4(1.0));
      {% if format.has_offset %}
        {{ of }}sum += scale{{ loop.index0 }} * product + offset{{ loop.index0 }} * total;
      {% else %}
        {{ of }}sum += scale{{ loop.index0 }} * (product - zero * total);
      {% endif %}
        }
    {% endfor %}
  {% else %}
    {% for j in range(4) %}
        let b{{ j }} = {{ of }}b_four({{ of }}matrix + {{ of }}b_at1(k + {{ j }}u), column);
        {{ "if (k + " ~ j ~ "u < " ~ K ~ ") " if ragged }}{ {{ of }}sum = multiply_add_{{ T }}(vec4(a0[{{ j }}]), b{{ j }}, {{ of }}sum); }
    {% endfor %}
  {% endif %}
      }
{% endfor %}
    }
{% if workgroup_y == 1 %}
    if ((touched & u.zero) != 0u) { return; }  // never, but the loads now have a use
{% endif %}
{{ finish() }}
}
