// Floats narrower than 32 bits. They round to the nearest, ties to even; pack2x16float would leave
// both rounding and overflow to the driver.

// The rounded code of a magnitude, as if the format's exponent had no upper bound.
fn rounded_code(x: f32, mantissa: u32, bias: u32) -> u32 {
    let dropped = 23u - mantissa;
    let rebased = magnitude(x) - ((127u - bias) << 23u);
    let normal = (rebased + (1u << (dropped - 1u)) - 1u + ((rebased >> dropped) & 1u)) >> dropped;
    let subnormal = u32(round(abs(x) * from_bits((126u + bias + mantissa) << 23u)));
    return select(subnormal, normal, (bias == 127u) | (magnitude(x) >= ((128u - bias) << 23u)));
}

fn magnitude_of_code(code: u32, mantissa: u32, bias: u32) -> f32 {
    if (bias == 127u || (code >> mantissa) != 0u) {
        return from_bits((code << (23u - mantissa)) + ((127u - bias) << 23u));
    }
    return f32(code) * from_bits((128u - bias - mantissa) << 23u);
}

fn as_float16(x: f32) -> f32 { return float16_of_bits(bits_of_float16(x)); }
fn float16_of_bits(bits: u32) -> f32 { return unpack2x16float(bits).x; }
fn bits_of_float16(x: f32) -> u32 {
    let code = select(min(rounded_code(x, 10u, 15u), 0x7c00u), 0x7e00u, isnan_f32(x));
    return code | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

{% for name, f in formats | items %}
fn as_{{ name }}(x: f32) -> f32 { return {{ name }}_of_bits(bits_of_{{ name }}(x)); }
  {% if f.specials == "scale" %}
// Only powers of two arrive here: the Cast operator has rounded them.
fn bits_of_{{ name }}(x: f32) -> u32 { return magnitude(x) >> 23u; }
fn {{ name }}_of_bits(bits: u32) -> f32 { return from_bits((bits << 23u) | select(0u, 0x400000u, bits % 255u == 0u)); }
  {% else %}
fn bits_of_{{ name }}(x: f32) -> u32 {
    let code = min(rounded_code(x, {{ f.mantissa }}u, {{ f.bias }}u), {{ f.overflow_code }}u);
    let negative = bitcast<i32>(x) < 0{{ " && code != 0u" if f.specials == "fnuz" }};
    return select(code | select(0u, {{ f.sign }}u, negative), {{ f.nan_code }}u, isnan_f32(x));
}
fn {{ name }}_of_bits(bits: u32) -> f32 {
    let code = bits % {{ f.sign }}u;
    var size = select(magnitude_of_code(code, {{ f.mantissa }}u, {{ f.bias }}u), nan(), code > {{ f.largest_code }}u);
    {% if f.specials == "ieee" %}
    size = select(size, infinity(), code == {{ f.overflow_code }}u);
    {% elif f.specials == "fnuz" %}
    size = select(size, nan(), bits == {{ f.sign }}u);
    {% endif %}
    return select(size, neg_f32(size), (bits & {{ f.sign }}u) != 0u);
}
  {% endif %}
{% endfor %}
