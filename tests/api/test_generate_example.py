import numpy as np
import onnx
from support.checks import onnxruntime_outputs
from support.command import twinrun
from support.models import ints, parse, random

# One layer of attention. Only the last position's scores are used, so it needs no causal mask.
DECODER = """(int64[1, S] input_ids, int64[1, T] attention_mask, float[1, 2, P, 8] "past_key_values.0.key")
    => (logits, "present.0.key") {
    e = Gather(table, input_ids)  split = Reshape(e, heads)  q = Transpose<perm = [0, 2, 1, 3]>(split)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", q)
    k = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(q, k)  shares = Softmax(scores)  mixed = MatMul(shares, "present.0.key")
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)  flat = Reshape(back, joined)  logits = MatMul(flat, words) }"""


def test_the_example_gives_the_tokens_of_a_run_without_a_cache(tmp_path):
    weights = {"table": random(50, 16), "words": random(16, 50)}
    model = parse(DECODER, heads=ints(1, -1, 2, 8), joined=ints(1, -1, 16), **weights)
    onnx.save(model, tmp_path / "model.onnx")
    tokens, empty = [3, 41, 7], np.zeros((1, 2, 0, 8), np.float32)
    for _ in range(40):
        feeds = {"input_ids": ints(tokens), "attention_mask": ints([1]), "past_key_values.0.key": empty}
        tokens.append(int(onnxruntime_outputs(model, feeds)[0][0, -1].argmax()))
    assert len(set(tokens[3:])) > 3
    printed = twinrun(tmp_path / "model.onnx", 40, *tokens[:3], program="twinrun-generate").stdout
    assert list(map(int, printed.split())) == tokens[3:]
