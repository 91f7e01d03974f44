// Sine and cosine for every finite angle. WGSL promises its own only on [-π, π], to 11 bits.

// sin(|x| + turns × π/2). The angle is counted in quarter turns, modulo 4, as a 64-bit fixed-point
// product with the 64 bits of 2/π that matter at its exponent (Payne and Hanek's reduction).
fn sine_of_magnitude(x: f32, turns: u32) -> f32 {
    var angle = abs(x);
    var quarter = turns;
    if (angle > 0.785) {
        var bits = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u);
        let parts = decomposed(x);
        let word = (parts.y - 120u) / 32u;
        let shift = (parts.y - 120u) % 32u;
        let high = vec2(bits[word + 1u], bits[word]) << vec2(shift);
        let low = (vec2(bits[word + 2u], bits[word + 1u]) >> vec2(1u)) >> vec2(31u - shift);
        let product = mul_uint64(uint64(parts.x, 0u), high | low);
        let nearest = (product.y + 0x20000000u) >> 30u;
        let rest = f32_from_int64(int64(product.x, product.y - (nearest << 30u)));
        angle = rest * (1.5707963267948966 * 0x1p-62);
        quarter += nearest;
    }
    let z = angle * angle;
    let sine = angle * (1.0 + z * (-1.666665043e-01 + z * (8.332022568e-03 - z * 1.950219494e-04)));
    let cosine = 1.0 + z * (-0.5 + z * (4.166661593e-02 + z * (-1.388659486e-03 + z * 2.437769386e-05)));
    let value = select(sine, cosine, (quarter & 1u) != 0u);
    return select(nan(), select(value, -value, (quarter & 2u) != 0u), is_finite(x));
}

fn sin_f32(x: f32) -> f32 { return sine_of_magnitude(x, 0u) * with_sign_of(1.0, x); }
fn cos_f32(x: f32) -> f32 { return sine_of_magnitude(x, 1u); }

// Reduced to |t| ≤ tan(π/8), where Taylor's series to t¹⁷ is exact in f32.
fn atan_f32(x: f32) -> f32 {
    let a = abs(x);
    let eighths = f32(a > 0.41421356) + f32(a > 2.41421356);
    let t = select(select(a, (a - 1.0) / (a + 1.0), eighths == 1.0), -1.0 / a, eighths == 2.0);
    var series = 1.0 / 17.0;
{% for n in range(15, 0, -2) %}
    series = 1.0 / {{ n }}.0 - t * t * series;
{% endfor %}
    return with_sign_of(eighths * 0.7853981633974483 + t * series, x);
}
