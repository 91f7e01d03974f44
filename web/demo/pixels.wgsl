// Scales the middle square of a frame to the model's input: three planes of SIDE × SIDE floats.
// One invocation averages TAPS × TAPS samples into one pixel.

const SIDE = 224u;
const TAPS = 4u;

@group(0) @binding(0) var frame: texture_2d<f32>;
@group(0) @binding(1) var bilinear: sampler;
@group(0) @binding(2) var<storage, read_write> pixels: array<f32>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let size = vec2f(textureDimensions(frame));
  let square = min(size.x, size.y) / size;
  var sum = vec3f();
  for (var tap = 0u; tap < TAPS * TAPS; tap++) {
    let within = (vec2f(vec2u(tap % TAPS, tap / TAPS)) + 0.5) / f32(TAPS);
    let uv = (vec2f(id.xy) + within) / f32(SIDE);
    sum += textureSampleLevel(frame, bilinear, 0.5 + (uv - 0.5) * square, 0.0).rgb;
  }
  for (var plane = 0u; plane < 3u; plane++) {
    pixels[(plane * SIDE + id.y) * SIDE + id.x] = sum[plane] / f32(TAPS * TAPS);
  }
}
