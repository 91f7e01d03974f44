"""LoRA on GGUF files and safetensors, beside `peft`."""

import json

import numpy as np
import pytest
import tokenizers
import torch

import pyweb
from pyweb.training import SGD, LoRA, Trainer
from tests.graphs import assert_close
from tests.models.seeded import PROMPT, greedy_tokens, logits_of, saved, write_gguf

pytestmark = pytest.mark.xdist_group("torch")

TOKENS = np.array([PROMPT, PROMPT[::-1]])
BATCH = {"input_ids": TOKENS[:, :-1]}, TOKENS[:, 1:]


@pytest.fixture(scope="module")
def peft():
    """Importing it takes seconds, which collecting the tests should not."""
    import peft

    return peft


def session_with(model, adapter, device="cpu"):
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.adapter", str(adapter))
    return pyweb.InferenceSession(model, options, device=device)


@pytest.mark.parametrize(
    ("family", "kind", "targets", "device"),
    [
        ("llama", "Q4_0", ["q_proj", "down_proj"], "webgpu"),
        ("qwen3_moe", "Q8_0", "*", "cpu"),
        ("qwen2", None, ["*", "lm_head"], "cpu"),
        ("gemma3_text", None, "*", "cpu"),
        ("phi3", None, "*", "cpu"),
    ],
)
def test_it_trains_as_peft_does_and_its_adapter_generates(
    peft, tmp_path, family, kind, targets, device
):
    model = saved(path := tmp_path / "model", family)
    path = write_gguf(tmp_path / "model.gguf", model, kind) if kind else path
    lora = LoRA(targets, rank=4, alpha=6)
    trainer = Trainer(path, lora=lora, optimizer=SGD(0.1), device=device)
    assert sum(map(np.prod, trainer.frozen.values())) == model.num_parameters()
    trainer.export(tmp_path / "first")
    tuned = peft.PeftModel.from_pretrained(model, tmp_path / "first", is_trainable=True)
    optimizer, wanted = torch.optim.SGD([x for x in tuned.parameters() if x.requires_grad], 0.1), []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := tuned(torch.tensor(TOKENS), labels=torch.tensor(TOKENS)).loss).backward()
        optimizer.step()
        wanted.append(loss.item())
    assert trainer.fit([BATCH] * 3) == pytest.approx(wanted, abs=1e-3)
    assert wanted[2] < wanted[0] - 0.05
    trainer.export(tmp_path / "tuned")
    tuned.load_adapter(tmp_path / "tuned", "ours")
    tuned.set_adapter("ours")
    session = session_with(path, tmp_path / "tuned", device)
    assert_close(trainer.predict({"input_ids": TOKENS}), [logits_of(tuned.eval(), TOKENS)], 1e-4)
    assert list(pyweb.generate(session, PROMPT[:5], max_tokens=4)) == greedy_tokens(
        tuned, PROMPT[:5], 4
    )


def test_pefts_own_adapter_is_honoured_or_refused(peft, tmp_path):
    model, folder = saved(tmp_path / "model", "llama"), tmp_path / "adapter"
    patterns = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.self_attn.q_proj": 3}}
    config = peft.LoraConfig(use_rslora=True, init_lora_weights=False, **patterns)
    (tuned := peft.get_peft_model(model, config)).save_pretrained(folder)
    got = session_with(tmp_path / "model", folder).run(["logits"], {"input_ids": TOKENS})
    assert_close(got, [logits_of(tuned.eval(), TOKENS)], 1e-4)
    saved(tmp_path / "other", "mistral")
    with pytest.raises(pyweb.ModelError, match="the adapter is for another model"):
        session_with(tmp_path / "other", folder)
    stored = json.loads((folder / "adapter_config.json").read_text())
    for key, value in {"use_dora": True, "init_lora_weights": "pissa", "bias": "all"}.items():
        (folder / "adapter_config.json").write_text(json.dumps(stored | {key: value}))
        with pytest.raises(pyweb.UnsupportedError, match=key):
            session_with(tmp_path / "model", folder)


WORDS = ["?", "<s>", "</s>", "user", "assistant", "hi", "ho", "yes", "no", "thought"]
TEMPLATE = "{% for x in messages %}{{ x.role }} THOUGHT{{ x.content }} </s> {% endfor %}"
CHAT = [
    {"role": role, "content": content}
    for role, content in zip(["user", "assistant"] * 2, ["hi", "yes", "ho", "no"], strict=True)
]


def with_tokenizer(folder, thought=""):
    model = saved(folder, "mistral")
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({x: i for i, x in enumerate(WORDS)}, "?")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    words.save(str(folder / "tokenizer.json"))
    template = TEMPLATE.replace("THOUGHT", thought) + "{{ 'assistant ' if add_generation_prompt }}"
    config = {"eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return model


def loss_of(model, *rows):
    """The words in capitals are those to learn."""
    terms = []
    for row in map(str.split, rows):
        tokens = [WORDS.index(x.lower()) for x in row]
        logs = torch.tensor(logits_of(model, [tokens])[0]).log_softmax(-1)
        terms += [-logs[i - 1, tokens[i]] for i, x in enumerate(row) if x.isupper()]
    return pytest.approx(float(np.mean(terms)), abs=1e-4)


def test_a_line_is_learned_whole_and_of_a_chat_the_answers(tmp_path):
    model = with_tokenizer(tmp_path)
    trainer, chat = Trainer(tmp_path, lora=LoRA(), device="cpu"), "user hi </s> assistant YES </S>"
    chat += " user ho </s> assistant NO </S>"
    assert trainer.evaluate("hi ho") == loss_of(model, "<s> HI HO </S>")
    assert trainer.evaluate(["hi", CHAT]) == loss_of(model, "<s> HI </S>", chat)
    assert trainer.fit([CHAT, "hi", ["hi", "ho"]])[0] == loss_of(model, chat)
    for given, message in [(CHAT[:1], "needs an answer"), ("hi " * 99, "takes 64"), ([], "pass a")]:
        with pytest.raises(pyweb.InputError, match=message):
            trainer.step(given)


def test_a_template_that_rewrites_earlier_answers_gives_each_its_own_row(tmp_path):
    model = with_tokenizer(tmp_path, "{{ 'thought ' if loop.last and x.role == 'assistant' }}")
    first = "user hi </s> assistant THOUGHT YES </S>"
    second = "user hi </s> assistant yes </s> user ho </s> assistant THOUGHT NO </S>"
    trainer = Trainer(tmp_path, lora=LoRA(), device="cpu")
    assert trainer.evaluate(CHAT) == loss_of(model, first, second)
