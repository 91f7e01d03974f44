// The product of conv/tiled.wgsl on matrix units, with the image rounded to float16. Chosen if the
// weights are float16.

{% include "conv/rows.wgsl" %}
{% include "parts/matrix_product.wgsl" %}
