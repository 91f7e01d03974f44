"""Block-quantized weights and grouped attention, beside onnxruntime's CPU provider."""

import numpy as np
import pytest

from tests.graphs import FAMILIES, assert_close, check, explain, model_of, noise, ort, session_of
from tests.kernel_cases import block_weights


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 16, "packed"), (4, 128, "float"), (4, 256, None), (8, 32, None), (2, 16, None)],
)
def test_matmul_n_bits_for_one_row_and_for_many(family, bits, block, zeros):
    attributes, arrays = block_weights(300, 33, bits, block, zeros)
    constants = dict(zip("bsz", arrays, strict=False)) | {"bias": noise(33)}
    zero_points = "z" if zeros else ""
    body = f"y = com.microsoft.MatMulNBits {attributes} (a, b, s, {zero_points}, , bias)"
    model = model_of(body, {"a": noise(1, 1, 300)}, constants, axes={"a": [1, "m", 300]})
    session = session_of(model, family)
    for feeds in ({"a": noise(1, 1, 300)}, {"a": noise(1, 17, 300)}):
        assert_close(session.run(None, feeds), ort(model, feeds))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [1, 40])
def test_float16_blocks_are_never_expanded(family, rows):
    attributes, (b, s) = block_weights(1024, 512, dtype=np.float16)
    body = f"y = com.microsoft.MatMulNBits {attributes} (a, b, s)"
    a = noise(rows, 1024, dtype=np.float16)
    session = session_of(model_of(body, {"a": a}, {"b": b, "s": s}), family)
    wide = {"a": np.float32(a)}
    (wanted,) = ort(model_of(body, wide, {"b": b, "s": np.float32(s)}), wide)
    assert_close(session.run(None, {"a": a}), [np.float16(wanted)])
    assert session.stats.gpu_bytes < 1024 * 512


@pytest.mark.parametrize("bits", [4, 8])
def test_a_table_that_is_also_the_projection_is_stored_once(bits):
    attributes, (b, s, z) = block_weights(128, 320, bits, 32, "packed")
    body = f"""
        table = Reshape(b, flat)
        x = com.microsoft.GatherBlockQuantized <bits = {bits}, block_size = 32> (table, ids, s, z)
        y = com.microsoft.MatMulNBits {attributes} (x, b, s, z)
    """
    feeds = {"ids": np.int64([[3, -1, 77]])}
    session = check(body, feeds, {"b": b, "s": s, "z": z, "flat": np.int64([320, -1])}, oracle=ort)
    assert explain(session, feeds).weight_bytes < 1.4 * (b.nbytes + s.nbytes)


def check_group_query_attention(
    family, *, attributes="", new=5, past=0, lengths=None, packed=False, batch=2
):
    angles = noise(64, 8)
    feeds = {"q": noise(batch, new, 128 if packed else 64)}
    feeds |= {} if packed else {"k": noise(batch, new, 32), "v": noise(batch, new, 32, seed=1)}
    feeds |= {"pk": noise(batch, 2, past, 16), "pv": noise(batch, 2, past, 16, seed=1)}
    lengths = lengths or [past + new] * batch
    feeds |= {"last": np.int32(lengths) - 1, "total": np.array(past + new, np.int32)}
    tables = ", cos, sin" if "rotary" in attributes else ""
    body = f"""y, ck, cv = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2 {attributes}>
        (q, {", " if packed else "k, v"}, pk, pv, last, total{tables})
    """
    model = model_of(body, feeds, {"cos": np.cos(angles), "sin": np.sin(angles)}, ["y", "ck", "cv"])
    results = session_of(model, family).run(None, feeds), ort(model, feeds)
    # What lies in the padding is not specified.
    ours, theirs = (
        [part for b, n in enumerate(lengths) for part in (y[b, :n], k[b, :, :n], v[b, :, :n])]
        for y, k, v in results
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attributes": ", do_rotary = 1", "packed": True},
        {"attributes": ", do_rotary = 1, rotary_interleaved = 1", "new": 1, "past": 37},
        {"attributes": ", local_window_size = 3", "new": 9},
        {"attributes": ", local_window_size = 3, softcap = 2.0", "new": 1, "past": 9},
        {"attributes": ", do_rotary = 1, scale = 0.1", "new": 4, "past": 6, "batch": 1},
        {"attributes": ", do_rotary = 1", "lengths": [5, 3]},
        {"attributes": ", do_rotary = 1", "new": 1, "past": 8, "lengths": [4, 9]},
    ],
    ids=str,
)
def test_group_query_attention(family, options):
    check_group_query_attention(family, **options)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([3]), np.int64([[0, 1, 2], [7, 5, 9]])])
def test_rotary_embedding(interleaved, positions):
    body = f"y = com.microsoft.RotaryEmbedding <interleaved = {interleaved}> (x, p, cos, sin)"
    tables = {"cos": np.cos(noise(12, 4)), "sin": np.sin(noise(12, 4))}
    check(body, {"x": noise(2, 3, 24), "p": positions}, tables, oracle=ort)
