// Dense or grouped Conv of a [batch, spatial axes, channels] with weights b [groups, taps × C, N],
// for C channels in and N out of each group. It is a tiled product whose left rows are windows,
// gathered as the tiles are loaded. An invocation computes four channels of 4 or 8 pixels.
// Chosen on hardware.

{% include "conv/rows.wgsl" %}
{% include "parts/tiled.wgsl" %}
