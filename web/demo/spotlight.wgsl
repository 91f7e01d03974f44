// Draws the middle square of a frame. With `strength`, it is dark and grey where `heat` is low.

const CELLS = 7;

@group(0) @binding(0) var frame: texture_2d<f32>;
@group(0) @binding(1) var bilinear: sampler;
@group(0) @binding(2) var<storage> heat: array<f32>;
@group(0) @binding(3) var<uniform> strength: f32;

struct Corner {
  @builtin(position) position: vec4f,
  @location(0) uv: vec2f,
}

// One triangle covers the canvas.
@vertex
fn corner(@builtin(vertex_index) index: u32) -> Corner {
  let uv = 2.0 * vec2f(f32(index & 1u), f32(index >> 1u));
  return Corner(vec4f(2.0 * uv.x - 1.0, 1.0 - 2.0 * uv.y, 0.0, 1.0), uv);
}

// Returns the mean of the cells, weighted by a Gaussian around `uv`.
fn heat_at(uv: vec2f) -> f32 {
  var sum = vec2f();
  for (var cell = 0; cell < CELLS * CELLS; cell++) {
    let offset = vec2f(vec2i(cell % CELLS, cell / CELLS)) + 0.5 - uv * CELLS;
    sum += exp(-1.5 * dot(offset, offset)) * vec2f(heat[cell], 1.0);
  }
  return sum.x / sum.y;
}

@fragment
fn color(@location(0) uv: vec2f) -> @location(0) vec4f {
  let size = vec2f(textureDimensions(frame));
  let square = min(size.x, size.y) / size;
  let seen = textureSample(frame, bilinear, 0.5 + (uv - 0.5) * square).rgb;
  let shade = dot(seen, vec3f(0.3, 0.59, 0.11)) * vec3f(0.22, 0.28, 0.45);
  let light = smoothstep(0.15, 0.6, heat_at(uv));
  return vec4f(mix(seen, shade, strength * (1.0 - light)), 1.0);
}
