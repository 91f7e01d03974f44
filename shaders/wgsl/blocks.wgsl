// A stencil, or a reduction over pairs, on a software adapter. An invocation computes a block of
// outputs with the given `sides`, and loads what they share once.
// `x_block(block indices..., n)` gives the block's terms at one index of the folded axis, after
// `x_start` has loaded what is the same all along it. `y_block` gives the outputs, from the totals.
// Those beyond an edge are arbitrary, and are not stored.
{% set axes = range(sides | length) %}
{% set block %}{% for a in axes %}block{{ a }}, {% endfor %}{% endset %}

{% for corner in corners if function %}
var<private> total{{ loop.index0 }}: {{ T }};
{% endfor %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    var rest = flat(group) * {{ threads }}u + local;
{% for a in axes | reverse %}
    let count{{ a }} = ({{ sizes[a + 1] }} + {{ sides[a] - 1 }}u) / {{ sides[a] }}u;
    let block{{ a }} = rest % count{{ a }};
    rest /= count{{ a }};
{% endfor %}
    if (rest > 0u) { return; }

{% if function %}
    x_start({{ block }}0u);
  {% for corner in corners %}
    total{{ loop.index0 }} = {{ function }}_identity_{{ T }}();
  {% endfor %}
    for (var n = 0u; n < {{ N }}; n++) {
        let terms = x_block({{ block }}n);
  {% for corner in corners %}
        total{{ loop.index0 }} = {{ function }}_{{ T }}(total{{ loop.index0 }}, terms[{{ loop.index0 }}]);
  {% endfor %}
    }
{% endif %}

    y_start({{ block }}0u);
    let outputs = y_block({{ block }}0u);
{% for corner in corners %}
    keep({% for a in axes %}block{{ a }} * {{ sides[a] }}u + {{ corner[a] }}u, {% endfor %}outputs[{{ loop.index0 }}]);
{% endfor %}
}

fn keep({% for a in axes %}i{{ a }}: u32, {% endfor %}result: {{ Output }}) {
    if ({% for a in axes %}(i{{ a }} < {{ sizes[a + 1] }}){{ "" if loop.last else " & " }}{% endfor %}) {
        store({% for a in axes %}i{{ a }}, {% endfor %}result);
    }
}
