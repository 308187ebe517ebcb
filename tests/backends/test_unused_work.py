"""Work whose result no output depends on is left out, and no bit changes."""

import numpy as np
import pytest
from support.checks import onnxruntime_outputs, outputs_of, plan_of
from support.faulty import faulty, with_inputs
from support.models import ints, parse, random

WIDTH, LOWEST = 32, np.finfo(np.float32).min
LENGTHS = np.array([3, 20, 9, 1, 12])
KEEPS_ALL = ("--disable-rewrite", "skip-unused-rows")
HEADS = {
    "first": "y = Gather<axis = 1>(x2, zero)",
    "last": "y = Slice(x2, minus_one, far, one)",
    "mean": "column = Unsqueeze(kept, minus_one)  weighted = Mul(x2, column)  y = ReduceSum(weighted, one)",
    "all": "y = Identity(x2)",
}


def layer(n):
    return """
        q# = MatMul(x#, wq#)  k# = MatMul(x#, wk#)  v# = MatMul(x#, wv#)
        qs# = Reshape(q#, split)  ks# = Reshape(k#, split)  vs# = Reshape(v#, split)
        qt# = Transpose<perm = [0, 2, 1, 3]>(qs#)  kt# = Transpose<perm = [0, 2, 3, 1]>(ks#)
        vt# = Transpose<perm = [0, 2, 1, 3]>(vs#)
        s# = MatMul(qt#, kt#)  m# = Add(s#, mask)  p# = Softmax(m#)  a# = MatMul(p#, vt#)
        at# = Transpose<perm = [0, 2, 1, 3]>(a#)  j# = Reshape(at#, joined)
        o# = MatMul(j#, wo#)  r# = Add(o#, x#)  n# = LayerNormalization(r#, scale)
        f# = MatMul(n#, wf#)  g# = Add(f#, n#)  NEXT = Tanh(g#)
    """.replace("#", str(n)).replace("NEXT", f"x{n + 1}")


def encoder(head, padding=0.0, spread=1.0):
    table = random(10, WIDTH)
    table[0] = padding
    weights = {
        f"w{kind}{n}": np.roll(random(WIDTH, WIDTH), ord(kind) + 40 * n) * np.float32(spread if kind == "k" else 1) / 6
        for kind in "qkvof"
        for n in range(2)
    }
    text = f"""(int64[B, S] ids, float[B, 1, Q, S] mask, float[B, S] kept) => (y) {{
        x0 = Gather(table, ids) {layer(0)} {layer(1)} {HEADS[head]} }}"""
    return parse(
        text,
        table=table,
        scale=random(WIDTH),
        split=ints(0, 0, 2, WIDTH // 2),
        joined=ints(0, 0, WIDTH),
        zero=np.int64(0),
        one=ints(1),
        minus_one=ints(-1),
        far=ints(2**62),
        **weights,
    )


def padded(barred=LOWEST, lengths=LENGTHS, queries=1):
    kept = np.arange(20) < lengths[:, None]
    ids = np.where(kept, np.arange(kept.size).reshape(kept.shape) % 9 + 1, 0)
    mask = np.where(kept, 0, barred).astype(np.float32)[:, None, None].repeat(queries, 2)
    return {"ids": ids, "mask": mask, "kept": kept.astype(np.float32)}


def check_both_ways(model, feeds, *options, atol=2e-4):
    (y,) = outputs_of(model, feeds, *options)
    assert y.tobytes() == outputs_of(model, feeds, *options, *KEEPS_ALL)[0].tobytes()
    np.testing.assert_allclose(y, onnxruntime_outputs(model, feeds)[0], atol=atol)
    return y


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("barred", "queries"), [(LOWEST, 1), (-np.inf, 20), (-1e4, 1), (-2, 1)])
@pytest.mark.parametrize("head", HEADS)
def test_padded_sentences_give_the_same_bits(head, barred, queries, threads):
    check_both_ways(encoder(head), padded(barred, queries=queries), "--threads", threads)


@pytest.mark.parametrize("head", ["first", "mean"])
def test_they_do_in_int16_too(head):
    check_both_ways(encoder(head), padded(), "--precision", "i16", atol=0.05)


@pytest.mark.parametrize(
    ("head", "expected"),
    [("all", {"k0", "v0", "k1", "v1"})]
    + [(head, {a + n for a in "qkvof" for n in "01"}) for head in ("first", "mean")],
)
def test_the_plan_says_which_layers_skip(head, expected):
    assert {step["nodes"][0] for step in plan_of(encoder(head)) if step["note"] == "skips unused rows"} == expected


@pytest.mark.parametrize("head", ["first", "mean"])
@pytest.mark.parametrize("padding", [np.nan, np.inf])
def test_padding_that_is_not_finite_still_spoils_its_sentence(head, padding):
    y = check_both_ways(encoder(head, padding), padded())
    assert list(np.isnan(y).any(-1).ravel()) == list(LENGTHS < 20)


def test_a_score_may_outweigh_its_mask():
    model = encoder("first", padding=random(WIDTH), spread=1e5)
    assert not np.allclose(check_both_ways(model, padded(-1e4), atol=0.05), check_both_ways(model, padded(), atol=0.05))


@pytest.mark.parametrize("barred", [LOWEST, -np.inf])
def test_a_sentence_of_only_padding_attends_to_all_of_it(barred):
    check_both_ways(encoder("first", padding=random(WIDTH)), padded(barred, np.array([3, 0, 9])))


def test_a_padded_query_that_is_all_masked_spoils_the_next_layer():
    feeds = padded(-np.inf, queries=20)
    feeds["mask"][0, :, -1] = -np.inf
    assert list(np.isnan(check_both_ways(encoder("first"), feeds)).any(-1)) == [True, False, False, False, False]


def test_pooling_may_count_what_attention_masks():
    feeds = padded()
    feeds["kept"][:, 15] = 0.5
    check_both_ways(encoder("mean", padding=random(WIDTH)), feeds)


@pytest.mark.parametrize("shape", [(1, 9), (4, 1), (4, 9)])
def test_rows_that_are_broadcast_are_used_by_every_position(shape):
    text = """(float[A, B, 6] a, float[4, 9, 5] b) => (y) {
        p = MatMul(a, w)  s = Add(p, b)  y = Gather<axis = 1>(s, at) }"""
    check_both_ways(parse(text, w=random(6, 5), at=ints(3, -1)), {"a": random(*shape, 6), "b": random(4, 9, 5)})


def test_the_padding_leaves_no_sign_on_a_sum_of_zeros():
    text = f"""(int64[B, S] ids, float[B, S] kept) => (y) {{
        x = Gather(table, ids)  a = MatMul(x, w)  b = MatMul(x, u)  r = Relu(b)  x2 = Mul(a, r)  {HEADS["mean"]} }}"""
    weights = {"table": random(10, 8), "w": random(8, 64), "u": random(8, 64, seed=1)}
    feeds = padded()
    del feeds["mask"]
    assert (check_both_ways(parse(text, one=ints(1), minus_one=ints(-1), **weights), feeds) == 0).any()


def test_verify_names_a_step_that_is_wrong_only_when_it_skips(saved, tmp_path):
    arguments = ("verify", saved(encoder("first")), *with_inputs(tmp_path, *padded().values()))
    assert faulty("", *arguments, runs="skipping")["first_wrong"] is None
    report = faulty("v1", *arguments, runs="skipping", status=1)
    assert report["first_wrong"]["nodes"] == ["v1"]


def attention(q, k, v, mask):
    feeds = {"q": q, "k": k, "v": v, "mask": mask.astype(np.float32)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    model = parse(f"""({inputs}) => (y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)
        m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v) }}""")
    (y,) = outputs_of(model, feeds, "--threads", 3)
    np.testing.assert_allclose(y, onnxruntime_outputs(model, feeds)[0], atol=2e-4)
    return y


QUERY, KEY = np.ogrid[:150, :203]
MASKS = {
    "causal": KEY <= QUERY,
    "window": (KEY <= QUERY + 50) & (KEY > QUERY + 20),
    "padded": np.stack([KEY < 37, KEY > 129])[:, None],
}


@pytest.mark.parametrize("barred", [LOWEST, -np.inf, -1e4])
@pytest.mark.parametrize("kind", MASKS)
def test_attention_gives_the_same_bits_without_its_masked_keys(kind, barred):
    q, k, v = random(2, 2, 150, 8), random(2, 2, 203, 8), random(2, 2, 203, 5)
    # The weights of this mask are 0 as well, but it is too weak for any key to be left out.
    weak = attention(q, k, v, np.where(MASKS[kind], 0, -900))
    np.testing.assert_array_equal(attention(q, k, v, np.where(MASKS[kind], 0, barred)), weak)


@pytest.mark.parametrize(("spoilt", "value"), [("k", np.nan), ("k", 1e6), ("v", np.inf), ("mask", np.nan)])
def test_attention_leaves_out_no_key_that_counts_in_spite_of_its_mask(spoilt, value):
    feeds = {"q": random(1, 2, 150, 8), "k": random(1, 2, 203, 8), "v": random(1, 2, 203, 5)}
    feeds["mask"] = np.where(KEY < 37, 0, -1e4)
    clean = attention(**feeds)
    feeds[spoilt][(0, 190) if spoilt == "mask" else (0, 1, 190, 0)] = value
    assert not np.allclose(attention(**feeds), clean)
