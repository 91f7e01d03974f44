// Exponentials, logarithms and the functions built on them. WGSL bounds the error of its own log
// and tanh only absolutely, and leaves pow undefined for a negative base.

fn exp_f32(x: f32) -> f32 { return select(exp(x), x, isnan_f32(x)); }
fn exp_quad(x: vec4<f32>) -> vec4<f32> { return vec4(exp_f32(x.x), exp_f32(x.y), exp_f32(x.z), exp_f32(x.w)); }

fn expm1_f32(x: f32) -> f32 {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x / 5040.0));
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail)));
    return select(exp_f32(x) - 1.0, series, abs(x) < 0.35);
}

// log(1 + x) = 2 atanh(x / (2 + x)), for 1 + x within a factor of √2 of 1.
fn log_near_one(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let z = s * s;
    return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z / 9.0))));
}

fn log_f32(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    let subnormal = bits < 0x800000u;
    let shifted = select(bits, bitcast<u32>(f32(bits)), subnormal) - 0x3f3504f3u;
    let exponent = (i32(shifted) >> 23u) - select(0, 149, subnormal);
    let fraction = from_bits((shifted & 0x7fffffu) + 0x3f3504f3u) - 1.0;
    let ordinary = f32(exponent) * 0.6931471805599453 + log_near_one(fraction);
    let special = select(select(nan(), x, bits == 0x7f800000u), minus_infinity(), magnitude(x) == 0u);
    return select(special, ordinary, bits - 1u < 0x7f7fffffu);
}

fn log1p_f32(x: f32) -> f32 { return select(log_f32(1.0 + x), log_near_one(x), abs(x) < 0.29); }

fn pow_f32(a: f32, b: f32) -> f32 {
    let whole = floor(b) == b;
    // By squaring, which is exact wherever the result can be.
    let n = u32(min(abs(b), 64.0));
    var power = abs_f32(a);
    var product = 1.0;
{% for bit in range(6) %}
    product = select(product, product * power, (n & {{ 2 ** bit }}u) != 0u);
    power *= power;
{% endfor %}
    product = select(product, 1.0 / product, b < 0.0);
    var result = select(exp_f32(b * log_f32(abs_f32(a))), product, whole & (abs(b) < 64.0));
    result = select(result, 1.0, (magnitude(a) == 0x3f800000u) & !isnan_f32(b));
    result = select(result, with_sign_of(result, a), whole & (floor(b * 0.5) != b * 0.5));
    result = select(result, nan(), ((a < 0.0) & is_finite(a) & !whole) | unordered(a, b));
    return select(result, 1.0, (magnitude(b) == 0u) | (bitcast<u32>(a) == 0x3f800000u));
}

fn sigmoid_f32(x: f32) -> f32 {
    let small = exp_f32(-abs(x));
    return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

{# Horner's rule, highest power first. The coefficients are least-squares fits. #}
{% macro polynomial(x, coefficients) -%}
{% for c in coefficients[1:] %}fma({% endfor %}{{ coefficients[0] }}{% for c in coefficients[1:] %}, {{ x }}, {{ c }}){% endfor %}
{%- endmacro %}

fn tanh_f32(x: f32) -> f32 {
    let z = x * x;
    let near = x * {{ polynomial("z", [-5.849643913e-03, 2.075134911e-02, -5.376798351e-02, 1.333167963e-01, -3.333328283e-01, 1.0]) }};
    let small = exp_f32(-2.0 * abs(x));
    return select(with_sign_of((1.0 - small) / (1.0 + small), x), near, abs(x) <= 0.6);
}

// For a ≥ 0, with a small relative error however far out.
fn erfc_positive(a: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.4 * a);
    return t * exp(-a * a) * {{ polynomial("t", [3.850850892e-02, -1.274464345e-01, 5.845088718e-02, 1.158586143e-01, 6.146568627e-02, 2.007425486e-01, 2.001252549e-01, 2.266732652e-01, 2.256217069e-01]) }};
}

fn erf_f32(x: f32) -> f32 {
    let z = x * x;
    let near = x * {{ polynomial("z", [7.875875079e-05, -8.016864292e-04, 5.189087424e-03, -2.685421201e-02, 1.128359472e-01, -3.761262667e-01, 1.128379166]) }};
    return select(with_sign_of(1.0 - erfc_positive(abs(x)), x), near, abs(x) <= 1.0);
}

fn gelu_f32(x: f32) -> f32 {
    let tail = 0.5 * erfc_positive(abs(x) * 0.7071067811865476);
    return x * select(1.0 - tail, tail, x < 0.0);
}
