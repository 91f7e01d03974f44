// Every program starts with this: its uniforms, its buffers, and how to read and write them.
// Addresses count elements. WGSL loads and stores whole words, so types narrower than a word are
// packed, and are written only as aligned quads, which no two invocations share.

alias int64 = vec2<u32>;  // low word, high word
alias uint64 = vec2<u32>;

struct Uniforms {
    first_block: u32,  // of 256 workgroups; a long dispatch is run in slices
    pass_index: u32,
    zero: u32,  // which a compiler cannot know
{% for i in range(uniforms) %}
    s{{ i }}: u32,
{% endfor %}
}
{% macro element(b) -%}
{% if b.is_native_half %}vec4<f16>
{%- elif b.bits == 32 %}{{ b.quad if b.vector else b.register }}
{%- elif b.bits == 64 or (b.bits == 16 and b.vector) %}vec2<u32>
{%- else %}u32{% endif %}
{%- endmacro %}
{% macro write_quad(name, buffer, b) %}
fn {{ name }}(at: u32, v: {{ b.quad }}) {
  {% if b.bits == 32 %}
    {{ buffer }}[at >> 2u] = v;
  {% elif b.bits == 64 %}
    {% for j in range(4) %}
    {{ buffer }}[at + {{ j }}u] = v[{{ j }}];
    {% endfor %}
  {% else %}
    let bits = vec4({% for j in range(4) %}bits_of_{{ b.name }}(v[{{ j }}]), {% endfor %});
    {% if b.bits == 16 %}
    {{ buffer }}[at >> 2u] = bits.xz | (bits.yw << vec2(16u));
    {% else %}
    {{ buffer }}[at >> 2u] = bits.x | (bits.y << 8u) | (bits.z << 16u) | (bits.w << 24u);
    {% endif %}
  {% endif %}
}
{% endmacro %}

@group(0) @binding(0) var<uniform> u: Uniforms;
@group(0) @binding(1) var<storage, read_write> output: array<{{ element(output) }}>;
{% if reports_faults %}
@group(0) @binding({{ 2 + inputs | length }}) var<storage, read_write> fault: atomic<u32>;
{% endif %}
{% for b in inputs %}
{% set i = loop.index0 %}

@group(0) @binding({{ 2 + i }}) var<storage, {{ "read_write" if i in updated else "read" }}> input{{ i }}: array<{{ element(b) }}>;
fn read{{ i }}(at: u32) -> {{ b.register }} {
  {% if b.is_native_half %}
    return f32(input{{ i }}[at >> 2u][at & 3u]);
  {% elif b.bits >= 32 %}
    return input{{ i }}{{ "[at >> 2u][at & 3u]" if b.vector else "[at]" }};
  {% elif b.name in ["float16", "bfloat16"] %}
    let half = input{{ i }}{{ "[at >> 2u][(at >> 1u) & 1u]" if b.vector else "[at >> 1u]" }} >> (16u * (at & 1u));
    return {{ "unpack2x16float(half).x" if b.name == "float16" else "bitcast<f32>(half << 16u)" }};
  {% else %}
    let word = input{{ i }}[at / {{ 32 // b.bits }}u];
    return {{ b.name }}_of_bits((word >> (at % {{ 32 // b.bits }}u * {{ b.bits }}u)) & {{ 2 ** b.bits - 1 }}u);
  {% endif %}
}
  {% if b.vector %}
fn read{{ i }}_quad(at: u32) -> {{ b.quad }} {
    let four = input{{ i }}[at >> 2u];
    {% if b.name == "bfloat16" %}
    return bitcast<vec4<f32>>(vec4(four.x << 16u, four.x & 0xffff0000u, four.y << 16u, four.y & 0xffff0000u));
    {% else %}
    return {{ "four" if b.bits == 32 else "vec4<f32>(four)" if b.is_native_half else "vec4(unpack2x16float(four.x), unpack2x16float(four.y))" }};
    {% endif %}
}
  {% endif %}
  {% if writes_caches and i in updated %}
{{ write_quad("write" ~ i ~ "_quad", "input" ~ i, b) -}}
  {% endif %}
{% endfor %}

{% if reads_output %}
fn read{{ inputs | length }}(at: u32) -> {{ output.register }} { return output[at >> 2u][at & 3u]; }
fn read{{ inputs | length }}_quad(at: u32) -> {{ output.quad }} { return output[at >> 2u]; }
{% endif %}
{% if output.vector %}
{{ write_quad("write_quad", "output", output) -}}
{% else %}
fn write_one(at: u32, v: {{ output.register }}) { output[at] = v; }
{% endif %}

// A grid has at most 65,535 workgroups along an axis, so their flat index is folded into two.
// The last fold overshoots: every kernel checks its outermost coordinate.
fn flat(group: vec3<u32>) -> u32 { return u.first_block * 256u + group.x + group.y * 32768u; }
