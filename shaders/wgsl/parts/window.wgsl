// A window sliding over a [batch, spatial axes, channels]. A pixel is a position of the window,
// counted through the batch; a tap is a position within the window.
{% set axes = range(kernel | length) %}
{% set extents = [extent0, extent1 | default(0), extent2 | default(0)] %}
{% set befores = [before0, before1 | default(0), before2 | default(0)] %}
{% set positions = [positions0, positions1 | default(0), positions2 | default(0)] %}

// Where a window starts. Coordinates in the leading padding wrap around, and so count as too large.
struct Corner {
    image: u32,
{% for d in axes %}
    c{{ d }}: u32,
{% endfor %}
}

fn corner_of(pixel: u32) -> Corner {
    var corner: Corner;
    var rest = pixel;
{% for d in axes | reverse %}
    corner.c{{ d }} = rest % {{ positions[d] }} * {{ strides[d] }}u - {{ befores[d] }};
    rest /= {{ positions[d] }};
{% endfor %}
    corner.image = a_at0(rest);
    return corner;
}

struct Tap {
    base: u32,
    inside: bool,
}

fn tap_of(corner: Corner, tap: u32) -> Tap {
    var seen = Tap(corner.image, true);
    var rest = tap;
{% for d in axes | reverse %}
    let c{{ d }} = corner.c{{ d }} + rest{{ " % " ~ kernel[d] ~ "u" if d }} * {{ dilations[d] }}u;
    rest /= {{ kernel[d] }}u;
    seen.base += a_at{{ d + 1 }}(c{{ d }});
  {% if padded %}
    seen.inside &= c{{ d }} < {{ extents[d] }};
  {% endif %}
{% endfor %}
    return seen;
}

fn tap_one(tap: Tap, channel: u32) -> {{ T }} {
    return select({{ T }}(), a_one(tap.base, channel), tap.inside);
}

fn tap_four(tap: Tap, channel: u32, fill: {{ T }}) -> vec4<{{ T }}> {
    return select(vec4(fill), a_four(tap.base, channel), tap.inside);
}
