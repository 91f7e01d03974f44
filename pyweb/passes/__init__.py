"""Graph to graph. One pass a file, with its rule in the docstring."""

from pyweb.model.graph import Graph
from pyweb.passes import attention, convolution, gelu, norms, softmax
from pyweb.passes.constants import fold_constants
from pyweb.passes.dead_code import prune
from pyweb.passes.patterns import apply_rewrites

_REWRITES = (
    norms.layer_norm,
    norms.rms_norm,
    gelu.gelu,
    softmax.softmax,
    attention.attention,
    convolution.padded_conv,
    convolution.conv_batch_norm,
)


def optimize(graph: Graph) -> Graph:
    """For a graph whose functions are inlined and whose nodes are all supported."""
    return prune(apply_rewrites(prune(fold_constants(graph)), _REWRITES))
