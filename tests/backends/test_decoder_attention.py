"""Grouped heads, windows, soft caps and caches in the attention kernel, against NumPy."""

import numpy as np
import pytest
from support.checks import case_folder, check, check_node, check_refused, operators_in_plan
from support.command import twinrun
from support.models import ints, parse, random, single_node

i32 = np.int32
STRICT = ("--no-fallback", "--threads", 2)


def attend(q, k, v, visible, cap=0):
    k, v = (np.repeat(np.float64(x), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = np.float64(q) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp(cap * np.tanh(scores / cap) if cap else scores) * visible
    return (weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v).astype(q.dtype)


def merged(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


@pytest.mark.parametrize("seed", range(24))
def test_random_decoder_attention(seed):
    pick = np.random.default_rng(seed).choice
    batch, shared, group, size = (int(pick(each)) for each in ([1, 2], [1, 3], [1, 2, 7], [8, 20, 64, 80]))
    new, past, window = (int(pick(each)) for each in ([1, 1, 3, 7, 70], [0, 5, 64, 301], [-1, -1, 0, 40]))
    dtype, cap, has_mask = pick([np.float32, np.float32, np.float16]), float(pick([0, 0, 1.5])), pick([0, 0, 1])
    q = random(batch, shared * group, new, size, dtype=dtype, low=-3, high=3)
    k, v = (random(batch, shared, past + new, size, dtype=dtype, seed=each) for each in (1, 2))
    ahead = np.arange(past + new) - np.arange(past, past + new)[:, None]
    mask = random(batch, 1, new, past + new) > -0.5 if has_mask else None
    visible = (ahead <= 0) & (window < 0 or ahead >= -window) & (mask if has_mask else True)
    inputs = [q, k[:, :, past:], v[:, :, past:], mask, k[:, :, :past], v[:, :, :past]]
    node = {"is_causal": 1, "left_window_size": window, "softcap": cap, "opset": 25}
    tolerance = 1e-3 if dtype == np.float16 else 1e-5
    check_node("Attention", inputs, [attend(q, k, v, visible, cap), k, v], atol=tolerance, options=STRICT, **node)


@pytest.mark.parametrize("new", [1, 20])
def test_what_no_query_sees_in_a_cache_may_be_anything(new):
    total, window = 130, 25
    q, k, v = random(1, 4, new, 16), random(1, 2, total, 16), random(1, 2, total, 16, seed=1)
    ahead = np.arange(total) - np.arange(total - new, total)[:, None]
    expected = merged(attend(q, k, v, (ahead <= 0) & (ahead > -window)))
    pasts = np.full((2, 1, 2, 200, 16), np.nan, np.float32)
    seen = slice(total - new - window + 1, total - new)
    pasts[:, :, :, seen] = k[:, :, seen], v[:, :, seen]
    inputs = [merged(q), merged(k[:, :, -new:]), merged(v[:, :, -new:]), *pasts, i32([total - 1]), i32(total)]
    node = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": window, "domain": "com.microsoft"}
    check_node("GroupQueryAttention", inputs, expected, options=STRICT, **node)


def test_a_later_value_that_is_not_finite_reaches_every_causal_query():
    q, k, v = (random(1, 1, 200, 16, seed=seed) for seed in range(3))
    expected = attend(q, k, v, np.tri(200))
    v[0, 0, -1, 3] = expected[..., 3] = np.nan
    check_node("Attention", [q, k, v], expected, is_causal=1, opset=23, options=STRICT)


@pytest.mark.parametrize(("total", "new"), [(3, 3), (7, 1), (8, 1), (9, 2), (12, 1), (30, 11), (20, 20)])
def test_a_windowed_cache_drops_its_oldest_tokens(total, new):
    window, capacity = 4, 7
    q, k, v = random(1, 2, new, 16), random(1, 1, total, 16), random(1, 1, total, 16, seed=1)

    def cache_after(x, tokens):
        """As the operator's specification lays it out."""
        stride = capacity - window + 1
        held = tokens if tokens <= capacity else tokens - stride * -((capacity - tokens) // stride)
        return np.pad(x[:, :, tokens - held : tokens], [(0, 0), (0, 0), (0, capacity - held), (0, 0)])

    ahead = np.arange(total) - np.arange(total - new, total)[:, None]
    expected = [merged(attend(q, k, v, (ahead <= 0) & (ahead > -window))), cache_after(k, total), cache_after(v, total)]
    inputs = [merged(x[:, :, -new:]) for x in (q, k, v)] + [cache_after(x, total - new) for x in (k, v)]
    node = {"num_heads": 2, "kv_num_heads": 1, "local_window_size": window, "sliding_window_cache": 1}
    check_node("GroupQueryAttention", [*inputs, i32([total - 1]), i32(total)], expected, domain="com.microsoft", **node)


@pytest.mark.parametrize("queries", [1, 30])
def test_a_soft_cap_that_is_spelled_out_is_fused(queries):
    q, k, v = random(1, 2, queries, 16, low=-9, high=9), random(1, 2, 40, 16), random(1, 2, 40, 16, seed=1)
    text = f"""(float[1, 2, {queries}, 16] q, float[1, 2, 40, 16] k, float[1, 2, 40, 16] v, float[40] mask) => (y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale) d = Div(s, cap) h = Tanh(d)
        c = Mul(h, cap) m = Add(c, mask) w = Softmax(m) y = MatMul(w, v) }}"""
    model, visible = parse(text, scale=np.float32(0.25), cap=np.float32(2)), np.arange(40) < 21
    feeds = {"q": q, "k": k, "v": v, "mask": np.float32(np.where(visible, 0, -1e9))}
    check(model, feeds, attend(q, k, v, visible, cap=2))
    assert operators_in_plan(model) == ["FusedAttention"]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("pairs", [3, 16, 21])
def test_rotary_kernel(pairs, interleaved):
    x, angles, positions = random(2, 3, 5, 48), random(9, pairs, low=0, high=6), np.int64([[8, 0, 1, 2, 2]])
    first = np.s_[..., : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    second = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]
    turned, expected = (x[first] + 1j * x[second]) * np.exp(1j * angles[positions[0]]), x.copy()
    expected[first], expected[second] = turned.real, turned.imag
    inputs = [x, np.cos(angles), np.sin(angles), positions]
    model = single_node("RotaryEmbedding", inputs, interleaved=interleaved, rotary_embedding_dim=2 * pairs, opset=23)
    for options in ((), ("--disable-rewrite", "share-rotary-angles")):
        check(*model, expected, options=("--no-fallback", *options))


def test_a_huge_soft_cap_changes_nothing():
    q, k, v = (random(1, 1, 9, 64, seed=seed) for seed in range(3))
    check_node("Attention", [q, k, v], attend(q, k, v, True), softcap=1e36, atol=1e-5, opset=23)


@pytest.mark.parametrize("copy", ["Tile", "Expand"])
def test_a_mask_is_not_repeated_for_each_head(copy):
    q, k, v = (random(2, 3, 20, 16, seed=seed) for seed in range(3))
    visible = np.tri(20, dtype=bool) & (random(2, 1, 1, 20) > -0.7) | np.eye(20, dtype=bool)
    text = f"""(float[B, N, 48] q, float[B, T, 48] k, float[B, T, 48] v, float[B, 1, N, L] mask) => (y) {{
        all = {copy}(mask, heads) y = com.microsoft.MultiHeadAttention<num_heads = 3>(q, k, v, , , all) }}"""
    model = parse(text, heads=np.int64([1, 3, 1, 1]))
    feeds = {"q": merged(q), "k": merged(k), "v": merged(v), "mask": np.float32(np.where(visible, 0, -1e9))}
    check(model, feeds, merged(attend(q, k, v, visible)))
    assert copy not in operators_in_plan(model)
    check_refused(model, feeds | {"mask": feeds["mask"][..., :1].copy()}, "node")


@pytest.mark.parametrize(
    "softmax",
    [
        "s = Add(p, mask) f = Cast<to = 1>(s) e = Softmax(f) w = Cast<to = 10>(e)",
        "s = Add(p, mask) e = Softmax(s) f = Cast<to = 1>(e) w = Cast<to = 10>(f)",
        "f = Cast<to = 1>(p) m = Cast<to = 1>(mask) s = Add(f, m) e = Softmax(s) w = Cast<to = 10>(e)",
    ],
)
def test_float16_attention_with_its_own_casts_is_fused(softmax):
    q, k, v = (random(1, 2, 30, 16, dtype=np.float16, seed=seed) for seed in range(3))
    kind = "float16[1, 2, 30, 16]"
    model = parse(f"""({kind} q, {kind} k, {kind} v, float16[30, 30] mask) => (y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) {softmax} y = MatMul(w, v) }}""")
    feeds = {"q": q, "k": k, "v": v, "mask": np.float16(np.where(np.tri(30), 0, -6e4))}
    check(model, feeds, attend(4 * q, k, v, np.tri(30)), atol=2e-3)
    assert "Softmax" not in operators_in_plan(model)
    with case_folder(model, [(feeds, [])]) as folder:
        twinrun("verify", folder / "model.onnx", "--input-dir", folder / "test_data_set_0")


def test_float32_attention_that_rounds_on_purpose_is_not_fused():
    model = parse("""(float[2, 9, 8] q, float[2, 8, 9] k, float[2, 9, 8] v) => (y) {
        p = MatMul(q, k) e = Softmax(p) h = Cast<to = 10>(e) w = Cast<to = 1>(h) y = MatMul(w, v) }""")
    assert "Softmax" in operators_in_plan(model)


def test_heads_are_not_repeated_where_the_length_is_a_sum_of_sizes():
    """As torch.onnx.export writes it."""
    text = """(float[1, 4, N, 16] q, float[1, 2, T, 16] past, float[1, 2, N, 16] new) => (y, present) {
        present = Concat<axis = 2>(past, new) old = Shape<start = 2, end = 3>(past) more = Shape<start = 2, end = 3>(q)
        length = Add(old, more) apart = Unsqueeze(present, axis) five = Concat<axis = 0>(split, length, size)
        copies = Expand(apart, five) four = Concat<axis = 0>(joined, length, size) k = Reshape(copies, four)
        y = Attention(q, k, k) }"""
    model = parse(text, opset=23, axis=ints(2), split=ints(1, 2, 2), joined=ints(1, 4), size=ints(16))
    q, k = random(1, 4, 3, 16), random(1, 2, 12, 16)
    check(model, {"q": q, "past": k[:, :, :9], "new": k[:, :, 9:]}, [attend(q, k, k, True), k])
    assert "Expand" not in operators_in_plan(model)
