// Integers and booleans. 64-bit integers are two words, low first, and exact.
// A division by zero gives zero, as in NumPy.

{% for T in ["i32", "u32"] %}
fn add_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a + b; }
fn mul_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a * b; }
fn neg_{{ T }}(x: {{ T }}) -> {{ T }} { return 0 - x; }
fn div_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return select(a / select(b, 1, b == 0), 0, b == 0); }
fn lt_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return a < b; }
fn eq_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return a == b; }
fn is_odd_{{ T }}(x: {{ T }}) -> bool { return (x & 1) != 0; }
fn halved_{{ T }}(x: {{ T }}) -> {{ T }} { return {{ T }}(u32(x) >> 1u); }
fn mul_identity_{{ T }}() -> {{ T }} { return 1; }
fn shl_{{ T }}(a: {{ T }}, n: {{ T }}) -> {{ T }} { return select(a << u32(n), 0, u32(n) > 31u); }
fn shr_{{ T }}(a: {{ T }}, n: {{ T }}) -> {{ T }} { return select(a >> u32(n), (a >> 31u) >> 1u, u32(n) > 31u); }
fn multiply_add_{{ T }}(a: vec4<{{ T }}>, b: vec4<{{ T }}>, c: vec4<{{ T }}>) -> vec4<{{ T }}> { return a * b + c; }
fn clamp_{{ T }}(index: {{ T }}, size: u32) -> u32 { return min(u32(max(index, 0)), size - 1u); }
{% endfor %}
fn min_identity_i32() -> i32 { return 2147483647; }
fn min_identity_u32() -> u32 { return 0xffffffffu; }
fn min_identity_int64() -> int64 { return int64(0xffffffffu, 0x7fffffffu); }
fn min_identity_uint64() -> uint64 { return uint64(0xffffffffu); }

// The high word of a product of two words.
fn carry_of_product(a: u32, b: u32) -> u32 {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let other = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u);
}

{% for T, high in [("int64", "i32"), ("uint64", "u32")] %}
fn add_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a + b + vec2(0u, u32(a.x + b.x < a.x)); }
fn neg_{{ T }}(x: {{ T }}) -> {{ T }} { return vec2(0u - x.x, 0u - x.y - u32(x.x != 0u)); }
fn lt_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return select({{ high }}(a.y) < {{ high }}(b.y), a.x < b.x, a.y == b.y); }
fn eq_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return all(a == b); }
fn is_odd_{{ T }}(x: {{ T }}) -> bool { return (x.x & 1u) != 0u; }
fn halved_{{ T }}(x: {{ T }}) -> {{ T }} { return vec2((x.x >> 1u) | (x.y << 31u), x.y >> 1u); }
fn mul_identity_{{ T }}() -> {{ T }} { return vec2(1u, 0u); }
fn shl_{{ T }}(a: {{ T }}, count: {{ T }}) -> {{ T }} {
    let n = select(64u, count.x, count.y == 0u);
    return vec2(shl_u32(a.x, n), shl_u32(a.y, n) | shr_u32(a.x, 32u - n) | shl_u32(a.x, n - 32u));
}
fn shr_{{ T }}(a: {{ T }}, count: {{ T }}) -> {{ T }} {
    let n = select(64u, min(count.x, 64u), count.y == 0u);
    let upper = {{ high }}(a.y);
    let low = select(u32(shr_{{ high }}(upper, {{ high }}(n - 32u))), shr_u32(a.x, n) | shl_u32(a.y, 32u - n), n < 32u);
    return vec2(low, u32(shr_{{ high }}(upper, {{ high }}(n))));
}
fn mul_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    return vec2(a.x * b.x, carry_of_product(a.x, b.x) + a.x * b.y + a.y * b.x);
}
{% endfor %}

fn div_uint64(a: uint64, b: uint64) -> uint64 {
    if (b.y == 0u && (a.y == 0u || b.x == 0u)) { return vec2(div_u32(a.x, b.x), 0u); }
    var quotient = a;
    var rest = uint64();
    for (var bit = 0; bit < 64; bit++) {
        let overflows = rest.y >= 0x80000000u;
        rest = add_uint64(rest, rest) | vec2(quotient.y >> 31u, 0u);
        quotient = add_uint64(quotient, quotient);
        if (overflows || le_uint64(b, rest)) {
            rest = sub_uint64(rest, b);
            quotient.x |= 1u;
        }
    }
    return quotient;
}

fn div_int64(a: int64, b: int64) -> int64 {
    let quotient = div_uint64(abs_int64(a), abs_int64(b));
    return select(quotient, neg_int64(quotient), i32(a.y ^ b.y) < 0);
}

{% for T in ["i32", "u32", "int64", "uint64"] %}
fn is_zero_{{ T }}(x: {{ T }}) -> bool { return eq_{{ T }}(x, {{ T }}()); }
fn is_negative_{{ T }}(x: {{ T }}) -> bool { return lt_{{ T }}(x, {{ T }}()); }
fn sub_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return add_{{ T }}(a, neg_{{ T }}(b)); }
fn abs_{{ T }}(x: {{ T }}) -> {{ T }} { return select(x, neg_{{ T }}(x), is_negative_{{ T }}(x)); }
fn precedes_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return lt_{{ T }}(a, b); }
fn le_{{ T }}(a: {{ T }}, b: {{ T }}) -> bool { return !lt_{{ T }}(b, a); }
fn min_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return select(a, b, lt_{{ T }}(b, a)); }
fn max_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return select(a, b, lt_{{ T }}(a, b)); }
fn and_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a & b; }
fn or_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a | b; }
fn xor_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a ^ b; }
fn not_{{ T }}(x: {{ T }}) -> {{ T }} { return ~x; }
fn add_identity_{{ T }}() -> {{ T }} { return {{ T }}(); }
fn max_identity_{{ T }}() -> {{ T }} { return ~min_identity_{{ T }}(); }

// The remainder with the sign of the dividend.
fn fmod_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    return select(sub_{{ T }}(a, mul_{{ T }}(div_{{ T }}(a, b), b)), b, is_zero_{{ T }}(b));
}

// The remainder with the sign of the divisor.
fn mod_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    let rest = fmod_{{ T }}(a, b);
    let opposed = !is_zero_{{ T }}(rest) && is_negative_{{ T }}(rest) != is_negative_{{ T }}(b);
    return select(rest, add_{{ T }}(rest, b), opposed);
}

fn pow_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} {
    var result = mul_identity_{{ T }}();
    if (is_negative_{{ T }}(b) && !eq_{{ T }}(abs_{{ T }}(a), result)) { return {{ T }}(); }
    var power = a;
    for (var left = abs_{{ T }}(b); !is_zero_{{ T }}(left); left = halved_{{ T }}(left)) {
        if (is_odd_{{ T }}(left)) { result = mul_{{ T }}(result, power); }
        power = mul_{{ T }}(power, power);
    }
    return result;
}
{% endfor %}

fn and_bool(a: bool, b: bool) -> bool { return a & b; }
fn or_bool(a: bool, b: bool) -> bool { return a | b; }
fn xor_bool(a: bool, b: bool) -> bool { return a != b; }
fn eq_bool(a: bool, b: bool) -> bool { return a == b; }
fn not_bool(x: bool) -> bool { return !x; }

{% for T in ["f32", "i32", "u32", "int64", "uint64", "bool"] %}
fn where_{{ T }}(condition: bool, a: {{ T }}, b: {{ T }}) -> {{ T }} { return select(b, a, condition); }
{% endfor %}

// A gather's index as a coordinate, and its fault code or else 2³² - 1. One that is out of range
// reads the first entry. It has no branch: SwiftShader's time to compile doubles with each.
fn pick_i32(index: i32, size: u32, used: bool, code: u32) -> vec2<u32> {
    let coordinate = u32(index) + select(0u, size, index < 0);
    let is_bad = coordinate >= size;
    return vec2(select(coordinate, 0u, is_bad), select(0xffffffffu, code, is_bad & used));
}

fn report_fault(code: u32) {
    if (code != 0xffffffffu) { atomicMin(&fault, code); }
}

fn pick_int64(index: int64, size: u32, used: bool, code: u32) -> vec2<u32> {
    let fits = eq_int64(index, int64_from_i32(i32(index.x)));
    return pick_i32(select(2147483647, i32(index.x), fits), size, used, code);
}

fn clamp_int64(index: int64, size: u32) -> u32 {
    return select(select(size - 1u, 0u, is_negative_int64(index)), min(index.x, size - 1u), index.y == 0u);
}
