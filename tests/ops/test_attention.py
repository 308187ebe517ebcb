"""The standard's Attention and RotaryEmbedding."""

import numpy as np
import pytest
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node


def plain_attention(q, k, v, bias=0):
    scores = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias)
    return (scores / scores.sum(-1, keepdims=True) @ v).astype(q.dtype)


@pytest.mark.parametrize("opset", [23, 24])
def test_a_decoder_layer_runs_at_any_batch_and_length(opset):
    model = parse(
        """(float[B,S,16] q, float[B,S,8] k, float[B,S,8] v, bool[B,1,S,T] mask, int64[B,S] at,
            float[B,2,P,4] past_k, float[B,2,P,4] past_v) => (y, present_k, present_v) {
            turned_q = RotaryEmbedding<num_heads=4>(q, cosines, sines, at)
            turned_k = RotaryEmbedding<num_heads=2, interleaved=1>(k, cosines, sines, at)
            y, present_k, present_v = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(
                turned_q, turned_k, v, mask, past_k, past_v) }""",
        opset,
        cosines=random(9, 2),
        sines=random(9, 2, seed=1),
    )

    def step(batch, length, past):
        mask = random(batch, 1, length, past + length) > -0.5
        mask[..., 0] = True
        return {
            "q": random(batch, length, 16),
            "k": random(batch, length, 8),
            "v": random(batch, length, 8, seed=1),
            "mask": mask,
            "at": random(batch, length, dtype=np.int64, low=0, high=9),
            "past_k": random(batch, 2, past, 4),
            "past_v": random(batch, 2, past, 4, seed=1),
        }

    check(model, [step(2, 3, 0), step(2, 1, 3), step(1, 2, 5)])


@pytest.mark.parametrize("as_bool", [True, False])
def test_a_query_that_sees_no_key_gives_zeros(as_bool):
    q, k, v = random(1, 2, 2, 4), random(1, 2, 3, 4), random(1, 2, 3, 5)
    visible = np.array([[True, False, True], [False, False, False]])
    bias = np.where(visible, 0, -np.inf).astype(np.float32)
    expected = plain_attention(q, k, v, bias[0])
    expected[:, :, 1] = 0
    check_node("Attention", [q, k, v, visible if as_bool else bias], expected, opset=23)


def test_a_query_that_sees_no_key_sees_no_infinite_value_either():
    q, k, v = random(1, 1, 1, 4), random(1, 1, 3, 4), np.full((1, 1, 3, 2), np.inf, np.float32)
    check_node("Attention", [q, k, v, np.zeros((1, 3), bool)], np.zeros((1, 1, 1, 2), np.float32), opset=23)


def test_a_short_mask_broadcasts_in_opset_23_and_hides_keys_in_24():
    q, k, v, mask = random(1, 2, 2, 4), random(1, 2, 3, 4), random(1, 2, 3, 5), random(2, 1)
    check_node("Attention", [q, k, v, mask], plain_attention(q, k, v), opset=23)
    check_node("Attention", [q, k, v, mask], plain_attention(q, k[:, :, :1], v[:, :, :1]), opset=24)


def attention_in_a_window(q, k, v, first_positions, counts, before=np.inf, after=np.inf):
    """The rule of ONNX's pull request 8068: query i is at first_position + i. One that sees nothing gives zeros."""
    keys = np.arange(k.shape[2])
    ahead = keys - np.arange(q.shape[2])[:, None] - np.reshape(first_positions, (-1, 1, 1, 1))
    visible = (-before <= ahead) & (ahead <= after) & (keys < np.reshape(counts, (-1, 1, 1, 1)))
    sees = visible.any(-1, keepdims=True)
    return np.where(sees, plain_attention(q, k, v, np.where(visible | ~sees, 0, -np.inf)), 0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("queries", [1, 3])
def test_causal_queries_are_the_last_valid_tokens_of_a_static_cache(queries, dynamic):
    q, k, v, counts = random(4, 2, queries, 4), random(4, 1, 6, 4), random(4, 1, 6, 5), ints(6, 4, 2, 0)
    expected = attention_in_a_window(q, k, v, counts - queries, counts, after=0)
    check_node("Attention", [q, k, v, None, None, None, counts], expected, opset=24, is_causal=1, dynamic=dynamic)


@pytest.mark.parametrize(
    ("attributes", "window"),
    [
        ({"left_window_size": 1, "is_causal": 1}, {"before": 1, "after": 0}),
        ({"left_window_size": 0, "right_window_size": 1}, {"before": 0, "after": 1}),
        ({"left_window_size": -1, "right_window_size": 2}, {"after": 2}),
        ({"left_window_size": 2**63 - 1}, {}),
    ],
)
def test_windows_follow_the_position_of_the_query(attributes, window):
    q, k, v, counts = random(2, 2, 3, 4), random(2, 2, 6, 4), random(2, 2, 6, 5), ints(5, 2)
    for inputs, first, valid in [
        ([q, k, v], 0, 6),
        ([q, k[:, :, :1], v[:, :, :1]], 0, 1),
        ([q, k[:, :, 2:], v[:, :, 2:], None, k[:, :, :2], v[:, :, :2]], 2, 6),
        ([q, k, v, None, None, None, counts], counts - 3, counts),
    ]:
        check_node("Attention", inputs, attention_in_a_window(q, k, v, first, valid, **window), opset=25, **attributes)


def test_float64_keeps_its_precision_and_nan_stays_in_its_row():
    q, k, v = (random(1, 2, 3, 4, dtype=np.float64, seed=seed) for seed in range(3))
    q[0, 1, 2, 0] = np.nan
    check_node("Attention", [q, k, v], plain_attention(q, k, v), opset=23, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 2, 3), (1, 0, 3), (1, 2, 0)])
def test_empty_operands(batch, queries, keys):
    inputs = [random(batch, queries, 8), random(batch, keys, 4), random(batch, keys, 3)]
    expected = np.zeros((batch, queries, 6), np.float32)
    check_node("Attention", inputs, expected, q_num_heads=2, kv_num_heads=1, is_causal=1, opset=23)


QKV = [random(1, 2, 3, 4)] * 3
TABLES = [random(5, 2)] * 2


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Attention", [random(1, 3, 3, 4), *QKV[1:]], {}, "do not fit"),
        ("Attention", [*QKV[:2], random(1, 2, 2, 4)], {}, "do not fit"),
        ("Attention", [*QKV, random(3, 4)], {}, "does not broadcast"),
        ("Attention", [*QKV, None, QKV[0]], {}, "together"),
        ("Attention", [random(1, 3, 8)] * 3, {"q_num_heads": 3, "kv_num_heads": 1}, "do not make 3 heads"),
        ("Attention", QKV, {"is_causal": 2}, "expected 0 or 1"),
        ("Attention", QKV, {"softcap": -1.0}, "softcap is -1"),
        ("Attention", QKV, {"left_window_size": -2}, "expected -1 or more"),
        ("RotaryEmbedding", [QKV[0], *TABLES, ints(0, 1, 5)[None]], {}, "out of range"),
        ("RotaryEmbedding", [QKV[0], *TABLES, ints(0, 1, 2)[None]], {"rotary_embedding_dim": 6}, "cannot turn"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, opset=25, **attributes), op, words)
