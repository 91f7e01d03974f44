// How the tiled products of Conv read a window as a row, and store a quad of the result.
{% include "parts/window.wgsl" %}

fn row_of(group: u32, pixel: u32) -> Corner { return corner_of(pixel); }

fn elements_of(corner: Corner, group: u32, k: u32) -> vec4<{{ T }}> {
{% if ragged %}
    return vec4(
  {% for j in range(4) %}
        tap_one(tap_of(corner, (k + {{ j }}u) / {{ C }}), group * {{ C }} + (k + {{ j }}u) % {{ C }}),
  {% endfor %}
    );
{% else %}
    return tap_four(tap_of(corner, k / {{ C }}), group * {{ C }} + k % {{ C }}, {{ T }}());
{% endif %}
}

fn finish(group: u32, pixel: u32, column: u32, sum: vec4<{{ T }}>) { store(pixel, group, column, sum); }
