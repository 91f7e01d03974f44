"""The parts that most families share, under transformers' names for their tensors and keys."""

import functools
from collections.abc import Callable, Iterator, Mapping

from pyweb import nn
from pyweb.models._config import Config
from pyweb.models._module import Module
from pyweb.numpy import Array

_ACTIVATIONS: Mapping[str, Callable[[Array], Array]] = {
    "silu": nn.silu,
    "swish": nn.silu,
    "relu": nn.relu,
    "gelu": nn.gelu,
    "gelu_new": functools.partial(nn.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": functools.partial(nn.gelu, approximate="tanh"),
}
_LAYER_TYPES = ("full_attention", "sliding_attention")


def activation(config: Config, key: str = "hidden_act") -> Callable[[Array], Array]:
    return _ACTIVATIONS[config.choice(key, _ACTIVATIONS)]


def rms_norm(module: Module, x: Array) -> Array:
    return nn.rms_norm(x, module.weight(), epsilon=module.config.number("rms_norm_eps"))


def head_width(config: Config) -> int:
    return config.size("head_dim", config.size("hidden_size") // config.size("num_attention_heads"))


def split_heads(x: Array, heads: int, width: int) -> Array:
    """Returns [batch, length, heads × width] as [batch, heads, length, width]."""
    return x.reshape(*x.shape[:2], heads, width).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    """Reverses `split_heads`."""
    batch, heads, length, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * width)


def queries_keys_values(attention: Module, x: Array, *, bias: bool = False) -> list[Array]:
    """Returns the three projections of an attention layer, split into heads."""
    config = attention.config
    heads = config.size("num_attention_heads")
    shared = config.size("num_key_value_heads", heads)
    return [
        split_heads(attention[name].linear(x, bias=bias), count, head_width(config))
        for name, count in (("q_proj", heads), ("k_proj", shared), ("v_proj", shared))
    ]


def gated_mlp(mlp: Module, x: Array, *, bias: bool = False, key: str = "hidden_act") -> Array:
    """Returns down(activation(gate(x)) × up(x)). `key` is the setting that names the activation."""
    gate, up = mlp["gate_proj"].linear(x, bias=bias), mlp["up_proj"].linear(x, bias=bias)
    return mlp["down_proj"].linear(activation(mlp.config, key)(gate) * up, bias=bias)


def language_head(
    model: Module, x: Array, *, head: str = "lm_head", table: str = "model.embed_tokens"
) -> Array:
    """Returns the logits. A tied model that has no `head` of its own uses its embedding `table`."""
    is_tied = model.config.flag("tie_word_embeddings") and f"{head}.weight" not in model
    return model[table if is_tied else head].logits(x)


def sliding_windows(config: Config, slides: Callable[[int], bool]) -> Iterator[int | None]:
    """Yields each layer's window, or None. Without `layer_types`, `slides(index)` decides."""
    count, types = config.size("num_hidden_layers"), config.get("layer_types")
    if types is not None and not (isinstance(types, list) and len(types) == count):
        raise config.invalid("layer_types", f"a list of {count} names")
    if any(name not in _LAYER_TYPES for name in types or ()):
        raise config.unsupported("layer_types", _LAYER_TYPES)
    for index in range(count):
        has_window = types[index] == "sliding_attention" if types else slides(index)
        yield config.size("sliding_window") if has_window else None
