// Takes one product of a recurrent layer in each pass, with the hidden units split over workgroups.
// Chosen for wide layers, whose weights one workgroup would be slow to read.
// An invocation multiplies one slice of a unit's weights by the hidden states of `rows` sequences, and
// neighbouring invocations have neighbouring units. The first pass only stores the initial state.
// The hidden state alternates between its own row of the output and the spare one, and ends in its own.
// Between its two passes, a GRU that resets first keeps the reset state in the cell state's row, and
// the update gate in the step's.
{% include "parts/recurrence.wgsl" %}
{% set space = "workgroup" if slices > 1 else "private" %}

const UNITS = {{ units }}u;  // of a workgroup
const SLICES = {{ slices }}u;
const ROWS = {{ rows }}u;

var<{{ space }}> partial: array<vec4<f32>, {{ rows * slices * units if slices > 1 else rows }}>;

fn partial_at(row: u32, slice: u32, local: u32) -> u32 {
    return {{ "(row * SLICES + slice) * UNITS + local % UNITS" if slices > 1 else "row" }};
}

// The row of the output that has the hidden state after this many iterations.
fn hidden_row(iterations: u32) -> u32 { return {{ steps }} + ({{ steps }} - iterations) % 2u * 2u; }

fn hidden_quad(start: u32, k: u32) -> vec4<f32> {
    let h = vec4({% for j in range(4) %}output[start + k + {{ j }}u], {% endfor %});
    return {{ "select(vec4<f32>(), h, vec4(k) + vec4(0u, 1u, 2u, 3u) < vec4(H))" if H % 4 else "h" }};
}

{% for gates in sweeps %}
// Leaves this invocation's share of the products with a row of the output in `partial`.
fn multiply{{ loop.index0 }}(first: Site, row: u32, local: u32) {
  {% for i in range(rows) %}
    let start{{ i }} = start_of(row, first.direction, min(first.sequence + {{ i }}u, {{ batch }} - 1u));
    var sums{{ i }} = vec4<f32>();
  {% endfor %}
    for (var k = {{ "local / UNITS * 4u" if slices > 1 else "0u" }}; k < PADDED; k += 4u * SLICES) {
  {% for g in gates %}
        let w{{ g }} = weights(first.direction, {{ g }}u, min(first.unit, H - 1u), k);
  {% endfor %}
  {% for i in range(rows) %}
        let h{{ i }} = hidden_quad(start{{ i }}, k);
        sums{{ i }} += vec4({% for g in range(4) %}{{ "dot(w" ~ g ~ ", h" ~ i ~ ")" if g in gates else "0.0" }}, {% endfor %});
  {% endfor %}
    }
  {% for i in range(rows) %}
    partial[partial_at({{ i }}u, local / UNITS, local)] = sums{{ i }};
  {% endfor %}
}

{% endfor %}
fn begin(at: Site) {
    store(hidden_row(0u), at.direction, at.sequence, at.unit, initial_quad(0u, at.direction, at.sequence, at.unit, 0u).x);
{% if cell == "LSTM" %}
    store({{ steps }} + 1u, at.direction, at.sequence, at.unit, initial_quad(1u, at.direction, at.sequence, at.unit, 0u).x);
{% endif %}
}

fn finish(at: Site, iteration: u32, sweep: u32, products: vec4<f32>) {
    let hidden = start_of(hidden_row(iteration), at.direction, at.sequence) + at.unit;
    let next = start_of(hidden_row(iteration + 1u), at.direction, at.sequence) + at.unit;
    let cell = start_of({{ steps }} + 1u, at.direction, at.sequence) + at.unit;
    let result = start_of(at.t, at.direction, at.sequence) + at.unit;
{% if resets_first %}
    if (sweep == 0u) {
        let gated = reset(at, output[hidden], products);
        output[cell] = gated.x;
        output[result] = gated.y;
        return;
    }
{% endif %}
    let before = vec2(output[hidden], output[{{ "result" if resets_first else "cell" }}]);
    let after = advance(at, before, products);
    let is_active = i32(at.t) < lengths_quad(at.sequence, 0u).x;
    output[next] = select(before.x, after.x, is_active);
{% if cell == "LSTM" %}
    output[cell] = select(before.y, after.y, is_active);
{% endif %}
    output[result] = select(0.0, after.x, is_active);
}

@compute @workgroup_size(UNITS * SLICES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    const TILES = (H + UNITS - 1u) / UNITS;
    let unit = flat(group) % TILES * UNITS + local % UNITS;
    let direction = flat(group) / TILES % DIRECTIONS;
    let sequence = flat(group) / TILES / DIRECTIONS * ROWS;
    if (sequence >= {{ batch }}) { return; }
    let is_first_pass = u.pass_index == 0u;
    let iteration = (u.pass_index - 1u) / {{ sweeps | length }}u;
    let sweep = (u.pass_index - 1u) % {{ sweeps | length }}u;
    var at = Site(time_of(direction, iteration), direction, sequence, unit);
    if (!is_first_pass) {
{% if resets_first %}
        if (sweep == 0u) { multiply0(at, hidden_row(iteration), local); } else { multiply1(at, {{ steps }} + 1u, local); }
{% else %}
        multiply0(at, hidden_row(iteration), local);
{% endif %}
    }
{% if slices > 1 %}
    workgroupBarrier();
{% endif %}

    for (var row = local / UNITS; row < ROWS; row += SLICES) {
        at.sequence = sequence + row;
        if (unit >= H || at.sequence >= {{ batch }}) { return; }
        var products = vec4<f32>();
        for (var slice = 0u; slice < SLICES; slice++) { products += partial[partial_at(row, slice, local)]; }
        if (is_first_pass) { begin(at); } else { finish(at, iteration, sweep, products); }
    }
}
