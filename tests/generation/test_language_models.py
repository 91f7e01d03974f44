"""SmolLM2 and a small Phi-3 beside onnxruntime's CPU provider. `make test-models` runs these."""

import functools
import json
import shutil
import textwrap
from itertools import islice

import numpy as np
import onnxruntime
import pytest
from pyweb.host.bench.language import SMOLLM, built, greedy
from pyweb.host.browsers import blank_page, driver, launch, python_page
from pyweb.host.cli import main
from pyweb.host.serve import serving
from pyweb.host.site.runtime import write_runtime

import pyweb
from pyweb._cache import cache
from tests.decoders import by_plain_runs, step_feeds
from tests.graphs import FAMILIES, kernels_of, session_of

pytestmark = pytest.mark.models
LAYERS = 30


@functools.cache
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM)


def chat(text="Tell me a long story about a lighthouse."):
    messages = [{"role": "user", "content": text}]
    return tokenizer().apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def small(family):
    """A seeded model of two layers, in Hugging Face's layout."""
    import torch
    import transformers

    folder = cache("models") / f"small-{family}"
    if not folder.exists():
        torch.manual_seed(0)
        sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 49152}
        ends = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        config = transformers.AutoConfig.for_model(family, **sizes, **ends, initializer_range=0.1)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer().save_pretrained(folder)
    return folder


def exported(family, dynamo):
    """By PyTorch alone, with Optimum's names."""
    import torch
    import transformers

    path = small(family).with_name(f"small-{family}{'-dynamo' * dynamo}.onnx")
    if path.exists():
        return path

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(small(family))

        def forward(self, ids, mask, positions, *pasts):
            held = transformers.DynamicCache(list(zip(pasts[::2], pasts[1::2], strict=True)))
            logits = self.model(ids, mask, positions, held).logits
            return logits, *(x for layer in held.layers for x in (layer.keys, layer.values))

    slots = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    names = [
        "input_ids",
        "attention_mask",
        "position_ids",
        *(f"past_key_values.{x}" for x in slots),
    ]
    example = [torch.ones(1, n, dtype=torch.int64) for n in (3, 8, 3)]
    example += [torch.zeros(1, 2, 5, 32) for _ in slots]
    axes = [{1: "new"}, {1: "total"}, {1: "new"}, *[{2: "past"}] * 4]
    options = {"opset_version": 17, "dynamic_axes": dict(zip(names, axes, strict=True))}
    if dynamo:
        options = {"dynamic_shapes": (*axes[:3], tuple(axes[3:])), "external_data": False}
    options |= {"input_names": names, "output_names": ["logits", *(f"present.{x}" for x in slots)]}
    torch.onnx.export(Step().eval(), tuple(example), path, dynamo=dynamo, **options)
    return path


def empty_pasts(layers, heads, width):
    return [np.zeros((1, heads, 0, width), np.float32)] * 2 * layers


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("precision", ["fp32", "int4"])
@pytest.mark.parametrize("name", ["smollm", "phi3"])
def test_32_greedy_tokens_are_onnxruntimes(name, precision, family):
    folder = built(SMOLLM if name == "smollm" else small(name), precision)
    oracle = onnxruntime.InferenceSession(folder / "model.onnx")
    session = session_of(folder / "model.onnx", family)
    tokens = pyweb.generate(session, chat(), max_tokens=32)
    assert list(tokens) == list(islice(greedy(oracle, folder, chat(), 128), 32))
    assert session.stats.host_nodes == ()


def test_a_build_without_grouped_attention_generates():
    """In float16 for the CPU, the builder repeats the heads of a cache of no declared width."""
    import torch
    import transformers

    original = transformers.AutoModelForCausalLM.from_pretrained(small("phi3"))
    wanted = original.generate(torch.tensor([chat()]), max_new_tokens=4)[0, -4:].tolist()
    session = session_of(built(small("phi3"), "fp16") / "model.onnx")
    assert list(pyweb.generate(session, chat(), max_tokens=4)) == wanted


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_plain_exports_reach_the_same_kernels(family, dynamo):
    path, pasts = exported(family, dynamo), empty_pasts(2, 2, 32)
    wanted = list(islice(by_plain_runs(onnxruntime.InferenceSession(path), chat(), pasts), 32))
    session = session_of(path, "hardware")
    tokens = pyweb.generate(session, chat(), max_tokens=600)
    assert list(islice(tokens, 32)) == wanted
    before = session.stats
    for count, new_plans in [(150, 0), (350, 1)]:  # from 256 keys on, workgroups share them out
        assert len(list(islice(tokens, count))) == count
        assert session.stats.plans_built - before.plans_built == new_plans
    assert session.stats.host_nodes == ()
    names = [x.name for x in session.get_inputs()][3:]
    feeds = step_feeds([1], [np.zeros((1, 2, 9, 32), np.float32)] * 4, True, names)
    kernels = kernels_of(session, feeds)
    print((session.stats.dispatches - before.dispatches) / 500, kernels)
    assert kernels.count("attention/split") == 2
    assert not [x for x in kernels if x.startswith(("softmax", "normalize", "reduce"))]


@pytest.mark.parametrize("precision", ["fp16", "int4"])
def test_float16_builds_answer_sensibly(precision, capsys):
    folder = built(SMOLLM, precision, "webgpu")
    assert main(["generate", str(folder), "What is the capital of France?", "--max-tokens=12"]) == 0
    assert "Paris" in capsys.readouterr().out


def test_decoding_is_steady_fused_and_lean():
    folder = built(SMOLLM, "int4")
    session = session_of(folder / "model.onnx")
    tokens = pyweb.generate(session, chat(), max_tokens=504)
    assert len(list(islice(tokens, 3))) == 3
    before = session.stats
    assert len(list(islice(tokens, 500))) == 500
    after = session.stats
    assert after.programs_compiled == before.programs_compiled
    assert after.plans_built == before.plans_built
    each = (after.dispatches - before.dispatches) / 500
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    row = 2 * LAYERS * decoder["num_key_value_heads"] * decoder["head_size"] * 4
    needed = sum(x.stat().st_size for x in folder.glob("model.onnx*")) + row * (len(chat()) + 504)
    print(f"{each} dispatches a token; {after.gpu_bytes / needed:.3f} of the file and the cache")
    assert each <= 8 * LAYERS
    assert after.gpu_bytes <= 1.2 * needed


def test_chromium_gives_the_desktops_tokens(tmp_path):
    folder = built(SMOLLM, "int4")
    write_runtime(tmp_path / "runtime")
    blank_page(tmp_path)
    for path in folder.glob("model.onnx*"):
        shutil.copy(path, tmp_path)
    prompt = tokenizer().encode("The capital of France is")
    with serving(tmp_path) as url, driver() as playwright:
        code = f"""
            import pyweb
            session = await pyweb.InferenceSession.create("{url}model.onnx", device="webgpu")
            str([token async for token in pyweb.generate(session, {prompt}, max_tokens=6)])
        """
        page = python_page(launch(playwright, "chromium"), url)
        got = page.evaluate("code => pyodide.runPythonAsync(code)", textwrap.dedent(code))
    assert got == str(list(pyweb.generate(session_of(folder / "model.onnx"), prompt, max_tokens=6)))
