// The frame of a user's kernel, whose `element` computes one element of the flat output.
{% for name, value in attributes %}
const {{ name }} = {{ value }};
{% endfor %}
{% for rank in ranks %}
  {% set first = ranks[:loop.index0] | sum %}
fn {{ "output" if loop.first else "x" ~ (loop.index0 - 1) }}_shape(axis: u32) -> u32 {
    var sizes = array({% for size in sizes[first:first + rank] %}{{ size }}, {% endfor %}1u);
    return sizes[min(axis, {{ rank }}u)];
}
{% endfor %}
{% for T in types %}
fn x{{ loop.index0 }}(at: u32) -> {{ T }} { return operand{{ loop.index0 }}_one(0u, at); }
{% endfor %}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let i = flat(group) * 64u + local;
    if (i < {{ N }}) { store(i, element(i)); }
}
