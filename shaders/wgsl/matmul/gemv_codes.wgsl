// a [batches, M, K] by quantized b [batches, K, N] for very few rows. Chosen on hardware.
// The workgroup first copies a slab of `a` to workgroup memory, with the sum of each chunk. An
// invocation then sums four columns over its chunks. It leaves the codes where they lie in their
// bytes, and masks those of a word four at a time. In place of a byte's highest code it takes the
// whole byte. The copy of `a` makes up for both, so a weight costs little more than one conversion
// and one multiply-add. See parts/gemv.wgsl for the rest.
{% from "parts/weights.wgsl" import block_at %}
{% from "parts/gemv.wgsl" import matrices, threads, room, place, finish %}
{% set chunk = [block, 32] | min %}
{% set quads = chunk // 4 %}
{% set planes = 8 // bits %}
{% set slab = 96 // workgroup_y * workgroup_y %}

// For each chunk of the slab, its quads, and then one with its sum and its sum of squares.
var<workgroup> scratch: array<array<vec4<f32>, {{ quads + 1 }}>, {{ [[slab, chunks] | min, room // (quads + 1) + 1] | max }}>;

fn put(at: u32, x: vec4<f32>) { scratch[at / {{ quads + 1 }}u][at % {{ quads + 1 }}u] = x; }
fn take(at: u32) -> vec4<f32> { return scratch[at / {{ quads + 1 }}u][at % {{ quads + 1 }}u]; }
fn byte_of(words: vec4<u32>, place: u32) -> vec4<f32> { return vec4<f32>((words >> vec4(place * 8u)) & vec4(255u)); }

fn copy_chunk(vector: u32, k: u32, to: u32) {
    var total = vec4<f32>();
    var squares = vec4<f32>();
{% for q in range(quads) %}
    var a{{ q }} = a_four(vector, k + {{ q * 4 }}u);
  {% if epsilon %}
    squares += a{{ q }} * a{{ q }};
    a{{ q }} *= gain_quad(k + {{ q * 4 }}u);
  {% endif %}
    total += a{{ q }};
    a{{ q }} *= vec4({% for j in range(4) %}0x1p-{{ j % planes * bits }}f, {% endfor %});
    scratch[to][{{ q }}] = a{{ q }} - vec4({% for j in range(4) %}{{ "0.0" if j % planes == planes - 1 else "a" ~ q ~ "[" ~ (j // planes * planes + planes - 1) ~ "]" }}, {% endfor %});
{% endfor %}
    scratch[to][{{ quads }}] = vec4(dot(total, vec4(1.0)), dot(squares, vec4(1.0)), 0.0, 0.0);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
{{ place() }}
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
            let k = (first + i) * {{ chunk }}u;
            let word = (first + i) * {{ chunk * bits // 32 }}u;
{% for q in range(quads + 1) %}
            let a{{ q }} = scratch[i][{{ q }}];
{% endfor %}
            squares += a{{ quads }}.y;
{% for of in matrices %}
            {
  {% for w in range(chunk * bits // 32) %}
                let words{{ w }} = {{ of }}b_four({{ of }}matrix + {{ of }}b_at1(word + {{ w }}u), column);
  {% endfor %}
{{ block_at("k", of) }}
                var product = -zero * a{{ quads }}.x;
  {% for i in range(chunk) %}
    {% set code = i % (4 * planes) %}
                product = fma(vec4(a{{ i // 4 }}[{{ i % 4 }}]), byte_of(words{{ i // (4 * planes) }}{{ " & mask" ~ code % planes if code % planes < planes - 1 }}, {{ code // planes }}u), product);
  {% endfor %}
                {{ of }}sum += scale * product;
            }
{% endfor %}
        }
    }
{{ finish() }}
}
