// Conversions between the types that values are computed in, and to those they are stored in.

{% for to in ["f32", "i32", "u32"] %}
  {% for from_ in ["f32", "i32", "u32", "bool"] if from_ != to %}
fn {{ to }}_from_{{ from_ }}(x: {{ from_ }}) -> {{ to }} { return {{ to }}(x); }
  {% endfor %}
{% endfor %}
fn bool_from_f32(x: f32) -> bool { return magnitude(x) != 0u; }
{% for T in ["i32", "u32", "int64", "uint64"] %}
fn bool_from_{{ T }}(x: {{ T }}) -> bool { return !is_zero_{{ T }}(x); }
{% endfor %}

{% for T, other in [("int64", "uint64"), ("uint64", "int64")] %}
fn {{ T }}_from_{{ other }}(x: {{ other }}) -> {{ T }} { return x; }
fn {{ T }}_from_i32(x: i32) -> {{ T }} { return vec2(u32(x), u32(x >> 31u)); }
fn {{ T }}_from_u32(x: u32) -> {{ T }} { return vec2(x, 0u); }
fn {{ T }}_from_bool(x: bool) -> {{ T }} { return vec2(u32(x), 0u); }
fn i32_from_{{ T }}(x: {{ T }}) -> i32 { return i32(x.x); }
fn u32_from_{{ T }}(x: {{ T }}) -> u32 { return x.x; }
fn {{ T }}_from_f32(x: f32) -> {{ T }} {
    let high = floor(abs(x) * 0x1p-32f);
    let whole = vec2(u32(abs(x) - high * 0x1p32f), u32(high));
    return select(whole, neg_int64(whole), x < 0.0);
}
{% endfor %}

// Rounded once: the leading 32 bits, with the lowest set if any below them is.
fn f32_from_uint64(x: uint64) -> f32 {
    if (x.y == 0u) { return f32(x.x); }
    let zeros = countLeadingZeros(x.y);
    let leading = (x.y << zeros) | ((x.x >> 1u) >> (31u - zeros)) | u32((x.x << zeros) != 0u);
    return f32(leading) * from_bits((159u - zeros) << 23u);
}

fn f32_from_int64(x: int64) -> f32 {
    let size = f32_from_uint64(abs_int64(x));
    return select(size, -size, is_negative_int64(x));
}

// `as_T` rounds or wraps to a narrow type. `bits_of_T` and `T_of_bits` are how it is stored.
{% for bits in [2, 4, 8, 16, 32] %}
fn as_int{{ bits }}(x: i32) -> i32 { return (x << {{ 32 - bits }}u) >> {{ 32 - bits }}u; }
fn as_uint{{ bits }}(x: u32) -> u32 { return x & {{ 2 ** bits - 1 }}u; }
  {% for name, T in [("int" ~ bits, "i32"), ("uint" ~ bits, "u32")] %}
fn bits_of_{{ name }}(x: {{ T }}) -> u32 { return as_uint{{ bits }}(u32(x)); }
fn {{ name }}_of_bits(bits: u32) -> {{ T }} { return as_{{ name }}({{ T }}(bits)); }
  {% endfor %}
{% endfor %}
fn bits_of_bool(x: bool) -> u32 { return u32(x); }
fn bool_of_bits(bits: u32) -> bool { return bits != 0u; }
fn bits_of_float32(x: f32) -> u32 { return bitcast<u32>(x); }
fn float32_of_bits(bits: u32) -> f32 { return from_bits(bits); }
