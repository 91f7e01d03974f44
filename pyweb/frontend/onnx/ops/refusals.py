"""Advice for the operators that pyweb leaves out on purpose."""

_SEARCH = "export the decoder alone and run it with `pyweb.generate`"
_BY_OPERATOR = {
    ("com.microsoft", "BeamSearch"): _SEARCH,
    ("com.microsoft", "GreedySearch"): _SEARCH,
    ("com.microsoft", "Sampling"): _SEARCH,
    ("com.microsoft", "WhisperBeamSearch"): _SEARCH,
    ("com.microsoft", "MatMulFpQ4"): "quantize the float model to MatMulNBits instead",
    ("com.microsoft", "EPContext"): "use the model that it was compiled from",
}


def way_out(domain: str, name: str) -> str:
    """Returns advice for a model that has this unsupported operator, or "" if there is none."""
    return _BY_OPERATOR.get((domain, name), "")
