// softmax(q kᵀ scale + bias) v for q [batches, heads, queries, D], k [.., keys, D], v [.., keys, E],
// with both products on matrix units. A workgroup takes 32 queries through the keys, 64 at a time.
// Each product passes through workgroup memory 64 columns at a time, and its sums come back there.
// A few invocations share a query, and keep its running maximum and weighted sum in float32.
// A tile of keys that the bias hides is skipped. In the rare tile of queries whose operands do not
// suit float16, the workgroup starts again without matrix units.
// Chosen where the keys and values already carry float16's rounding.
{% from "parts/attention.wgsl" import functions, skip_unless_needed, needed_keys, mean %}
{% from "parts/matrix_units.wgsl" import pool, sums, multiply, store_band %}
{% set lanes = threads // 32 %}
{% set own = range(16 // lanes) %}
{% set parts = range((E + 63) // 64) %}
{# The pool has 32 padded rows of queries or weights, and then 64 of keys or values, or 32 of sums. #}
{% set stride = 18 %}
{% set right = 32 * stride %}
{% set sum_stride = 34 %}

{{ pool(96 * stride) }}
var<workgroup> shares: array<f32, {{ threads }}>;
var<workgroup> largest_operand: atomic<u32>;
var<workgroup> largest_value: atomic<u32>;
var<workgroup> needs_float32: bool;
{{ needed_keys() }}
{{ functions() }}

fn within(x: vec4<f32>, column: u32, width: u32) -> vec4<f32> {
    return select(vec4<f32>(), x, vec4(column) + vec4(0u, 1u, 2u, 3u) < vec4(width));
}

{# Copies the first `used` of 64 columns of some rows to the pool. `read` may name `row` and `column`. #}
{% macro copy(rows, first, width, used, to, read, largest) %}
  {% set quads = [4, 8, 16] | select("ge", used // 4) | first %}
  {% for skip in range(0, rows, threads // quads) %}
        if (local / {{ quads }}u < {{ rows - skip }}u) {
            let row = local / {{ quads }}u + {{ skip }}u;
            let column = {{ first }}u + local % {{ quads }}u * 4u;
            let x = {{ read if first + quads * 4 <= width else "within(" ~ read ~ ", column, " ~ width ~ "u)" }};
            {{ largest }} = max({{ largest }}, largest_magnitude(x));
            put_halves({{ to }}u + row * {{ stride }}u + local % {{ quads }}u, x);
        }
  {% endfor %}
{% endmacro %}

{# Stores the teams' sums in workgroup memory, where `sums_of` reads them. #}
{% macro hand_over() %}
        workgroupBarrier();
        if (subgroup < 4u) {
{{ store_band(0, 32, right ~ "u + team.y * " ~ 16 * sum_stride ~ "u + team.x * 16u", sum_stride) }}
        }
        workgroupBarrier();
{% endmacro %}

fn sums_of(line: u32, quad: u32) -> vec4<f32> { return take_sums({{ right }}u + line * {{ sum_stride }}u + quad * 2u); }

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32, @builtin(subgroup_id) subgroup: u32) {
    let tile = flat(group);
    let head = tile / {{ tiles }} % {{ heads }};
    let batch = tile / {{ tiles }} / {{ heads }};
    if (batch >= {{ batches }}) { return; }
    let keys = k_at0(batch) + k_at1(head);
    let values = v_at0(batch) + v_at1(head);
    let team = vec2(subgroup % 2u, subgroup / 2u % 2u);
    let team_left = team.y * {{ 16 * stride }}u;
    let lane = local % {{ lanes }}u;
    let line = local / {{ lanes }}u;
    // Under a causal mask the last queries take longest, so they start first.
    let first_query = ({{ tiles }} - 1u - tile % {{ tiles }}) * 32u;
    let query = min(first_query + line, {{ queries }} - 1u);
    var top = lowest_f32();
    var total = 0.0;
    var mixed: array<vec4<f32>, {{ (E + 4 * lanes - 1) // (4 * lanes) }}>;  // this lane's quads of the weighted sum
    var operand_bound = 0.0;
    var value_bound = 0.0;

    for (var start = 0u; start < {{ keys }}; start += 64u) {
{% for i in own %}
        let key{{ i }} = start + (lane + {{ i * lanes }}u) * 4u;
        let bias{{ i }} = bias_quad(batch, head, query, key{{ i }});
{% endfor %}
{% if is_masked %}
        let is_needed = {% for i in own %}{{ " | " if i }}may_matter(bias{{ i }}, key{{ i }}, top){% endfor %};
{{ skip_unless_needed() }}
{% endif %}
        {
{{ sums(16, 32) }}
{% for first in range(0, D, 64) %}
  {% set used = [(D - first + 15) // 16 * 16, 64] | min %}
        workgroupBarrier();
{{ copy(32, first, D, used, 0, "q_quad(batch, head, min(first_query + row, " ~ queries ~ " - 1u), column) * " ~ scale, "operand_bound") }}
{{ copy(64, first, D, used, right, "k_four(keys + k_at2(min(start + row, " ~ keys ~ " - 1u)), column)", "operand_bound") }}
        workgroupBarrier();
{{ multiply(16, 32, used, "team_left", stride, right ~ "u + team.x * " ~ 32 * stride ~ "u", stride, true) }}
{% endfor %}
{{ hand_over() }}
        }

        var higher = top;
{% for i in own %}
        let seen{{ i }} = visible(bias{{ i }}, key{{ i }});
        let scores{{ i }} = scores_of(sums_of(line, lane + {{ i * lanes }}u), 1.0, bias{{ i }}, seen{{ i }});
        higher = max(higher, largest(scores{{ i }}));
{% endfor %}
        shares[local] = higher;
        workgroupBarrier();
{% for j in range(lanes) %}
        higher = max(higher, shares[line * {{ lanes }}u + {{ j }}u]);
{% endfor %}
        let fade = exp(top - higher);
        top = higher;
        total *= fade;
{% for i in own %}
        let weights{{ i }} = select(vec4<f32>(), exp_quad(scores{{ i }} - top), seen{{ i }});
        total += dot(weights{{ i }}, vec4(1.0));
        put_halves(line * {{ stride }}u + lane + {{ i * lanes }}u, weights{{ i }} * 0x1p14f);  // so small ones keep their digits
{% endfor %}

{% for part in parts %}
        {
  {% if part %}
        workgroupBarrier();
  {% endif %}
{{ copy(64, part * 64, E, [E - part * 64 + 3, 64] | min, right, "v_four(values + v_at2(min(start + row, " ~ keys ~ " - 1u)), column)", "value_bound") }}
        workgroupBarrier();
{{ sums(16, 32) }}
{{ multiply(16, 32, 64, "team_left", stride, right ~ "u + team.x * 8u", stride) }}
{{ hand_over() }}
  {% for i in own if part * 64 + i * lanes * 4 < E %}
        mixed[{{ part * 16 // lanes + i }}] = mixed[{{ part * 16 // lanes + i }}] * fade + sums_of(line, lane + {{ i * lanes }}u) * 0x1p-14f;
  {% endfor %}
        }
{% endfor %}
    }

    atomicMax(&largest_operand, bitcast<u32>(operand_bound));
    atomicMax(&largest_value, bitcast<u32>(value_bound));
    workgroupBarrier();
    shares[local] = total;
    if (local == 0u) {
        needs_float32 = atomicLoad(&largest_operand) >= bitcast<u32>(32768.0f) || !suits_float16(atomicLoad(&largest_value));
    }
    let starts_again = workgroupUniformLoad(&needs_float32);
    total = {% for j in range(lanes) %}{{ " + " if j }}shares[line * {{ lanes }}u + {{ j }}u]{% endfor %};
{% set quads = range((E + 4 * lanes - 1) // (4 * lanes)) %}
    if (starts_again) {
        top = lowest_f32();
        total = 0.0;
        mixed = array<vec4<f32>, {{ quads | length }}>();
        for (var key = 0u; key < {{ keys }}; key++) {
            var product = 0.0;
            for (var d = 0u; d < {{ D }}u; d += 4u) {
                product += dot(within(q_quad(batch, head, query, d), d, {{ D }}u), within(k_four(keys + k_at2(key), d), d, {{ D }}u));
            }
            let bias = vec4(bias_quad(batch, head, query, key & ~3u)[key & 3u]);
            let score = scores_of(vec4(product), {{ scale }}, bias, are_unmasked(bias)).x;
            let higher = max(top, score);
            let fade = exp(top - higher);
            let weight = select(0.0, exp_f32(score - higher), are_unmasked(bias).x);
            top = higher;
            total = total * fade + weight;
{% for i in quads %}
            mixed[{{ i }}] = mixed[{{ i }}] * fade + weight * v_four(values + v_at2(key), (lane + {{ i * lanes }}u) * 4u);
{% endfor %}
        }
    }

    if (first_query + line >= {{ queries }}) { return; }
{% for i in quads %}
    if ((lane + {{ i * lanes }}u) * 4u < {{ E }}u) {
        store(batch, head, query, (lane + {{ i * lanes }}u) * 4u, {{ mean("mixed[" ~ i ~ "]", "total") }});
    }
{% endfor %}
}
