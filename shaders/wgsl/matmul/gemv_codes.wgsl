// a [batches, M, K] by quantized b [batches, K, N] for very few rows. Chosen on hardware.
// The workgroup first copies a slab of `a` to workgroup memory, with the sum of each chunk. An
// invocation then sums four columns over its chunks. It leaves the codes where they lie in their
// bytes, and masks those of a word four at a time. In place of a byte's highest code it takes the
// whole byte. The copy of `a` makes up for both, so a weight costs little more than one conversion
// and one multiply-add. Codes with high bits or a table are unpacked in full.
// See parts/gemv.wgsl for the rest.
{% from "parts/weights.wgsl" import chunk_at, chunk_code %}
{% from "parts/gemv.wgsl" import matrices, threads, room, locate, finish %}
{% set chunk = format.chunk %}
{% set blocks = range(chunk) | batch([block, chunk] | min) | list %}
{% set quads = chunk // 4 %}
{% set in_place = not (format.high_bits or format.table) %}
{% set planes = 8 // bits if in_place else 1 %}
{% set slab = 96 // workgroup_y * workgroup_y %}

// For each chunk of the slab, its quads, and then one with its sum of squares and its blocks' sums.
var<workgroup> scratch: array<array<vec4<f32>, {{ quads + 1 }}>, {{ [[slab, chunks] | min, room // (quads + 1) + 1] | max }}>;

fn put(at: u32, x: vec4<f32>) { scratch[at / {{ quads + 1 }}u][at % {{ quads + 1 }}u] = x; }
fn take(at: u32) -> vec4<f32> { return scratch[at / {{ quads + 1 }}u][at % {{ quads + 1 }}u]; }
fn byte_of(words: vec4<u32>, index: u32) -> vec4<f32> { return vec4<f32>((words >> vec4(index * 8u)) & vec4(255u)); }

fn copy_chunk(vector: u32, k: u32, to: u32) {
    var totals = array<vec4<f32>, 2>();
    var squares = vec4<f32>();
{% for q in range(quads) %}
    var a{{ q }} = a_four(vector, k + {{ q * 4 }}u);
  {% if epsilon %}
    squares += a{{ q }} * a{{ q }};
    a{{ q }} *= gain_quad(k + {{ q * 4 }}u);
  {% endif %}
    totals[{{ q * 4 // block }}] += a{{ q }};
    a{{ q }} *= vec4({% for j in range(4) %}0x1p-{{ j % planes * bits }}f, {% endfor %});
    scratch[to][{{ q }}] = a{{ q }} - vec4({% for j in range(4) %}{{ "0.0" if j % planes == planes - 1 else "a" ~ q ~ "[" ~ (j // planes * planes + planes - 1) ~ "]" }}, {% endfor %});
{% endfor %}
    scratch[to][{{ quads }}] = vec4(dot(totals[0], vec4(1.0)), dot(totals[1], vec4(1.0)), dot(squares, vec4(1.0)), 0.0);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
{{ locate() }}
    // A compiler that knew these masks would fold them into slower extractions.
{% for plane in range(planes - 1) %}
    let mask{{ plane }} = vec4(opaque_u32({{ (2 ** bits - 1) * 2 ** (plane * bits) * 16843009 }}u));
{% endfor %}
    for (var first = 0u; first < {{ chunks }}u; first += {{ slab }}u) {
        let count = min({{ chunks }}u - first, {{ slab }}u);
        workgroupBarrier();
        for (var i = local; i < count; i += {{ threads }}u) { copy_chunk(vector, (first + i) * {{ chunk }}u, i); }
        workgroupBarrier();
        for (var i = slice; i < count; i += {{ workgroup_y }}u) {
{% for q in range(quads + 1) %}
            let a{{ q }} = scratch[i][{{ q }}];
{% endfor %}
            squares += a{{ quads }}.z;
{% for of in matrices %}
            {
{{ chunk_at("first + i", of) }}
  {% for rows in blocks %}
    {% set n = loop.index0 %}
                var product{{ n }} = {{ "vec4<f32>()" if format.has_offset else "-zero * a" ~ quads ~ "[" ~ n ~ "]" }};
    {% for i in rows %}
      {% set code = i % (4 * planes) %}
      {% set bytes = "words" ~ i // (4 * planes) ~ (" & mask" ~ code % planes if code % planes < planes - 1 else "") %}
                product{{ n }} = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), {{ "byte_of(" ~ bytes ~ ", " ~ code // planes ~ "u)" if in_place else chunk_code(i) }}, product{{ n }});
    {% endfor %}
                {{ of }}sum += scale{{ n }} * product{{ n }}{% if format.has_offset %} + offset{{ n }} * a{{ quads }}[{{ n }}]{% endif %};
  {% endfor %}
            }
{% endfor %}
        }
    }
{{ finish() }}
}
