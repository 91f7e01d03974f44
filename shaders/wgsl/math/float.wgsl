// Arithmetic on f32, with IEEE 754's answers for NaN and infinity. A compiler with fast math assumes
// that neither exists, and reorders sums. So they are made from bits that it cannot know, and are
// recognised by their bits, and a sum whose rounding matters is made opaque to it.
//
// The functions of this folder prefer `select`, `&` and `|` to `if`, `&&` and `||`. They are inlined
// many times, and twenty or so short-circuit branches in a loop take SwiftShader over a minute.

fn opaque_u32(bits: u32) -> u32 { return bits ^ u.zero; }
fn opaque_f32(x: f32) -> f32 { return from_bits(opaque_u32(bitcast<u32>(x))); }
fn opaque_quad(x: vec4<f32>) -> vec4<f32> { return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) ^ vec4(u.zero)); }
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn from_opaque_bits(bits: u32) -> f32 { return from_bits(opaque_u32(bits)); }
fn nan() -> f32 { return from_opaque_bits(0x7fc00000u); }
fn infinity() -> f32 { return from_opaque_bits(0x7f800000u); }
fn minus_infinity() -> f32 { return from_opaque_bits(0xff800000u); }
fn lowest_f32() -> f32 { return from_opaque_bits(0xff7fffffu); }
fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & opaque_u32(0x7fffffffu); }
fn are_unmasked(x: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(x) != vec4(opaque_u32(0xff800000u)); }
fn isnan_f32(x: f32) -> bool { return magnitude(x) > 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude(x) < 0x7f800000u; }
fn unordered(a: f32, b: f32) -> bool { return max(magnitude(a), magnitude(b)) > 0x7f800000u; }
fn with_sign_of(x: f32, y: f32) -> f32 { return from_bits(magnitude(x) | (bitcast<u32>(y) & 0x80000000u)); }

fn add_f32(a: f32, b: f32) -> f32 { return a + b; }
fn sub_f32(a: f32, b: f32) -> f32 { return a - b; }
fn mul_f32(a: f32, b: f32) -> f32 { return a * b; }
fn div_f32(a: f32, b: f32) -> f32 { return a / b; }
fn neg_f32(x: f32) -> f32 { return from_bits(bitcast<u32>(x) ^ 0x80000000u); }
fn abs_f32(x: f32) -> f32 { return from_bits(magnitude(x)); }
fn sqrt_f32(x: f32) -> f32 { return sqrt(x); }
fn floor_f32(x: f32) -> f32 { return floor(x); }
fn ceil_f32(x: f32) -> f32 { return ceil(x); }
fn round_f32(x: f32) -> f32 { return round(x); }
fn min_f32(a: f32, b: f32) -> f32 { return select(min(a, b), nan(), unordered(a, b)); }
fn max_f32(a: f32, b: f32) -> f32 { return select(max(a, b), nan(), unordered(a, b)); }
fn lt_f32(a: f32, b: f32) -> bool { return (a < b) & !unordered(a, b); }
fn le_f32(a: f32, b: f32) -> bool { return (a <= b) & !unordered(a, b); }
fn eq_f32(a: f32, b: f32) -> bool { return (a == b) & !unordered(a, b); }

fn add_identity_f32() -> f32 { return 0.0; }
fn mul_identity_f32() -> f32 { return 1.0; }
fn min_identity_f32() -> f32 { return infinity(); }
fn max_identity_f32() -> f32 { return minus_infinity(); }

// A finite magnitude as significand × 2^(exponent - 150).
fn decomposed(x: f32) -> vec2<u32> {
    let exponent = magnitude(x) >> 23u;
    return vec2((magnitude(x) & 0x7fffffu) | select(0x800000u, 0u, exponent == 0u), max(exponent, 1u));
}

// Exact, by long division of the significands. WGSL's % rounds its quotient.
fn fmod_f32(a: f32, b: f32) -> f32 {
    if (!is_finite(a) | isnan_f32(b) | (magnitude(b) == 0u)) { return nan(); }
    if (magnitude(a) < magnitude(b)) { return a; }
    let top = decomposed(a);
    let bottom = decomposed(b);
    var rest = top.x % bottom.x;
    for (var left = top.y - bottom.y; left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % bottom.x;
    }
    return with_sign_of(f32(rest) * 0x1p-23f * from_bits(bottom.y << 23u), a);
}

fn mod_f32(a: f32, b: f32) -> f32 {
    let rest = fmod_f32(a, b);
    if (magnitude(rest) == 0u) { return with_sign_of(0.0, b); }
    return select(rest, rest + b, (rest < 0.0) != (b < 0.0));
}

fn multiply_add_f32(a: vec4<f32>, b: vec4<f32>, c: vec4<f32>) -> vec4<f32> { return fma(a, b, c); }

// The order of sorting, in which NaN comes last.
fn precedes_f32(a: f32, b: f32) -> bool { return lt_f32(a, b) | (isnan_f32(b) & !isnan_f32(a)); }
