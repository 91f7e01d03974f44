// a [batches, M, K] by b [batches, K, N], through tiles in workgroup memory. An invocation computes
// four columns of 4 or 8 rows. Chosen on hardware for more than 4 rows.

{% include "matmul/rows.wgsl" %}
{% include "parts/tiled.wgsl" %}
