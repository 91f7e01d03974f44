// What MatMul and Conv share on matrix units. A workgroup computes a tile of the product. It rounds a
// chunk of K of both factors to float16 in workgroup memory, and loads the next one while its teams
// multiply. The sums come back through the same memory, 16 rows a team at a time, for the epilogue.
// It also notes the largest magnitude of each row of a, and of each column of a quantized b. In the
// rare tile where one does not suit float16, it starts again with that row scaled by a power of two.
{% from "parts/weights.wgsl" import rows_at %}
{% from "parts/matrix_units.wgsl" import pool, sums, multiply, store_band %}
{% set teams_wide = [width // 16, 2] | min %}
{% set teams_high = 4 // slices // teams_wide %}
{% set team_width = width // teams_wide %}
{% set team_height = height // teams_high %}
{# Rows are padded, so that they start on different banks. #}
{% set left_stride = chunk // 4 + 2 %}
{% set right_stride = width // 4 + 2 %}
{% set sum_stride = team_width // 2 + 2 %}
{% set right = height * left_stride %}
{% set lines = range(height * chunk // 4 // threads) %}
{% set share = chunk * width // 4 // threads %}
{% set scales = scales_a or scales_b %}

{{ pool([right + chunk * right_stride, 64 * sum_stride] | max) }}
{% if scales %}
var<workgroup> magnitudes: array<atomic<u32>, {{ height + width }}>;  // of the rows, then of the columns
var<workgroup> misfits: atomic<u32>;
var<workgroup> uniform_misfits: u32;

// The power of two that brings a row or a column just below 2^15, or else 1.
fn factor_of(index: u32) -> f32 {
    let bits = atomicLoad(&magnitudes[index]);
    return select(from_bits(min(268u - (bits >> 23u), 253u) << 23u), 1.0, suits_float16(bits));
}

fn column_factors(first: u32) -> vec4<f32> {
    return vec4({% for j in range(4) %}factor_of(first + {{ height + j }}u), {% endfor %});
}
{% endif %}

{% macro within(text, k) -%}
{% if has_whole_chunks %}{{ text }}{% else %}select(vec4<f32>(), {{ text }}, {{ k }} < vec4({{ K }})){% endif %}
{%- endmacro %}

{% macro load(start) %}
            let k = {{ start }} + quad * 4u;
            let first = {{ start }} + y * {{ share }}u;
  {% for i in lines %}
            let a{{ i }} = {{ within("elements_of(source" ~ i ~ ", batch, k)", "vec4(k) + vec4(0u, 1u, 2u, 3u)") }};
  {% endfor %}
            var b: array<vec4<f32>, {{ share }}>;
  {% for skip in range(0, share, 4) %}
            {
{{ rows_at("first + " ~ skip ~ "u", [share, 4] | min) }}
    {% for j in range([share, 4] | min) %}
                b[{{ skip + j }}] = {{ within("b" ~ j, "vec4(first + " ~ (skip + j) ~ "u)") }};
    {% endfor %}
            }
  {% endfor %}
{% endmacro %}

{% macro put() %}
  {% for i in lines %}
    {% if scales_a %}
            largest{{ i }} = max(largest{{ i }}, largest_magnitude(a{{ i }}));
    {% endif %}
            put_halves(line{{ i }} * {{ left_stride }}u + quad, a{{ i }}{{ " * factor" ~ i if scales_a }});
  {% endfor %}
  {% for j in range(share) %}
    {% if scales_b %}
            largest_b = max(largest_b, abs(b[{{ j }}]));
    {% endif %}
            put_halves({{ right + j * right_stride }}u + y * {{ share * right_stride }}u + x, b[{{ j }}]{{ " * factor_b" if scales_b }});
  {% endfor %}
{% endmacro %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32, @builtin(subgroup_id) subgroup: u32) {
    let tile = flat(group);
    let batch = tile / {{ column_tiles }} / {{ row_tiles }};
    let top = tile / {{ column_tiles }} % {{ row_tiles }} * {{ height }}u;
    let left = tile % {{ column_tiles }} * {{ width }}u;
    if (batch >= {{ batches }}) { return; }
    // What this invocation loads: a quad of some lines of a, and a few rows of a quad of b's columns.
    let quad = index % {{ chunk // 4 }}u;
{% for i in lines %}
    let line{{ i }} = index / {{ chunk // 4 }}u + {{ i * threads * 4 // chunk }}u;
    let source{{ i }} = row_of(batch, min(top + line{{ i }}, {{ M }} - 1u));
{% endfor %}
    let x = index % {{ width // 4 }}u;
    let y = index / {{ width // 4 }}u;
    let column = left + x * 4u;
    let matrix = b_at0(batch);
    let last = opaque_u32(({{ K }} - 1u) / {{ chunk }}u * {{ chunk }}u);  // so that the loop is not unrolled
    // What its team multiplies.
    let slice = subgroup % 4u / {{ 4 // slices }}u * {{ chunk // slices }}u;
    let team_left = subgroup / {{ teams_wide }}u % {{ teams_high }}u * {{ team_height * left_stride }}u + slice / 4u;
    let team_right = {{ right }}u + slice * {{ right_stride }}u + subgroup % {{ teams_wide }}u * {{ team_width // 4 }}u;

    for (var is_scaled = false; ; is_scaled = true) {
{% for i in lines if scales_a %}
        let factor{{ i }} = factor_of(line{{ i }});
        var largest{{ i }} = 0.0;
{% endfor %}
{% if scales_b %}
        let factor_b = column_factors(x * 4u);
        var largest_b = vec4<f32>();
{% endif %}
{{ sums(team_height, team_width) }}
        {
{{ load("0u") }}
{{ put() }}
        }
        workgroupBarrier();
        for (var start = 0u; start <= last; start += {{ chunk }}u) {
            let next = min(start + {{ chunk }}u, last);
{{ load("next") }}
{{ multiply(team_height, team_width, chunk // slices, "team_left", left_stride, "team_right", right_stride) }}
            workgroupBarrier();
{{ put() }}
            workgroupBarrier();
        }

{% if scales %}
        if (!is_scaled) {
  {% for i in lines if scales_a %}
            atomicMax(&magnitudes[line{{ i }}], bitcast<u32>(largest{{ i }}));
  {% endfor %}
  {% for j in range(4) if scales_b %}
            atomicMax(&magnitudes[x * 4u + {{ height + j }}u], bitcast<u32>(largest_b[{{ j }}]));
  {% endfor %}
            workgroupBarrier();
            for (var i = index; i < {{ height + width }}u; i += {{ threads }}u) {
                if (!suits_float16(atomicLoad(&magnitudes[i]))) { atomicAdd(&misfits, 1u); }
            }
            workgroupBarrier();
            if (index == 0u) { uniform_misfits = atomicLoad(&misfits); }
            if (workgroupUniformLoad(&uniform_misfits) > 0u) { continue; }
        }
{% endif %}

        for (var band = 0u; band < {{ team_height // 16 }}u; band++) {
{% for band in range(team_height // 16) %}
            if (band == {{ band }}u && subgroup < 4u) {
{{ store_band(band, team_width, "subgroup * " ~ 16 * sum_stride ~ "u", sum_stride) }}
            }
{% endfor %}
            workgroupBarrier();
            for (var line = y; line < {{ 16 * teams_high }}u; line += {{ threads * 4 // width }}u) {
                let team = line / 16u * {{ teams_wide }}u + x / {{ team_width // 4 }}u;
                let at = (team * 16u + line % 16u) * {{ sum_stride }}u + x % {{ team_width // 4 }}u * 2u;
                let row = line / 16u * {{ team_height }}u + band * 16u + line % 16u;
                var sum = {% for s in range(slices) %}{{ " + " if s }}take_sums(at + {{ s * 64 // slices * sum_stride }}u){% endfor %};
{% if scales %}
                if (is_scaled) { sum = opaque_quad(sum / factor_of(row)) / column_factors(x * 4u); }
{% endif %}
                if (top + row < {{ M }} && column < {{ N }}) { finish(batch, top + row, column, sum); }
            }
            workgroupBarrier();
        }
        return;
    }
}
