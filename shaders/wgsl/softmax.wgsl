// Softmax, or its logarithm, of each row of x [M, N]. See parts/rows.wgsl for the two variants.
{% set folds = ["max", "add"] %}
{% include "parts/rows.wgsl" %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = row_of(group, local);
    if (row >= {{ M }}) { return; }
    let first = first_of(local);
    let none = max_identity_f32();
    var tops = vec4(none);
    for (var i = first; i < {{ N }}; i += STRIDE) { tops = max(tops, masked(x_quad(row, i), i, none)); }
    let top = fold_max(tops, local);
    var sum = vec4<f32>();
{% if log %}
    // The largest term is 1. Kept apart, it does not swallow the others before the logarithm.
    var ones = vec4<f32>();
    for (var i = first; i < {{ N }}; i += STRIDE) {
        let terms = masked(exp_quad(x_quad(row, i) - top), i, 0.0);
        let largest = masked(select(vec4<f32>(), vec4(1.0), x_quad(row, i) == vec4(top)), i, 0.0);
        ones += largest;
        sum += terms * (1.0 - largest);
    }
    let shift = log1p_f32(fold_add(sum, local) + max(fold_add(ones, local) - 1.0, 0.0));
    for (var i = first; i < {{ N }}; i += STRIDE) { store(row, i, x_quad(row, i) - top - shift); }
{% else %}
    for (var i = first; i < {{ N }}; i += STRIDE) { sum += masked(exp_quad(x_quad(row, i) - top), i, 0.0); }
    let total = fold_add(sum, local);
    let scale = 1.0 / total;
    for (var i = first; i < {{ N }}; i += STRIDE) { store(row, i, exp_quad(x_quad(row, i) - top) * scale); }
{% endif %}
}
