"""ONNX Runtime's attention operators, against ONNX Runtime, and against NumPy where its releases differ."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto
from support.checks import check, check_node, check_refused, onnxruntime_outputs
from support.models import ints, parse, quantized, random, single_node

check_op = partial(check_node, domain="com.microsoft")
op_model = partial(single_node, domain="com.microsoft")
i32 = np.int32
X, WEIGHTS, BIAS = random(2, 3, 8), random(8, 24), random(24)
Q, K, V = random(2, 3, 8), random(2, 4, 8), random(2, 4, 12)


def split_heads(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def attend(q, k, v, visible=True):
    """Takes [batch, heads, length, head size], and merges the heads of the result."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    weights = np.exp(np.float64(q) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])) * visible
    y = weights / weights.sum(-1, keepdims=True) @ v
    return np.float32(y.swapaxes(1, 2).reshape(q.shape[0], q.shape[2], -1))


@pytest.mark.parametrize(
    "mask", [None, i32([3, 1]), i32([3, 2, 1, 0]), i32([[1, 0, 1], [0, 1, 1]]), i32(random(2, 3, 3) > -0.5)]
)
def test_attention_masks(mask):
    check_op("Attention", [X, WEIGHTS, BIAS, mask], num_heads=2, constants=[1, 2], mask_filter_value=-3.0)


def test_attention_with_a_past():
    inputs = [X, WEIGHTS, BIAS, i32([[1, 0, 1, 1, 1], [1, 1, 1, 0, 1]]), random(2, 2, 2, 2, 4)]
    check_op("Attention", inputs, num_heads=2, unidirectional=1, outputs=2, constants=[1, 2], dynamic=True)


def test_attention_with_wider_values_and_a_bias_on_scores():
    inputs = [X, random(8, 28), random(28), i32([2, 3]), None, random(1, 2, 3, 3)]
    check_op("Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)


@pytest.mark.parametrize("per_column", [(), (24,)])
def test_quantized_attention(per_column):
    scales = [np.float32(0.01), random(*per_column, low=0.002, high=0.004)]
    zero_points = [np.uint8(120), quantized(*per_column)]
    inputs = [quantized(2, 3, 8), quantized(8, 24), BIAS, *scales, i32([5, 4]), *zero_points, random(2, 2, 2, 2, 4)]
    check_op("QAttention", inputs, num_heads=2, unidirectional=1, outputs=2)


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([Q, K, V], {"scale": 0.3}),
        ([Q, K, V, random(28), i32([4, 2]), random(2, 1, 3, 4)], {"dynamic": True}),
        ([Q, K, V, None, i32(random(2, 3, 4) > -0.5)], {"mask_filter_value": -2.0}),
        ([Q, random(2, 2, 5, 4), random(2, 2, 5, 4, seed=1), BIAS], {}),
        (
            [Q, X[::-1], -X, BIAS, i32([[1] * 5, [1, 0, 1, 1, 1]]), None, random(2, 2, 2, 4), -random(2, 2, 2, 4)],
            {"unidirectional": 1, "outputs": 3},
        ),
    ],
)
def test_multi_head_attention(inputs, attributes):
    check_op("MultiHeadAttention", inputs, num_heads=2, **attributes)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_single_unidirectional_query_sees_every_key(dynamic):
    expected = attend(*(split_heads(x, 2) for x in (Q[:, :1], K, V)))
    check_op("MultiHeadAttention", [Q[:, :1], K, V], expected, num_heads=2, unidirectional=1, dynamic=dynamic)


def test_multi_head_attention_gives_out_its_scores():
    model, feeds = op_model("MultiHeadAttention", [Q, K, K, None, None, random(1, 2, 3, 4)], num_heads=2, outputs=4)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check(model, feeds)


def test_multi_head_attention_with_packed_operands():
    """ONNX Runtime takes them only on a GPU, so it is given the same operands apart."""
    packed = random(2, 3, 2, 3, 4)
    apart = [packed[:, :, :, i].reshape(2, 3, 8) for i in range(3)]
    expected = onnxruntime_outputs(*op_model("MultiHeadAttention", [*apart, BIAS], num_heads=2))
    check_op("MultiHeadAttention", [packed, None, None, BIAS], expected, num_heads=2)
    check_op("MultiHeadAttention", [apart[0], packed[:, :, :, 1:], None, BIAS], expected, num_heads=2)


def group_query_inputs(length, totals, room, *extra):
    """Four query heads and two key heads of size 16. `totals` counts each sequence's tokens, the new ones included."""
    batch = len(totals)
    qkv = [random(batch, length, 64), random(batch, length, 32), random(batch, length, 32, seed=1)]
    past = [None if room is None else random(batch, 2, room, 16, seed=seed) for seed in range(2)]
    return [*qkv, *past, i32(totals) - 1, i32(max(totals)), *extra]


GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
TABLES = [random(12, 8), random(12, 8, seed=1)]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        (group_query_inputs(3, [3, 3], None), {"scale": 0.4, "softcap": 1.5}),
        (group_query_inputs(5, [5], 0, *TABLES), {"do_rotary": 1, "local_window_size": 2}),
        (group_query_inputs(1, [5, 2], 4, *TABLES), {"do_rotary": 1, "rotary_interleaved": 1, "dynamic": True}),
        (group_query_inputs(1, [3, 6], 9), {"local_window_size": 4}),
        (group_query_inputs(3, [7], 4, *TABLES, ints(9, 2, 4)[None]), {"do_rotary": 1}),
        (group_query_inputs(2, [6], 8, None, None, None, random(1, 1, 2, 6)), {"smooth_softmax": 1}),
        (group_query_inputs(1, [5, 5], 4, None, None, None, None, random(4)), {"qk_output": 2, "outputs": 4}),
        (group_query_inputs(3, [3], None), {"qk_output": 1, "outputs": 4}),
    ],
)
def test_group_query_attention(inputs, attributes):
    check_op("GroupQueryAttention", inputs, **GROUPS | attributes)


@pytest.mark.parametrize("attributes", [{}, {"causal": 1, "smooth_softmax": -1}, {"causal": 0}])
def test_no_token_sees_the_padding_of_a_prompt(attributes):
    inputs = group_query_inputs(4, [4, 2], None)
    q, k, v = map(split_heads, inputs[:3], (4, 2, 2))
    visible = (np.arange(4) < np.reshape([4, 2], (2, 1, 1, 1))) & (np.tri(4) >= attributes.get("causal", 1))
    check_op("GroupQueryAttention", inputs, [attend(q, k, v, visible), k, v], **GROUPS | attributes)


def test_a_window_in_a_padded_prompt():
    inputs = group_query_inputs(4, [4, 3], None)
    q, k, v = map(split_heads, inputs[:3], (4, 2, 2))
    visible = (np.arange(4) < np.reshape([4, 3], (2, 1, 1, 1))) * (np.tri(4) - np.tri(4, k=-2))
    check_op("GroupQueryAttention", inputs, [attend(q, k, v, visible), k, v], local_window_size=2, **GROUPS)


def turned(x, positions):
    cosines, sines = (table[positions][:, None] for table in TABLES)
    real, imaginary = np.split(x, 2, axis=-1)
    return np.concatenate([real * cosines - imaginary * sines, real * sines + imaginary * cosines], axis=-1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("length", "totals"), [(1, [6, 3]), (2, [5]), (6, [6, 6])])
def test_a_layer_with_no_keys_of_its_own_attends_to_a_shared_cache(length, totals, dynamic):
    q, _, _, *cache, last, total = group_query_inputs(length, totals, 6)
    cache = [x * (np.arange(6)[:, None] <= last.reshape(-1, 1, 1, 1)) for x in cache]
    positions = last[:, None] + 1 - length + np.arange(length)
    y = attend(turned(split_heads(q, 4), positions), *cache, np.arange(6) <= positions[:, None, :, None])
    empty = random(len(totals), 0, 32)
    inputs = [q, empty, empty, *cache, last, total, *TABLES]
    check_op("GroupQueryAttention", inputs, [y, *cache], do_rotary=1, dynamic=dynamic, **GROUPS)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_first_prompt_counts_on_from_the_first_position_id(dynamic):
    """As the operator's schema says: "the kernel uses only the first element"."""
    inputs = group_query_inputs(3, [3, 3], None, *TABLES, np.int64([[5, 9, 2], [7, 1, 3]]))
    q, k, v = map(split_heads, inputs[:3], (4, 2, 2))
    q, k = (turned(x, np.array([[5, 6, 7]])) for x in (q, k))
    check_op("GroupQueryAttention", inputs, [attend(q, k, v, np.tri(3)), k, v], do_rotary=1, dynamic=dynamic, **GROUPS)


def test_tables_whose_size_only_a_run_tells_may_turn_part_of_each_head():
    inputs = group_query_inputs(3, [3], None, *TABLES)
    check_op("GroupQueryAttention", inputs, do_rotary=1, dynamic=True, num_heads=2, kv_num_heads=1, outputs=3)


def test_packed_group_query_attention_decodes_step_by_step():
    model = parse(
        """(float[B,S,256] qkv, float[B,2,P,32] past_k, float[B,2,P,32] past_v, int32[B] last, int32 total)
            => (y, present_k, present_v) {
            y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
                qkv, "", "", past_k, past_v, last, total, cosines, sines) }""",
        cosines=TABLES[0],
        sines=TABLES[1],
    )

    def step(length, past):
        caches = {"past_k": random(2, 2, past, 32), "past_v": random(2, 2, past, 32, seed=1)}
        total = np.array(past + length, i32)
        return {"qkv": random(2, length, 256), **caches, "last": i32([total - 1] * 2), "total": total}

    check(model, [step(3, 0), step(1, 3), step(1, 4)])


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (random(2, 3, 32), ints(4), {}),
        (random(2, 2, 3, 16), ints(4), {"interleaved": 1}),
        (random(2, 3, 48), ints(0, 5, 2, 11, 1, 1).reshape(2, 3), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(x, positions, attributes):
    for dynamic in (False, True):
        check_op("RotaryEmbedding", [x, positions, *TABLES], dynamic=dynamic, **attributes)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("MultiHeadAttention", [Q, K, V], {"num_heads": 2, "unidirectional": 1}, "no one meaning"),
        (
            "GroupQueryAttention",
            [random(1, 2, 64), *group_query_inputs(3, [5], 2)[1:]],
            GROUPS,
            "as many as the queries, or none",
        ),
        ("GroupQueryAttention", group_query_inputs(2, [5], 3, *TABLES, [[4]]), GROUPS | {"do_rotary": 1}, "[1, 1]"),
        ("RotaryEmbedding", [random(1, 3, 32), [[4]], *TABLES], {}, "[1, 1]"),
        ("MultiHeadAttention", [Q, K, V, None, None, random(1, 2, 3, 2)], {"num_heads": 2}, "[1, 2, 3, 2]"),
    ],
)
def test_sizes_with_no_one_meaning_are_refused(op, inputs, attributes, words, dynamic):
    check_refused(*op_model(op, inputs, dynamic=dynamic, **attributes), op, words)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Attention", [X, WEIGHTS, BIAS, i32([1, 2, 3])], {"num_heads": 2}, "does not fit a batch of 2"),
        ("Attention", [X, WEIGHTS, BIAS], {"num_heads": 0}, "num_heads"),
        ("Attention", [X, WEIGHTS, BIAS], {"num_heads": 2, "past_present_share_buffer": 1}, "share_buffer"),
        ("MultiHeadAttention", [Q, K, V, None, i32([[1] * 3] * 2)], {"num_heads": 2}, "does not broadcast"),
        ("GroupQueryAttention", group_query_inputs(1, [7], 4), GROUPS, "total length is 7"),
        ("GroupQueryAttention", [*group_query_inputs(1, [9], 4)[:6], i32(5)], GROUPS, "cannot follow 8"),
        ("GroupQueryAttention", group_query_inputs(1, [5], 4), GROUPS | {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ("GroupQueryAttention", group_query_inputs(1, [5], 4), GROUPS | {"causal": 2}, "expected 0 or 1"),
        (
            "GroupQueryAttention",
            group_query_inputs(1, [5], 4),
            GROUPS | {"causal": 0, "local_window_size": 2},
            "needs causal = 1",
        ),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*op_model(op, inputs, **attributes), op, words)
