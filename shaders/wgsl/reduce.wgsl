// Folds each row of x [M, N] into one element. See parts/rows.wgsl for the two variants.
{% set folds = [function] %}
{% include "parts/rows.wgsl" %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = row_of(group, local);
    if (row >= {{ M }}) { return; }
    let none = {{ function }}_identity_{{ T }}();
    var total = {{ Quad }}(none, none, none, none);
    for (var i = first_of(local); i < {{ N }}; i += STRIDE) {
        let v = masked(x_quad(row, i), i, none);
{% for j in range(4) %}
        total[{{ j }}] = {{ function }}_{{ T }}(total[{{ j }}], v[{{ j }}]);
{% endfor %}
    }
    let result = fold_{{ function }}(total, local);
    if (first_of(local) == 0u) { store(row, result); }
}
