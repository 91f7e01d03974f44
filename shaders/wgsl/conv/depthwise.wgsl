// Conv in which each output channel sees one input channel: a [batch, spatial axes, channels] with
// weights b [1, taps, channels]. An invocation loads each weight once for all of its pixels.
// Chosen on every adapter.

fn nothing() -> {{ T }} { return {{ T }}(); }
fn weight_of(tap: u32, channel: u32) -> vec4<{{ T }}> { return b_four(b_at0(0u) + b_at1(tap), channel); }
fn fold(total: vec4<{{ T }}>, seen: vec4<{{ T }}>, weight: vec4<{{ T }}>) -> vec4<{{ T }}> { return total + seen * weight; }

{% include "parts/per_channel.wgsl" %}
