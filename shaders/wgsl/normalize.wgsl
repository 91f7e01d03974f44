// Scales each row of x [M, N] to unit mean square, after removing its mean if it is to be centred.
// See parts/rows.wgsl for the two variants.
{% set folds = ["add"] %}
{% include "parts/rows.wgsl" %}

fn distance_from(origin: f32, row: u32, i: u32) -> vec4<f32> {
    return {{ "opaque_quad(opaque_quad(x_quad(row, i)) - origin)" if centre else "x_quad(row, i)" }};
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = row_of(group, local);
    if (row >= {{ M }}) { return; }
    let first = first_of(local);
{% if centre %}
    // Summing distances from one element keeps the digits of a row that lies far from zero.
    let pivot = x_quad(row, 0u).x;
    var sum = vec4<f32>();
    for (var i = first; i < {{ N }}; i += STRIDE) { sum += masked(distance_from(pivot, row, i), i, 0.0); }
    let mean = opaque_f32(pivot + fold_add(sum, local) / f32({{ N }}));
{% else %}
    let mean = 0.0;
{% endif %}
    var rest = vec4<f32>();
    var squares = vec4<f32>();
    for (var i = first; i < {{ N }}; i += STRIDE) {
        let v = masked(distance_from(mean, row, i), i, 0.0);
        rest += v;
        squares += v * v;
    }
    // The mean's rounding error, which is subtracted too.
    let left = {{ "fold_add(rest, local) / f32(" ~ N ~ ")" if centre else "0.0" }};
    let variance = fold_add(squares, local) / f32({{ N }}) - left * left;
    let scale = 1.0 / sqrt(max_f32(variance, 0.0) + {{ epsilon }});
    for (var i = first; i < {{ N }}; i += STRIDE) {
        store(row, i, distance_from(mean, row, i) * scale - left * scale);
    }
}
