"""onnxruntime's config entries that change what a session computes. pyweb implements none."""

from pyweb.errors import UnsupportedError

# Each maps to its default. Other entries only tune speed, memory, checks or rounding.
DECISIVE = {
    "ep.context_enable": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.moe.offload.min_expert_weight": "0",
    "session.moe.offload.tail_substitution_threshold": "0",
}


def refuse_if_decisive(key: str, value: str) -> None:
    if key in DECISIVE and str(value) not in ("", DECISIVE[key]):
        raise UnsupportedError(f"pyweb does not support the config entry {key}={value!r}.")
