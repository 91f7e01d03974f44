// One step of a linear recurrence over a state of two parts, a and b, each [batch, H].
// The output [steps + 1, 2, batch, H] has the state before each step. Pass 0 copies `first` into it,
// and each later pass computes the next state from the one that the pass before has written.
// An invocation computes four neighbouring elements of both parts.

// Returns four elements of one part of the state before step t, with zeros beyond H.
fn state(t: u32, part: u32, row: u32, i: u32) -> vec4<f32> {
    let at = ((t * 2u + part) * {{ batch }} + row) * {{ H }} + i;
    return masked(vec4(output[at], output[at + 1u], output[at + 2u], output[at + 3u]), i);
}

fn masked(v: vec4<f32>, i: u32) -> vec4<f32> {
    return select(vec4<f32>(), v, vec4(i) + vec4(0u, 1u, 2u, 3u) < vec4({{ H }}));
}

// Returns four elements of one of the step's linear forms: a gate, or a part of the next state.
fn form(t: u32, row: u32, which: u32, i: u32) -> vec4<f32> {
    let a = state(t, 0u, row, i) + added_quad(t, row, i);
    let b = state(t, 1u, row, i);
    return masked(factors_quad(t, row, which, 0u, i) * a + factors_quad(t, row, which, 1u, i) * b, i);
}

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let index = flat(group) * {{ workgroup_size }}u + local;
    let row = index / {{ quads }};
    let column = index % {{ quads }} * 4u;
    if (row >= {{ batch }}) { return; }
    var a = first_quad(0u, row, column);
    var b = first_quad(1u, row, column);
    if (u.pass_index > 0u) {
        let t = u.pass_index - 1u;
        a = form(t, row, {{ gates }}u, column);
        b = form(t, row, {{ gates + 1 }}u, column);
{% if gates %}
        for (var gate = 0u; gate < {{ gates }}u; gate++) {
            for (var k = 0u; k < {{ H }}; k += 4u) {
                let z = form(t, row, gate, k);
  {% for j in range(4) %}
                a = fma(vec4(z[{{ j }}]), weights_quad(gate, min(k + {{ j }}u, {{ H }} - 1u), column), a);
  {% endfor %}
            }
        }
{% endif %}
    }
{% for j in range(4) %}
    if (column + {{ j }}u < {{ H }}) {
        store(u.pass_index, 0u, row, column + {{ j }}u, a[{{ j }}]);
        store(u.pass_index, 1u, row, column + {{ j }}u, b[{{ j }}]);
    }
{% endfor %}
}
