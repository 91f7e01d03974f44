// The first step of Winograd's Conv: Bᵀ d B for each 6×6 patch d of a [batch, height, width, C],
// into [36, tiles, C]. An invocation transforms one channel of one patch; neighbouring invocations
// take neighbouring channels. Chosen for a dense 3×3 Conv with enough channels and pixels.
{% from "parts/winograd.wgsl" import combined %}
{% include "parts/window.wgsl" %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = (flat(group) * 64u + local) / {{ C }};
    let channel = (flat(group) * 64u + local) % {{ C }};
    if (tile >= {{ tiles }}) { return; }
    let corner = corner_of(tile);
{% for y in range(6) %}
  {% for x in range(6) %}
    let seen{{ y }}{{ x }} = tap_one(tap_of(corner, {{ y * 6 + x }}u), channel);
  {% endfor %}
  {% for x in range(6) %}
    let across{{ y }}{{ x }} = {{ combined(matrix[x], "seen" ~ y ~ "@") }};
  {% endfor %}
{% endfor %}
{% for y in range(6) %}
  {% for x in range(6) %}
    store({{ y * 6 + x }}u, tile, channel, {{ combined(matrix[y], "across@" ~ x) }});
  {% endfor %}
{% endfor %}
}
