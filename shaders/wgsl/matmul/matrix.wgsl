// a [batches, M, K] by b [batches, K, N] on matrix units, with both rounded to float16. Chosen for
// more than 4 rows, if b is float16, or is quantized and permits that.

{% include "matmul/rows.wgsl" %}
{% include "parts/matrix_product.wgsl" %}
