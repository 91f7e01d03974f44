// One step of an RNN, GRU or LSTM for one hidden unit. The operands are the projected steps
// x [steps, batch, directions, gates, H], the weights r [directions, H / 4, gates, H, 4], and `own`
// [directions, n, H]: an LSTM's peepholes, or the bias of a GRU that resets after its product.
// The output [steps + 3, directions, batch, H] has each step's hidden state, then the hidden state
// and the cell state that one pass leaves for the next, and a spare row.

const H = {{ H }}u;
const PADDED = (H + 3u) / 4u * 4u;
const DIRECTIONS = {{ backwards | length }}u;

{% macro activation(name, alpha, beta) -%}
{% if name == "relu" %}max_f32(x, 0.0)
{%- elif name == "tanh" %}tanh_f32(x)
{%- elif name == "sigmoid" %}sigmoid_f32(x)
{%- elif name == "affine" %}{{ alpha }} * x + {{ beta }}
{%- elif name == "leakyrelu" %}select(x, {{ alpha }} * x, lt_f32(x, 0.0))
{%- elif name == "thresholdedrelu" %}select(0.0, x, lt_f32({{ alpha }}, x))
{%- elif name == "scaledtanh" %}{{ alpha }} * tanh_f32({{ beta }} * x)
{%- elif name == "hardsigmoid" %}min_f32(max_f32({{ alpha }} * x + {{ beta }}, 0.0), 1.0)
{%- elif name == "elu" %}select(x, {{ alpha }} * expm1_f32(x), lt_f32(x, 0.0))
{%- elif name == "softsign" %}x / (1.0 + abs(x))
{%- elif name == "softplus" %}max_f32(x, 0.0) + log1p_f32(exp_f32(-abs(x)))
{%- endif %}
{%- endmacro %}
{% for i in range(activations[0] | length) %}
fn activate{{ i }}(direction: u32, x: f32) -> f32 {
  {% if activations[-1][i] != activations[0][i] %}
    if (direction == 1u) { return {{ activation(*activations[1][i]) }}; }
  {% endif %}
    return {{ activation(*activations[0][i]) }};
}
{% endfor %}

fn clipped(x: f32) -> f32 { return {{ "min_f32(max_f32(x, -" ~ clip ~ "), " ~ clip ~ ")" if clip else "x" }}; }

// The time step that a direction processes in this iteration.
fn time_of(direction: u32, iteration: u32) -> u32 {
    let is_backwards = select({{ backwards[0] | lower }}, {{ backwards[-1] | lower }}, direction == 1u);
    return select(iteration, {{ steps }} - 1u - iteration, is_backwards);
}

// Where a sequence's units start in a row of the output.
fn start_of(row: u32, direction: u32, sequence: u32) -> u32 {
    return ((row * DIRECTIONS + direction) * {{ batch }} + sequence) * H;
}

struct Site { t: u32, direction: u32, sequence: u32, unit: u32 }

fn projected(at: Site, gate: u32) -> f32 {
    return x_one(x_at0(at.t) + x_at1(at.sequence) + x_at2(at.direction) + x_at3(gate), at.unit);
}

// A unit's weights in one gate, for the four hidden units from `k` on. They are zero beyond H.
fn weights(direction: u32, gate: u32, unit: u32, k: u32) -> vec4<f32> {
    return r_four(r_at0(direction) + r_at1(k / 4u) + r_at2(gate) + r_at3(unit), 0u);
}

fn own_term(at: Site, index: u32, factor: f32) -> f32 {
    return {{ "factor * own_one(own_at0(at.direction) + own_at1(index), at.unit)" if "own" in operands else "0.0" }};
}

fn gate(at: Site, index: u32, fed_back: f32) -> f32 {
    return activate0(at.direction, clipped(projected(at, index) + fed_back));
}

// `advance` takes a step. A state is the hidden value and the cell value, and each lane of `products`
// is one gate's weights times the hidden state.
{% if cell == "RNN" %}
fn advance(at: Site, state: vec2<f32>, products: vec4<f32>) -> vec2<f32> {
    return vec2(gate(at, 0u, products[0]), 0.0);
}
{% elif cell == "LSTM" %}
fn advance(at: Site, state: vec2<f32>, products: vec4<f32>) -> vec2<f32> {
    let admitted = gate(at, 0u, products[0] + own_term(at, 0u, state.y));
    let kept = {{ "1.0 - admitted" if input_forget else "gate(at, 2u, products[2] + own_term(at, 2u, state.y))" }};
    let cell = kept * state.y + admitted * activate1(at.direction, clipped(projected(at, 3u) + products[3]));
    return vec2(gate(at, 1u, products[1] + own_term(at, 1u, cell)) * activate2(at.direction, cell), cell);
}
{% else %}
  {% if resets_first %}
// This GRU takes two products in a step. After the first, `reset` returns what the second
// multiplies, and the update gate, which `advance` is given instead of the cell value.
fn reset(at: Site, hidden: f32, products: vec4<f32>) -> vec2<f32> {
    return vec2(gate(at, 1u, products[1]) * hidden, gate(at, 0u, products[0]));
}

  {% endif %}
fn advance(at: Site, state: vec2<f32>, products: vec4<f32>) -> vec2<f32> {
    let kept = {{ "state.y" if resets_first else "gate(at, 0u, products[0])" }};
    let fed_back = {{ "products[2]" if resets_first else "gate(at, 1u, products[1]) * (products[2] + own_term(at, 0u, 1.0))" }};
    let candidate = activate1(at.direction, clipped(projected(at, 2u) + fed_back));
    return vec2((1.0 - kept) * candidate + kept * state.x, 0.0);
}
{% endif %}
