// The sum or the maximum of each window of a [batch, spatial axes, channels]. Padding takes no
// part. Chosen on every adapter.

fn nothing() -> f32 { return {{ function }}_identity_f32(); }
fn weight_of(tap: u32, channel: u32) -> f32 { return 1.0; }
fn fold(total: vec4<f32>, seen: vec4<f32>, weight: f32) -> vec4<f32> {
    return vec4({% for j in range(4) %}{{ function }}_f32(total[{{ j }}], seen[{{ j }}]), {% endfor %});
}

{% include "parts/per_channel.wgsl" %}
