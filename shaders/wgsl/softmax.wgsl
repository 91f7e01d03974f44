// Softmax, or its logarithm, of each row of x [M, N]. See parts/rows.wgsl for the two variants.
{% set folds = ["max", "add"] %}
{% include "parts/rows.wgsl" %}

// Opaque, so that an element with a huge mask added is rounded just as it was in the maximum.
fn below(top: f32, row: u32, i: u32) -> vec4<f32> { return opaque_quad(x_quad(row, i)) - top; }

fn term(top: f32, row: u32, i: u32) -> vec4<f32> {
    let distance = below(top, row, i);
    return select(vec4<f32>(), exp_quad(distance), are_unmasked(distance));
}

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
    // The largest term is 1. Leaving it out of the sum keeps the small terms' precision for log1p.
    var ones = vec4<f32>();
    for (var i = first; i < {{ N }}; i += STRIDE) {
        let terms = masked(term(top, row, i), i, 0.0);
        let largest = masked(select(vec4<f32>(), vec4(1.0), x_quad(row, i) == vec4(top)), i, 0.0);
        ones += largest;
        sum += terms * (1.0 - largest);
    }
    let rest = fold_add(sum, local) + max(fold_add(ones, local) - 1.0, 0.0);
    // An infinite element's own term is NaN, which a compiler may drop along with its factor of zero.
    let shift = select(nan(), log1p_f32(rest), is_finite(top));
    for (var i = first; i < {{ N }}; i += STRIDE) { store(row, i, opaque_quad(below(top, row, i)) - shift); }
{% else %}
    for (var i = first; i < {{ N }}; i += STRIDE) { sum += masked(term(top, row, i), i, 0.0); }
    let total = fold_add(sum, local);
    let scale = 1.0 / total;
    for (var i = first; i < {{ N }}; i += STRIDE) { store(row, i, term(top, row, i) * scale); }
{% endif %}
}
