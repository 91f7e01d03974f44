{# What the kernels for matrix units share. Four subgroups, the teams, multiply float16 tiles that
   lie in one pool of workgroup memory, and store float32 sums there. A unit takes [m, k] by [k, n].
   Where subgroups are small, a workgroup has more than four. The others repeat a team's products,
   which keeps every product out of a branch, and store nothing.
   Offsets and strides count the pool's elements: four float16, or two float32. #}

{% macro pool(size) %}
var<workgroup> pool: array<vec2<u32>, {{ size }}>;

fn put_halves(at: u32, x: vec4<f32>) { pool[at] = bitcast<vec2<u32>>(vec4<f16>(x)); }
fn take_sums(at: u32) -> vec4<f32> { return bitcast<vec4<f32>>(vec4(pool[at], pool[at + 1u])); }
fn largest_magnitude(x: vec4<f32>) -> f32 { return max(max(abs(x.x), abs(x.y)), max(abs(x.z), abs(x.w))); }

// Whether float16 is precise for numbers whose largest magnitude has these bits: that is zero, or
// lies from 2^-10 to below 2^15.
fn suits_float16(bits: u32) -> bool { return (bits >> 23u) == 0u || (bits >> 23u) - 117u < 25u; }
{% endmacro %}

{# Declares a team's sums, of `rows` by `columns`. #}
{% macro sums(rows, columns) %}
  {% for i in range(rows // m) %}{% for j in range(columns // n) %}
        var sum{{ i }}_{{ j }} = subgroup_matrix_result<f32, {{ n }}, {{ m }}>();
  {% endfor %}{% endfor %}
{% endmacro %}

{# Adds the product of [rows, depth] at `left` and [depth, columns] at `right`. With `transposed`,
   the latter lies in the pool as [columns, depth]. #}
{% macro multiply(rows, columns, depth, left, left_stride, right, right_stride, transposed=false) %}
        for (var d = 0u; d < {{ depth // 4 }}u; d += {{ k // 4 }}u) {
  {% for j in range(columns // n) %}
    {% set offset = "d + " ~ (j * n * right_stride) if transposed else "d * " ~ (4 * right_stride) ~ "u + " ~ (j * n // 4) %}
            let right{{ j }} = subgroupMatrixLoad<subgroup_matrix_right<f16, {{ n }}, {{ k }}>, {{ "col" if transposed else "row" }}_major>(&pool, {{ right }} + {{ offset }}u, {{ right_stride }}u);
  {% endfor %}
  {% for i in range(rows // m) %}
            let left{{ i }} = subgroupMatrixLoad<subgroup_matrix_left<f16, {{ k }}, {{ m }}>, row_major>(&pool, {{ left }} + d + {{ i * m * left_stride }}u, {{ left_stride }}u);
    {% for j in range(columns // n) %}
            sum{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(left{{ i }}, right{{ j }}, sum{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
        }
{% endmacro %}

{# Stores the 16 rows of a team's sums that make up one band. #}
{% macro store_band(band, columns, at, stride) %}
  {% for i in range(16 // m) %}{% for j in range(columns // n) %}
            subgroupMatrixStore<row_major>(&pool, {{ at }} + {{ i * m * stride + j * n // 2 }}u, sum{{ band * 16 // m + i }}_{{ j }}, {{ stride }}u);
  {% endfor %}{% endfor %}
{% endmacro %}
