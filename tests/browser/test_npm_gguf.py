"""GGUF files and safetensors in the npm package."""

import itertools

import gguf
import pytest

import pyweb
from tests.gguf_blocks import gguf_matrix
from tests.models.seeded import FAMILIES, PROMPT, greedy_tokens, round_matrices, saved, write_gguf

pytestmark = pytest.mark.xdist_group("npm")

SCRIPT = """async ([model, prompt, options]) => {
    const session = await pyweb.InferenceSession.create(model, options);
    const tokens = await Array.fromAsync(session.generate(prompt, { maxTokens: 5 }));
    await session.release();
    return tokens;
}"""


def with_mixed_formats(writer):
    """Replaces the matrices by random blocks, of a type for each way to unpack codes and scales."""
    names = itertools.cycle(["q6_k", "q4_k", "iq4_xs", "q3_k", "q5_1"])
    for tensors in writer.tensors:
        for key, old in tensors.items():
            if len(old.shape) > 1 and "gate_inp" not in key:
                name, (*leading, depth) = next(names), old.shape
                rows = gguf_matrix(name, old.tensor.size // depth, depth, largest=0.5)
                old.tensor, old.nbytes = rows.reshape(*leading, -1), rows.nbytes
                old.dtype = gguf.GGMLQuantizationType[name.upper()]


def test_a_split_gguf_file_of_k_quants_generates(app_page, host, tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256, "num_hidden_layers": 1}
    model = saved(tmp_path, "qwen3_moe", FAMILIES["qwen3_moe"] | sizes)
    write_gguf(tmp_path / "m.gguf", model, change=with_mixed_formats, split_max_tensors=10)
    first = "m-00001-of-00002.gguf"
    on_numpy = pyweb.InferenceSession(tmp_path / first, device="cpu")
    wanted = list(pyweb.generate(on_numpy, PROMPT[:3], max_tokens=5))
    assert len(set(wanted)) > 1
    assert app_page.evaluate(SCRIPT, [f"{host.url}/{first}", PROMPT[:3], {}]) == wanted


def test_a_repository_of_safetensors_is_quantized_and_generates(app_page, tmp_path):
    model = saved(tmp_path, "llama", {"num_hidden_layers": 1, "vocab_size": 512})
    round_matrices(model, lambda _: gguf.GGMLQuantizationType.Q8_0)

    def serve(route):
        path = tmp_path / route.request.url.rpartition("/")[2]
        found = {"path": path} if path.is_file() else {"status": 404}
        route.fulfill(headers={"Access-Control-Allow-Origin": "*"}, **found)

    with app_page.route("https://huggingface.co/**", serve):
        tokens = app_page.evaluate(SCRIPT, ["hf:me/tiny", PROMPT[:1], {"quantize": 8}])
    assert tokens == greedy_tokens(model, PROMPT[:1], 5)
