"""`generate` with an encoder, a split decoder, further inputs and embeddings."""

import numpy as np
import pytest
from pyweb.host.cli import main

import pyweb
from tests import encoder_decoders
from tests.decoders import PROMPT, decoder, greedy_tokens
from tests.encoder_decoders import SOURCE, START, decoder_of_embeddings, files, on_onnxruntime
from tests.graphs import FAMILIES, session_of

FEEDS = {"input_ids": [SOURCE]}


def sessions(variants="", device="webgpu"):
    return [session_of(model, variants, device) for model in files().values()]


@pytest.mark.parametrize("where", [*({"variants": x} for x in FAMILIES), {"device": "cpu"}])
def test_merged_and_split_decoders_give_onnxruntimes_tokens(where, bytes_read):
    encoder, first, later, merged = sessions(**where)
    wanted, options = on_onnxruntime(140), {"encoder": encoder, "feeds": FEEDS, "max_tokens": 140}
    assert len(set(wanted)) > 5
    assert list(pyweb.generate(merged, START, **options)) == wanted
    assert list(pyweb.generate(first, START, with_past=later, **options)) == wanted
    if encoder.device:
        assert max(bytes_read) <= 16  # a token, and the word that reports a bad index
        assert merged.stats.plans_built <= 3


def test_a_mask_an_encoders_state_and_a_batch():
    encoder, _, _, merged = sessions()
    mask = [1, 1, 0, 1, 0, 0]
    wanted = on_onnxruntime(9), on_onnxruntime(9, mask=mask), on_onnxruntime(9, SOURCE[:2])
    assert wanted[0] != wanted[1]
    feeds = [FEEDS, FEEDS | {"attention_mask": [mask]}, {"input_ids": [SOURCE[:2]]}]
    batch = pyweb.generate_batch(merged, [START] * 3, encoder=encoder, feeds=feeds, max_tokens=9)
    assert batch.collect() == list(wanted)
    (state,) = encoder.run_with_ort_values(None, FEEDS | {"attention_mask": [[1] * 6]})
    for given in (state, state.numpy()):
        tokens = pyweb.generate(merged, START, feeds={"encoder_hidden_states": given}, max_tokens=9)
        assert list(tokens) == wanted[0]


def test_embeddings_stand_for_a_prompt(bytes_read):
    model, lookup, table = decoder_of_embeddings()
    session, options = session_of(model), {"embedder": session_of(lookup), "max_tokens": 9}
    wanted, feeds = greedy_tokens(decoder(), 9), {"inputs_embeds": table[PROMPT][None]}
    assert list(pyweb.generate(session, PROMPT, **options)) == wanted
    assert list(pyweb.generate(session, [], feeds=feeds, chunk=3, **options)) == wanted
    assert list(pyweb.generate(session, [1] * 7, feeds=feeds, **options)) == wanted
    assert max(bytes_read) <= 16
    with pytest.raises(pyweb.InputError, match=r"2 tokens, but inputs_embeds is \[1, 7, 64\]"):
        pyweb.generate(session, [1, 2], feeds=feeds, **options)
    with pytest.raises(pyweb.InputError, match="as embedder"):
        pyweb.generate(session, PROMPT)


def test_models_that_do_not_belong_together_are_refused():
    encoder, first, later, merged = sessions()
    whole = {"encoder": encoder, "feeds": FEEDS}
    for session, options, message in [
        (merged, {}, r"needs \['encoder_hidden_states'\]. Pass feeds, or an encoder"),
        (merged, {"encoder": encoder}, r"needs \['input_ids'\]"),
        (merged, whole | {"feeds": FEEDS | {"typo": np.ones(1)}}, r"feeds has \['typo'\]"),
        (first, whole, "takes no cache"),
        (later, whole, "cannot take the first step"),
        (first, whole | {"with_past": session_of(decoder())}, "different caches"),
        (session_of(decoder()), whole, "needs no encoder"),
        (merged, whole | {"encoder": sessions(device="cpu")[0]}, "different devices"),
    ]:
        with pytest.raises(pyweb.InputError, match=message):
            pyweb.generate(session, START, **options)


@pytest.mark.parametrize("absent", ["decoder_model_merged", "decoder_model"])
def test_the_command_takes_optimums_folder(tmp_path, capsys, absent):
    encoder_decoders.write_folder(tmp_path)
    (tmp_path / f"{absent}.onnx").unlink()
    texts = [" ".join(f"w{token}" for token in source) for source in (SOURCE, SOURCE[:3])]
    assert main(["generate", str(tmp_path), *texts, "--max-tokens", "5"]) == 0
    printed = capsys.readouterr()
    wanted = [on_onnxruntime(5, source, start=[0]) for source in (SOURCE, SOURCE[:3])]
    assert [line.split() for line in printed.out.splitlines()] == [
        [f"w{token}" for token in tokens] for tokens in wanted
    ]
    assert "--max-tokens" in printed.err
