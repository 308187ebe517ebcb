"""bench and verify with --prompt and --generate."""

import numpy as np
import onnx
import pytest
from support.checks import plan_of
from support.command import DIGITS, refusal, twinrun, twinrun_json
from support.decoders import HIDDEN, LAYERS, Decoder
from support.faulty import faulty
from support.models import parse, random

DECODERS = [
    Decoder(accuracy_level=4, window=5),
    Decoder(dtype=np.float16, accuracy_level=4),
    Decoder("repeated"),
    Decoder("repeated", np.float16),
    Decoder("standard"),
]


def saved(decoder, folder):
    onnx.save(decoder.model(), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_token_is_verified(decoder, tmp_path):
    report = twinrun_json("verify", saved(decoder, tmp_path), "--prompt", 9, "--generate", 2, "--no-fallback")
    assert [run["name"] for run in report["input_sets"]] == ["the prompt", "token 1", "token 2"]
    attention = [step for step in report["steps"] if step["kernel"] == "attention.tiled"]
    assert [step["checked"] for step in attention] == [True] * LAYERS


@pytest.mark.parametrize("decoder", DECODERS)
def test_no_step_copies_the_keys_for_each_head_or_the_embeddings(decoder):
    plan = plan_of(decoder.model())
    assert not {"Expand", "Softmax", "SeenKeys", "KeyMask"} & {step["op"] for step in plan}
    assert "gather.packed" in {step["kernel"] for step in plan}
    assert ("matmul.halves" in {step["kernel"] for step in plan}) == (decoder == Decoder("repeated", np.float16))


@pytest.mark.parametrize(
    ("node", "kernel", "fault"),
    [("a1", "copy.append", "element"), ("a0", "gather.copy", "element"), ("g1", "matmul.blocks_int8", "block")],
    ids=["cache", "angles", "block scale"],
)
def test_a_planted_fault_is_named(node, kernel, fault, tmp_path):
    arguments = "verify", saved(Decoder(accuracy_level=4), tmp_path), "--prompt", 9, "--generate", 2
    report = faulty(node, *arguments, fault=fault, factor=1.01, env={"TWINRUN_FAULTY_KERNEL": kernel}, status=1)
    assert node in report["first_wrong"]["nodes"]
    assert report["first_wrong"]["kernel"] == kernel


def test_bench_gives_the_speed_of_the_prompt_and_of_decoding(tmp_path):
    file = saved(Decoder(), tmp_path)
    (row,) = twinrun_json("bench", file, "--prompt", 8, "--generate", 3, "--runs", 1, "--profile")["results"]
    assert row["prompt_tokens_per_second"] == pytest.approx(8000 / row["time_to_first_token_ms"])
    assert row["decode_tokens_per_second"] > 0
    assert row["peak_rss_mb"] > 0
    assert f"float32[1, 1, {HIDDEN}]" in {step["result"] for step in row["profile"]}
    assert "prompt tokens/s" in twinrun("bench", file, "--prompt", 8, "--runs", 1).stdout


@pytest.mark.parametrize("style", ["group_query", "repeated", "standard"])
def test_all_decoded_tokens_share_one_schedule(style, tmp_path):
    arguments = "bench", saved(Decoder(style), tmp_path), "--prompt", 4, "--generate", 20, "--runs", 1
    assert twinrun(*arguments, env={"TWINRUN_LOG": "debug"}).stderr.count("scheduled") == 2


def test_a_prompt_may_come_from_a_file(tmp_path):
    np.save(tmp_path / "ids.npy", np.int64([[3, 1, 4, 9999]]))
    arguments = "verify", saved(Decoder(), tmp_path), "--input", f"input_ids={tmp_path / 'ids.npy'}", "--prompt"
    assert twinrun_json(*arguments, 3)["generated_inputs"] == []
    assert "9999" in refusal(*arguments, 4)
    assert "only 4" in refusal(*arguments, 5)


def test_another_kind_of_model_is_refused():
    assert "input_ids" in refusal("bench", DIGITS / "model.onnx", "--prompt", 4)


def test_outputs_that_differ_harmlessly_share_a_line(tmp_path):
    text = twinrun("verify", saved(Decoder(accuracy_level=4), tmp_path), "--prompt", 9).stdout
    assert text.count("rounding edge") > 2
    assert text.count("not a fault") == 1


def test_an_encoders_cache_is_as_long_as_its_states(tmp_path):
    text = """(int64[1, N] input_ids, float[1, E, 4] states, float[1, T, 4] "past_key_values.0.decoder.key",
               float[1, E, 4] "past_key_values.0.encoder.key") =>
              (logits, "present.0.decoder.key", "present.0.encoder.key") {
        x = Gather(words, input_ids) "present.0.decoder.key" = Concat<axis = 1>("past_key_values.0.decoder.key", x)
        "present.0.encoder.key" = Neg(states) logits = Relu(x) }"""
    onnx.save(parse(text, words=random(256, 4)), tmp_path / "model.onnx")
    report = twinrun_json("verify", tmp_path / "model.onnx", "--prompt", 3, "--generate", 1, "--dim", "E=7")
    assert "float32[1, 7, 4]" in {step["result"] for step in report["steps"]}
