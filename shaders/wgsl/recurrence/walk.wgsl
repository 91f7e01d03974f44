// Takes many steps of a recurrent layer in one pass, with the state in fast memory.
// "workgroup": a workgroup has one sequence in one direction, and an invocation computes all gates of
// some hidden units. Each product takes one barrier. Chosen unless the layer is wide.
// "serial": an invocation has a whole sequence, with no barrier, and a workgroup shares each load of
// the weights. Chosen on software adapters for a batch.
// Steps beyond a sequence's length are masked, not skipped: no barrier may depend on storage.
{% include "parts/recurrence.wgsl" %}
{% set space = "workgroup" if threads > 1 else "private" %}
{% set barrier = "workgroupBarrier();" if threads > 1 else "" %}
{% set each_unit = "for (var unit = first_unit; unit < H; unit += " ~ threads ~ "u)" %}

// A step reads one half, and writes the other. The padding stays zero.
var<{{ space }}> hidden: array<f32, 2u * PADDED>;
var<{{ space }}> cells: array<f32, H>;

{% for gates in sweeps %}
fn multiply{{ loop.index0 }}(at: Site, half: u32) -> vec4<f32> {
  {% for g in gates %}
    var sum{{ g }} = vec4<f32>();
  {% endfor %}
    for (var k = 0u; k < PADDED; k += 4u) {
        let h = vec4({% for j in range(4) %}hidden[half + k + {{ j }}u], {% endfor %});
  {% for g in gates %}
        sum{{ g }} = fma(weights(at.direction, {{ g }}u, at.unit, k), h, sum{{ g }});
  {% endfor %}
    }
    return vec4({% for g in range(4) %}{{ "dot(sum" ~ g ~ ", vec4(1.0))" if g in gates else "0.0" }}, {% endfor %});
}

{% endfor %}
// A part of the state that this pass starts from.
fn resumed(part: u32, direction: u32, sequence: u32, unit: u32) -> f32 {
    if (u.pass_index == 0u) { return initial_quad(part, direction, sequence, unit, 0u).x; }
    return output[start_of({{ steps }} + part, direction, sequence) + unit];
}

@compute @workgroup_size({{ workgroup_size }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let direction = flat(group) % DIRECTIONS;
{% if threads > 1 %}
    let sequence = flat(group) / DIRECTIONS;
    let first_unit = local;
{% else %}
    let sequence = flat(group) / DIRECTIONS * {{ workgroup_size }}u + local;
    let first_unit = 0u;
{% endif %}
    if (sequence >= {{ batch }}) { return; }
    let length = lengths_quad(sequence, 0u).x;
    if (first_unit == 0u) {  // Mesa 22 does not clear workgroup memory
{% for k in range(H, (H + 3) // 4 * 4) %}
        hidden[{{ k }}] = 0.0;
        hidden[PADDED + {{ k }}] = 0.0;
{% endfor %}
    }
    {{ each_unit }} {
        hidden[unit] = resumed(0u, direction, sequence, unit);
{% if cell == "LSTM" %}
        cells[unit] = resumed(1u, direction, sequence, unit);
{% endif %}
    }

    var old = 0u;
    let start = u.pass_index * {{ steps_a_pass }}u;
    let end = min(start + {{ steps_a_pass }}u, {{ steps }});
    for (var iteration = start; iteration < end; iteration++) {
        let t = time_of(direction, iteration);
        let is_active = i32(t) < length;
        let other = PADDED - old;
        {{ barrier }}
{% if resets_first %}
        {{ each_unit }} {
            let at = Site(t, direction, sequence, unit);
            let gated = reset(at, hidden[old + unit], multiply0(at, old));
            hidden[other + unit] = gated.x;
            cells[unit] = gated.y;
        }
        {{ barrier }}
{% endif %}
        {{ each_unit }} {
            let at = Site(t, direction, sequence, unit);
            let before = vec2(hidden[old + unit], cells[unit]);
            let after = advance(at, before, {{ "multiply1(at, other)" if resets_first else "multiply0(at, old)" }});
            hidden[{{ "old" if resets_first else "other" }} + unit] = select(before.x, after.x, is_active);
{% if cell == "LSTM" %}
            cells[unit] = select(before.y, after.y, is_active);
{% endif %}
            store(t, direction, sequence, unit, select(0.0, after.x, is_active));
        }
{% if not resets_first %}
        old = other;
{% endif %}
    }

    {{ each_unit }} {
        store({{ steps }}, direction, sequence, unit, hidden[old + unit]);
{% if cell == "LSTM" %}
        store({{ steps }} + 1u, direction, sequence, unit, cells[unit]);
{% endif %}
    }
}
