// The frame of depthwise Conv and pooling. An invocation computes four channels of a few
// neighbouring pixels; neighbouring invocations take neighbouring channels. If their windows overlap,
// those pixels lie in one row of the image, and each column that they cover is loaded once.
{% include "parts/window.wgsl" %}
{% set own = range(pixels_per_thread) %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let index = flat(group) * 64u + local;
    let channel = index % {{ quads }} * 4u;
    let run = index / {{ quads }};
    let first_in_row = run % {{ runs }} * {{ pixels_per_thread }}u;
    let pixel = run / {{ runs }} * {{ row }} + first_in_row;
    if (pixel >= {{ M }}) { return; }
{% for r in own %}
    var total{{ r }} = vec4(nothing());
{% endfor %}
{% if shares_columns %}
  {% set width = kernel | last %}
  {% set stride = strides | last %}
    let corner = corner_of(pixel);
    for (var tap = 0u; tap < {{ taps }}u; tap += {{ width }}u) {
        var moved = corner;
  {% for j in range(width) %}
        let weight{{ j }} = weight_of(tap + {{ j }}u, channel);
  {% endfor %}
  {% for column in range((pixels_per_thread - 1) * stride + width) %}
        let seen{{ column }} = tap_four(tap_of(moved, tap), channel, nothing());
        moved.c{{ kernel | length - 1 }}++;
    {% for r in own if column >= r * stride and column < r * stride + width %}
        total{{ r }} = fold(total{{ r }}, seen{{ column }}, weight{{ column - r * stride }});
    {% endfor %}
  {% endfor %}
    }
{% else %}
  {% for r in own %}
    let corner{{ r }} = corner_of(pixel + {{ r }}u);
  {% endfor %}
    for (var tap = 0u; tap < {{ taps }}u; tap++) {
        let weight = weight_of(tap, channel);
  {% for r in own %}
        total{{ r }} = fold(total{{ r }}, tap_four(tap_of(corner{{ r }}, tap), channel, nothing()), weight);
  {% endfor %}
    }
{% endif %}
{% for r in own %}
    if (first_in_row + {{ r }}u < {{ row }}) { store(pixel + {{ r }}u, channel, total{{ r }}); }
{% endfor %}
}
