// Dense or grouped Conv of a [batch, spatial axes, channels] with weights b [groups, taps × C, N],
// for C channels in and N out of each group. An invocation computes four channels of up to 32 pixels
// in registers, with no barrier. Chosen on software adapters.
{% from "parts/registers.wgsl" import lines, line, locate, accumulate, finish %}
{% include "parts/window.wgsl" %}

@compute @workgroup_size({{ workgroup_x }}, {{ workgroup_y }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) local: vec3<u32>) {
{{ locate() }}
    let channel = batch * {{ C }};
{% for r in lines %}
    let corner{{ r }} = corner_of({{ line(r) }});
{% endfor %}
    for (var tap = 0u; tap < {{ taps }}u; tap++) {
{% for r in lines %}
    let tap{{ r }} = tap_of(corner{{ r }}, tap);
{% endfor %}
{{ accumulate(C, "tap * " ~ C, "channels_of(tap@, channel + k)", "tap_one(tap@, channel + k)") }}
    }
{{ finish("row + r, batch, column") }}
}

// A group that does not start on a quad is read by element.
fn channels_of(tap: Tap, first: u32) -> vec4<{{ T }}> {
{% if ragged %}
    return vec4({% for j in range(4) %}tap_one(tap, first + {{ j }}u), {% endfor %});
{% else %}
    return tap_four(tap, first, {{ T }}());
{% endif %}
}
