// The frame of depthwise Conv and pooling. An invocation computes four channels of a few
// neighbouring pixels; neighbouring invocations take neighbouring channels.
{% include "parts/window.wgsl" %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let index = flat(group) * 64u + local;
    let channel = index % {{ quads }} * 4u;
    let pixel = index / {{ quads }} * {{ pixels_per_thread }}u;
    if (pixel >= {{ M }}) { return; }
{% for r in range(pixels_per_thread) %}
    let corner{{ r }} = corner_of(pixel + {{ r }}u);
    var total{{ r }} = vec4(nothing());
{% endfor %}
    for (var tap = 0u; tap < {{ taps }}u; tap++) {
        let weight = weight_of(tap, channel);
{% for r in range(pixels_per_thread) %}
        total{{ r }} = fold(total{{ r }}, tap_four(tap_of(corner{{ r }}, tap), channel, nothing()), weight);
{% endfor %}
    }
{% for r in range(pixels_per_thread) %}
    if (pixel + {{ r }}u < {{ M }}) { store(pixel + {{ r }}u, channel, total{{ r }}); }
{% endfor %}
}
