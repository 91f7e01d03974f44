// a [M, K], as matmul/round.wgsl has left it, by quantized b [1, K, N], four products an instruction.
// A workgroup computes 16×32, 32×32 or 64×64 outputs, and an invocation four columns of 2 to 8 rows.
// For each block of 32 along K, the workgroup copies the codes of both factors to workgroup memory,
// those of b as int8 with their zero point taken off. Their products are exact, and are scaled once.
// Chosen on hardware for more than 4 rows, if the model permits it.
{% set own = range(rows_per_thread) %}
{% set height = 8 * rows_per_thread %}

var<workgroup> left: array<array<vec4<u32>, 3>, {{ height }}>;
var<workgroup> right: array<array<vec4<u32>, {{ lanes }}>, 8>;  // for each word along K, quads of columns

@compute @workgroup_size({{ 8 * lanes }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let x = local % {{ lanes }}u;
    let y = local / {{ lanes }}u;
    let top = flat(group) / {{ column_tiles }} * {{ height }}u;
    let column = (flat(group) % {{ column_tiles }} * {{ lanes }}u + x) * 4u;
    if (top >= {{ M }}) { return; }
    let line = local / 2u % {{ height }}u;
    let source = a_at0(min(top + line, {{ M }} - 1u));
{% for r in own %}
    var sum{{ r }} = vec4<f32>();
{% endfor %}

    for (var block = 0u; block < {{ blocks }}; block++) {
        if (local < {{ 2 * height }}u) {
            left[line][local % 2u] = a_four(source, block * 12u + local % 2u * 4u);
            if (local % 2u == 0u) { left[line][2].x = a_one(source, block * 12u + 8u); }
        }
        let scale = scales_four(scales_at1(block / {{ blocks_a_scale }}u), column);
{% if bits == 4 %}
        let zero = {% if "zeros" in operands %}zeros_four(zeros_at1(block / {{ blocks_a_scale }}u), column){% else %}vec4(8u){% endif %};
        let codes = (b_four(b_at0(0u) + b_at1(block * 4u + y / 2u), column) >> vec4(y % 2u * 4u)) & vec4(0x0f0f0f0fu);
        // With 128 added, no byte borrows from its neighbour.
        right[y][x] = (codes + (128u - zero) * 0x01010101u) ^ vec4(0x80808080u);
{% else %}
        right[y][x] = b_four(b_at0(0u) + b_at1(block * 8u + y), column) ^ vec4(0x80808080u);
{% endif %}
        workgroupBarrier();
{% for w in range(8) %}
        let b{{ w }} = right[{{ w }}][x];
{% endfor %}
{% for r in own %}
        {
            let a = left[y + {{ r * 8 }}u];
            let products = vec4(
  {% for j in range(4) %}
                {% for w in range(8) %}{{ " + " if w }}dot4I8Packed(a[{{ w // 4 }}][{{ w % 4 }}], b{{ w }}[{{ j }}]){% endfor %},
  {% endfor %}
            );
            sum{{ r }} = fma(vec4<f32>(products), scale * bitcast<f32>(a[2].x), sum{{ r }});
        }
{% endfor %}
        workgroupBarrier();
    }

    if (column >= {{ N }}) { return; }
{% for r in own %}
    if (top + y + {{ r * 8 }}u < {{ M }}) { store(0u, top + y + {{ r * 8 }}u, column, sum{{ r }}); }
{% endfor %}
}
