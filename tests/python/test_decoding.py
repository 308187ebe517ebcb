"""Language models, token by token."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.decoders import BINDINGS, WORDS, Decoder, merged_attention, token_feeds
from support.models import parse, random

import twinrun

STYLES = ["group_query", "repeated", "standard"]


def tokens_of(batch, length):
    return random(batch, length, dtype=np.int64, low=0, high=WORDS)


def logits_by_plain_runs(session, decoder, tokens, ends):
    past, logits = decoder.first_past(len(tokens)), []
    for first, end in zip([0, *ends], ends, strict=False):
        result, *present = session.run(None, token_feeds(tokens, first, end) | past)
        past = dict(zip(BINDINGS.values(), present, strict=True))
        logits.append(result)
    return np.concatenate(logits, axis=1)


def logits_with_state(decoder, tokens, ends, **options):
    session = twinrun.StatefulSession(decoder.model().SerializeToString(), BINDINGS, fallback=False, **options)
    steps = zip([0, *ends], ends, strict=False)
    return np.concatenate([session.run(None, token_feeds(tokens, first, end))[0] for first, end in steps], axis=1)


def onnxruntime_logits(decoder, tokens):
    """Of one run, so that they owe nothing to a cache. Its oldest releases know only one of the styles."""
    model = Decoder("group_query", np.float32, decoder.accuracy_level, decoder.window).model()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return logits_by_plain_runs(session, Decoder(), tokens, [tokens.shape[1]])


@pytest.mark.parametrize(
    "decoder", [*map(Decoder, STYLES), Decoder(window=9), Decoder(accuracy_level=0)], ids=lambda each: str(vars(each))
)
@pytest.mark.parametrize(("batch", "threads"), [(1, 2), (2, 1)])
def test_a_cache_gives_the_logits_of_one_long_run(decoder, batch, threads):
    tokens, ends = tokens_of(batch, 135), [110, 111, 112, 115, 133, 134, 135]
    expected = onnxruntime_logits(decoder, tokens)
    np.testing.assert_allclose(logits_with_state(decoder, tokens, ends, threads=threads), expected, atol=2e-4)
    plain = twinrun.Session(decoder.model().SerializeToString(), threads=threads)
    np.testing.assert_allclose(logits_by_plain_runs(plain, decoder, tokens, ends), expected, atol=2e-4)


@pytest.mark.parametrize("decoder", [*(Decoder(style, np.float16) for style in STYLES), Decoder(accuracy_level=4)])
def test_low_precisions_stay_close_to_float32(decoder):
    tokens = tokens_of(1, 23)
    expected = onnxruntime_logits(Decoder(accuracy_level=decoder.accuracy_level and 1), tokens)
    error = logits_with_state(decoder, tokens, [20, 21, 22, 23]) - expected
    assert np.linalg.norm(error) / np.linalg.norm(expected) < (5e-2 if decoder.accuracy_level else 3e-3)


@pytest.mark.parametrize(
    "decoder",
    [
        *map(Decoder, STYLES),
        Decoder("repeated", np.float16),
        Decoder(window=30),
        Decoder(accuracy_level=0),
        Decoder(dtype=np.float16, accuracy_level=4),
    ],
)
def test_a_token_has_the_same_bits_in_the_prompt_and_decoded(decoder):
    tokens = tokens_of(1, 103)
    whole = logits_with_state(decoder, tokens, [103], reproducible=True, threads=1)
    decoded = logits_with_state(decoder, tokens, [1, 2, 93, *range(94, 104)], reproducible=True, threads=2)
    assert whole.tobytes() == decoded.tobytes()


@pytest.mark.parametrize("style", STYLES)
def test_lengths_that_do_not_fit_are_refused_while_decoding(style):
    decoder, tokens = Decoder(style), tokens_of(1, 6)
    session = twinrun.Session(decoder.model().SerializeToString(), independent_dims=True)
    _, *present = session.run(None, token_feeds(tokens, 0, 4) | decoder.first_past())
    past = dict(zip(BINDINGS.values(), present, strict=True))
    (expected,) = session.run(["logits"], token_feeds(tokens, 4, 5) | past)
    shorter = past | {"past_key_values.1.value": past["past_key_values.1.value"][:, :, :2].copy()}
    with pytest.raises(twinrun.ModelError, match="node"):
        session.run(None, token_feeds(tokens, 4, 5) | shorter)
    if style != "standard":
        with pytest.raises(twinrun.ModelError, match="node"):
            session.run(None, token_feeds(tokens, 4, 5) | past | {"attention_mask": np.ones((1, 6), np.int64)})
    np.testing.assert_array_equal(session.run(["logits"], token_feeds(tokens, 4, 5) | past)[0], expected)


def test_a_state_as_wide_as_the_mask_is_long_is_still_checked():
    text = """(float[1, T, 2] past, float[1, 1, 2] key, float[N, W] rows, float[1, 8] row) => (present, more) {
        present = Concat<axis = 1>(past, key) more = Concat<axis = 0>(rows, row) }"""
    session = twinrun.StatefulSession(parse(text).SerializeToString(), {"present": "past", "more": "rows"})
    session.set_state("past", random(1, 99, 2))
    session.set_state("rows", random(4, 100))
    with pytest.raises(twinrun.ModelError, match="may differ only on axis 0"):
        session.run(None, {"key": random(1, 1, 2), "row": random(1, 8)})


def test_a_merged_decoder_keeps_its_state_and_verifies():
    model = merged_attention().SerializeToString()
    session, peer = twinrun.StatefulSession(model, {"present": "past"}), onnxruntime.InferenceSession(model)
    past = random(1, 2, 0, 64)
    for step, length in enumerate([5, 1, 3]):
        feed = {"x": random(1, 2, length, 64, seed=step), "use_cache_branch": np.array([step > 0])}
        (y,), report = session.verify_run(model, feed, steps=True)
        expected, past = peer.run(None, feed | {"past": past})
        np.testing.assert_allclose(y, expected, atol=1e-5)
        np.testing.assert_allclose(session.state("past"), past, atol=1e-5)
        assert report.ok
        assert ("copy.append" in {each.kernel for each in report.steps}) == (step > 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("by_words", [False, True])
def test_tied_embeddings_in_external_data(dtype, by_words, tmp_path):
    """The stored table is given back while it is packed, unless the model lives on."""
    table, kind = random(9001, 40, dtype=dtype), "float" if dtype == np.float32 else "float16"
    rows, columns = ("table", "turned") if by_words else ("turned", "table")
    text = f"""(int64[N] ids, {kind}[1, T, 2] past, {kind}[1, 1, 2] key) => (y, present) {{
        present = Concat<axis = 1>(past, key) turned = Transpose(table)
        x = Gather({rows}, ids) y = MatMul(x, {columns}) }}"""
    file = tmp_path / "model.onnx"
    onnx.save(parse(text, table=table if by_words else table.T.copy()), file, save_as_external_data=True)
    ids, key = np.arange(0, 9001, 500), random(1, 1, 2, dtype=dtype)
    model = twinrun.load(file)
    for source in (file, model, model):
        (y,) = twinrun.Session(source).run(["y"], {"ids": ids, "past": key, "key": key})
        expected = np.float64(table[ids]) @ table.T
        np.testing.assert_allclose(y, expected, atol=1e-5, rtol=1e-3 if dtype == np.float16 else 1e-5)


def as_from_bfloat16(array):
    return (array.view(np.uint32) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize("kernels", [{}, {"MatMul": "matmul.packed"}, {"MatMul": "matmul.paired"}])
def test_tied_embeddings_that_came_from_bfloat16(kernels, tmp_path):
    table = as_from_bfloat16(random(9001, 40))
    text = """(int64[N] ids, float[1, T, 2] past, float[1, 1, 2] key) => (x, y, present) {
        present = Concat<axis = 1>(past, key) turned = Transpose(table)
        x = Gather(table, ids) y = MatMul(x, turned) }"""
    onnx.save(parse(text, table=table), tmp_path / "model.onnx", save_as_external_data=True)
    feed = {"ids": np.arange(0, 9001, 500), "past": random(1, 1, 2), "key": random(1, 1, 2)}
    x, y = twinrun.Session(tmp_path / "model.onnx", kernels=kernels).run(["x", "y"], feed)
    np.testing.assert_array_equal(x, table[feed["ids"]])
    np.testing.assert_allclose(y, np.float64(x) @ table.T, atol=1e-5)


@pytest.mark.parametrize("last", [0.5, 0, 1 + 2**-8, 2**-130, np.inf])
@pytest.mark.parametrize("transposed", [0, 1])
def test_float32_weights_are_held_in_16_bits_only_where_that_is_exact(last, transposed):
    w, bias = as_from_bfloat16(random(257, 257)), random(257)
    w[-1, -1] = last
    model = parse(
        f"(float[M, 257] x) => (y) {{ g = Gemm<transB = {transposed}>(x, w, bias) y = Relu(g) }}", w=w, bias=bias
    )
    session = twinrun.Session(model)
    for rows in (1, 8, 9, 70):
        x = random(rows, 257, seed=rows)
        expected = np.maximum(np.float64(x) @ (w.T if transposed else w) + bias, 0)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=3e-5)
    report = twinrun.verify(model, {"x": x})
    assert report.ok
    assert ("matmul.halves" in [step.kernel for step in report.steps]) == (last in (0.5, 0))


@pytest.mark.parametrize(("terms", "columns"), [(96, 130), (515, 200), (1100, 145)])
@pytest.mark.parametrize("threads", [1, 3])
def test_float16_weights_take_any_number_of_rows(terms, columns, threads):
    w = random(terms, columns, dtype=np.float16)
    w[:, 7] = 0
    text = f"""(float16[M, {terms}] x, float16[1, T, 2] past, float16[1, 1, 2] key) => (y, present) {{
        present = Concat<axis = 1>(past, key) y = MatMul(x, w) }}"""
    model, key = parse(text, w=w).SerializeToString(), random(1, 1, 2, dtype=np.float16)
    # Forced, it pairs its terms on any processor.
    for kernels in ({}, {"MatMul": "matmul.halves"}):
        session = twinrun.Session(model, threads=threads, kernels=kernels)
        for rows in (1, 8, 9, 32, 300):
            feed = {"x": random(rows, terms, dtype=np.float16, seed=rows), "past": key, "key": key}
            np.testing.assert_allclose(session.run(["y"], feed)[0], np.float64(feed["x"]) @ w, rtol=6e-4, atol=1e-4)
        assert twinrun.verify(model, feed, threads=threads, kernels=kernels).ok
