// What parts/weights.wgsl needs to widen quantized weights, for four columns at a time.

// The float16 numbers in the low halves of four words.
fn low_halves(words: vec4<u32>) -> vec4<f32> {
    return vec4({% for j in range(4) %}unpack2x16float(words[{{ j }}]).x, {% endfor %});
}

// The bytes that codes below 16 pick from a table, shifted down but not masked.
fn table_entries(table: vec4<u32>, codes: vec4<u32>) -> vec4<u32> {
    let is_odd = (codes & vec4(4u)) != vec4(0u);
    let words = select(select(table.xxxx, table.yyyy, is_odd), select(table.zzzz, table.wwww, is_odd), (codes & vec4(8u)) != vec4(0u));
    return words >> ((codes & vec4(3u)) * 8u);
}
