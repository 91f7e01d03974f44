"""Small seeded models of the usual kinds in PyTorch, each with a batch and its labels."""

import torch
import transformers
from torch import nn


class Logits(nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return self.model(x, **self.options).logits


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 12), nn.Linear(32, 5)
        self.lstm = nn.LSTM(12, 16, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.head(self.lstm(self.words(x))[0].mean(1))


def _image_model(name):
    if name == "resnet-18":  # with an eighth of its channels
        sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [2] * 4}
        config = transformers.ResNetConfig(**sizes, layer_type="basic", num_labels=5)
    elif name == "convnext":
        config = transformers.ConvNextConfig(
            num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], num_labels=5
        )
    else:
        sizes = {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2]}
        config = transformers.SwinConfig(**sizes, window_size=4, drop_path_rate=0.0, num_labels=5)
    return transformers.AutoModelForImageClassification.from_config(config)


def build(name):
    torch.manual_seed(0)
    x, labels = torch.randint(1, 50, (4, 9)), torch.randint(5, (4,))
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    if name == "resnet":
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", num_labels=5
        )
        model, x = (
            Logits(transformers.ResNetForImageClassification(config)),
            torch.randn(4, 3, 32, 32),
        )
    elif name == "resnet-18":  # whose last batch norms need more than a few values of a channel
        model, x, labels = Logits(_image_model(name)), torch.randn(8, 3, 64, 64), labels.repeat(2)
    elif name in ("convnext", "swin"):
        model, x = Logits(_image_model(name)), torch.randn(4, 3, 32, 32)
    elif name == "bert":
        still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config = transformers.BertConfig(**sizes, **still, num_attention_heads=4, num_labels=5)
        model = Logits(transformers.BertForSequenceClassification(config))
    elif name == "qwen3":
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
        config = transformers.Qwen3Config(**sizes, **heads, tie_word_embeddings=True)
        model, labels = Logits(transformers.Qwen3ForCausalLM(config)), x.roll(-1, 1)
    elif name == "llama":
        config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
        causal = torch.full((1, 1, 9, 9), -torch.inf).triu(1)
        model = Logits(
            transformers.LlamaForCausalLM(config), attention_mask=causal, use_cache=False
        )
        labels = x.roll(-1, 1)
        labels[:, -1] = -100
    else:
        model = Recurrent()
    with torch.no_grad():  # so that no weight is zero, or equal to another
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if tensor.is_floating_point() and "inv_freq" not in name:
                tensor += 0.05 * torch.randn_like(tensor)
    return model.train(), x, labels


def loss_of(model, x, labels):
    return nn.functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())


def exported(model, x, path):
    """Writes ONNX whose initializers are the model's parameters, by their names."""
    options = {"dynamo": False, "do_constant_folding": False, "opset_version": 18}
    mode = torch.onnx.TrainingMode.TRAINING
    torch.onnx.export(model, (x,), path, input_names=["x"], training=mode, **options)
    return path
