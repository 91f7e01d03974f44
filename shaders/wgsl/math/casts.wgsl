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

fn as_int8(x: i32) -> i32 { return (x << 24u) >> 24u; }
fn as_int16(x: i32) -> i32 { return (x << 16u) >> 16u; }
fn as_uint8(x: u32) -> u32 { return x & 0xffu; }
fn as_uint16(x: u32) -> u32 { return x & 0xffffu; }
fn as_bool(x: u32) -> bool { return as_uint8(x) != 0u; }
fn as_float16(x: f32) -> f32 { return unpack2x16float(half_bits(x)).x; }

// To the nearest float16, ties to even. pack2x16float leaves rounding and overflow to the driver.
fn half_bits(x: f32) -> u32 {
    let size = magnitude(x);
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(abs(x) * 0x1p24f));
    let bits = select(select(normal, subnormal, size < 0x38800000u), 0x7e00u, isnan_f32(x));
    return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
