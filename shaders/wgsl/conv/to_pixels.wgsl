// The last step of Winograd's Conv: Aᵀ m A for each 6×6 tile m of x [36, tiles, C], into the pixels
// [batch × H × W, C]. An invocation computes one channel of 4×4 pixels; neighbouring invocations
// take neighbouring channels. Chosen for a dense 3×3 Conv with enough channels and pixels.
{% from "parts/winograd.wgsl" import combined %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let tile = (flat(group) * 64u + local) / {{ C }};
    let channel = (flat(group) * 64u + local) % {{ C }};
    if (tile >= {{ tiles }}) { return; }
    let tiles_across = ({{ W }} + 3u) / 4u;
    let tiles_down = ({{ H }} + 3u) / 4u;
    let left = tile % tiles_across * 4u;
    let top = tile / tiles_across % tiles_down * 4u;
    let first = (tile / tiles_across / tiles_down * {{ H }} + top) * {{ W }} + left;
{% for y in range(6) %}
  {% for x in range(6) %}
    let product{{ y }}{{ x }} = x_one(x_at0({{ y * 6 + x }}u) + x_at1(tile), channel);
  {% endfor %}
  {% for x in range(4) %}
    let across{{ y }}{{ x }} = {{ combined(matrix[x], "product" ~ y ~ "@") }};
  {% endfor %}
{% endfor %}
{% for y in range(4) %}
    var row{{ y }} = vec4({% for x in range(4) %}{{ combined(matrix[y], "across@" ~ x) }}, {% endfor %});
{% endfor %}
    // Storing in a loop compiles the epilogue once a column, not once a pixel.
    for (var y = 0u; y < min(4u, {{ H }} - top); y++) {
{% for x in range(4) %}
        if (left + {{ x }}u < {{ W }}) { store(first + y * {{ W }} + {{ x }}u, channel, row0[{{ x }}]); }
{% endfor %}
        row0 = row1;
        row1 = row2;
        row2 = row3;
    }
}
