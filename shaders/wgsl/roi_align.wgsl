// Folds bilinear samples of channels-last images [N, H, W, C] over each of M cells, into [M, C].
// A row of cells [M, 4] is (top, left, height, width). One of grids [M, 5] is the image, the rows
// and columns of samples, and the start and end of those to fold. An invocation computes four
// channels of one cell; neighbouring invocations take neighbouring channels. Chosen on every adapter.

fn fold(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return vec4({% for j in range(4) %}{{ function }}_f32(a[{{ j }}], b[{{ j }}]), {% endfor %});
}

// Reduces the four weighted neighbours of a point (y, x). Over a pixel outside, they are zero.
fn sampled(image: u32, wanted: vec2<f32>, channel: u32) -> vec4<f32> {
    let size = vec2({{ H }}, {{ W }});
    let is_near = all(wanted >= vec2(-1.0)) && all(wanted <= vec2<f32>(size));
    if (!is_near || unordered(wanted[0], wanted[1])) { return vec4(0.0); }
    let point = clamp(wanted, vec2(0.0), vec2<f32>(size - 1u));
    let low = vec2<u32>(point);
    let high = min(low + 1u, size - 1u);
    let toward_high = point - vec2<f32>(low);
    let toward_low = 1.0 - toward_high;
{% for y in ["low", "high"] %}
  {% for x in ["low", "high"] %}
    let {{ y }}_{{ x }} = images_quad(image, {{ y }}[0], {{ x }}[1], channel) * (toward_{{ y }}[0] * toward_{{ x }}[1]);
  {% endfor %}
{% endfor %}
    return fold(fold(fold(low_low, low_high), high_low), high_high);
}

fn grid(cell: u32, column: u32) -> u32 { return u32(grids_one(grids_at0(cell), column)); }

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let cell = (flat(group) * 64u + local) / {{ quads }};
    let channel = (flat(group) * 64u + local) % {{ quads }} * 4u;
    if (cell >= {{ M }}) { return; }
    let bounds = cells_quad(cell, 0u);
    let image = grid(cell, 0u);
    let counts = vec2(grid(cell, 1u), grid(cell, 2u));
    let end = grid(cell, 4u);
    var total = vec4({{ function }}_identity_f32());
    for (var i = grid(cell, 3u); i < end; i++) {
        let centre = vec2<f32>(vec2(i / counts[1], i % counts[1])) + 0.5;
        total = fold(total, sampled(image, bounds.xy + centre * bounds.zw / vec2<f32>(counts), channel));
    }
    store(cell, channel, total);
}
