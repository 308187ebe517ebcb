"""A cache that a program feeds back through plain `run`."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.decoders import BINDINGS, HEAD_SIZE, KV_HEADS, WORDS, Decoder, merged_attention, token_feeds
from support.models import parse, random

import twinrun
import twinrun.onnxruntime

GROWING = """(float[B, 3, T, 64] past, float[B, 3, N, 64] new) => (present, total) {
    present = Concat<axis = 2>(past, new) total = ReduceSum<keepdims = 0>(present, axes) }"""


class Loop:
    """Feeds each `present` back, beside NumPy."""

    def __init__(self, length=800, **options):
        self.session = twinrun.Session(parse(GROWING, axes=np.int64([2])), **options)
        self.past = self.expected = random(2, 3, length, 64)
        self.steps = 0

    def step(self, count=1):
        for _ in range(count):
            self.steps += 1
            new = random(2, 3, 1, 64, seed=self.steps)
            self.past, total = self.session.run(None, {"past": self.past, "new": new})
            self.expected = np.concatenate([self.expected, new], axis=2)
            np.testing.assert_array_equal(self.past, self.expected)
            np.testing.assert_allclose(total, self.expected.sum(2), atol=1e-3)
        return self.past.ctypes.data


def test_it_stays_where_it_is():
    loop = Loop()
    address = loop.step(4)
    assert [loop.step() for _ in range(5)] == [address] * 5


def test_it_may_come_back_as_another_object():
    loop = Loop()
    address = loop.step(4)
    loop.past = np.from_dlpack(loop.past)[...]
    assert loop.step() == address


def test_a_small_one_is_dense():
    loop = Loop(length=5)
    loop.step(6)
    assert loop.past.flags.c_contiguous


def test_a_program_that_keeps_every_cache_gets_separate_dense_arrays():
    loop, kept = Loop(), []
    for _ in range(6):
        loop.step()
        kept.append(loop.past)
    assert all(each.flags.c_contiguous and not np.shares_memory(each, kept[-1]) for each in kept[:-1])


def test_a_kept_cache_keeps_its_values_and_can_go_another_way():
    loop = Loop()
    loop.step(5)
    kept, values = loop.past, loop.expected
    loop.step(3)
    assert not np.shares_memory(kept, loop.past)
    first, first_values = loop.past, loop.expected
    loop.past, loop.expected = kept, values
    loop.step(4)
    np.testing.assert_array_equal(kept, values)
    np.testing.assert_array_equal(first, first_values)


@pytest.mark.parametrize(
    "change", [lambda x: x[:, :, :-2], lambda x: x[::-1], lambda x: x[[1, 0]], lambda x: np.multiply(x, 2, out=x)]
)
def test_a_program_may_cut_reorder_or_overwrite_it(change):
    loop = Loop()
    loop.step(5)
    loop.past, loop.expected = change(loop.past), change(loop.expected)
    loop.step(5)


def test_a_run_that_fails_loses_nothing():
    loop = Loop()
    loop.step(5)
    with pytest.raises(twinrun.UsageError, match="new"):
        loop.session.run(None, {"past": loop.past, "new": random(2, 3, 1, 5)})
    loop.step(2)


@pytest.mark.parametrize("style", ["group_query", "repeated", "standard"])
def test_a_decoder_gives_the_logits_of_onnxruntime(style):
    batch, held = 4, 300
    tokens = random(batch, held + 6, dtype=np.int64, low=0, high=WORDS)
    sessions = [
        twinrun.Session(Decoder(style).model().SerializeToString(), fallback=False),
        onnxruntime.InferenceSession(Decoder().model().SerializeToString()),
    ]
    first = {name: random(batch, KV_HEADS, held, HEAD_SIZE, seed=i) for i, name in enumerate(BINDINGS.values())}
    pasts = [first, first]
    for at in range(held, held + 6):
        ours, theirs = (s.run(None, token_feeds(tokens, at, at + 1) | p) for s, p in zip(sessions, pasts, strict=True))
        pasts = [dict(zip(BINDINGS.values(), outputs[1:], strict=True)) for outputs in (ours, theirs)]
        for got, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(got, expected, atol=2e-4)
    assert not ours[1].flags.c_contiguous


def test_a_cache_inside_an_if_grows_in_place():
    model = merged_attention().SerializeToString()
    ours, theirs = twinrun.Session(model), onnxruntime.InferenceSession(model)
    past, addresses = random(1, 2, 0, 64), []
    for step, length in enumerate([2100, 1, 1, 1, 1, 1]):
        feed = {"x": random(1, 2, length, 64, seed=step), "past": past, "use_cache_branch": np.array([step > 0])}
        y, past = ours.run(None, feed)
        for got, expected in zip((y, past), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)
        addresses.append(past.ctypes.data)
    assert addresses[-1] == addresses[-2]


def test_a_cache_may_be_read_after_its_if():
    model = parse("""(float[1, 2, T, 4] past, float[1, 2, N, 4] new, bool later) => (present, y) {
        present = If<then_branch = a () => (float[1, 2, U, 4] p) { p = Concat<axis = 2>(past, new) },
                     else_branch = b () => (float[1, 2, N, 4] q) { q = Identity(new) }>(later)
        y = Neg(present) }""")
    session, all_tokens = twinrun.StatefulSession(model, {"present": "past"}), random(1, 2, 6, 4)
    for first in (0, 3):
        (y,) = session.run(None, {"new": all_tokens[:, :, first : first + 3], "later": np.array(first > 0)})
        np.testing.assert_array_equal(y, -all_tokens[:, :, : first + 3])


def test_an_inner_if_with_too_few_results_is_refused_when_it_runs():
    model = parse("""(float[1, 2, T, 4] x, bool c) => (y) {
        y = If<then_branch = a () => (float[1, 2, T, 4] q) {
                   p, q = If<then_branch = d () => (r) { r = Neg(x) }, else_branch = e () => (s) { s = Abs(x) }>(c) },
               else_branch = b () => (float[1, 2, T, 4] t) { t = Neg(x) }>(c) }""")
    with pytest.raises(twinrun.ModelError, match="2 outputs"):
        twinrun.Session(model).run(None, {"x": random(1, 2, 3, 4), "c": np.array(True)})


def test_the_address_of_an_ortvalue_is_that_of_dense_data():
    session = twinrun.onnxruntime.InferenceSession(parse(GROWING, axes=np.int64([2])).SerializeToString())
    tokens = random(2, 3, 806, 64)
    value = twinrun.onnxruntime.OrtValue.ortvalue_from_numpy(tokens[:, :, :800])
    for at in range(800, 806):
        binding = session.io_binding()
        binding.bind_input("past", "cpu", 0, np.float32, value.shape(), value.data_ptr())
        binding.bind_cpu_input("new", tokens[:, :, at : at + 1])
        binding.bind_output("present")
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], tokens[:, :, : at + 1])


def test_growing_does_not_take_a_session_past_its_memory_limit():
    loop = Loop(length=2800, max_memory=12 << 20)
    loop.step(6)
    assert loop.past.flags.c_contiguous


def decoded_in_one_buffer(module, model, tokens):
    """As onnxruntime-genai does it. Returns the logits of each run, and the caches."""
    session = module.InferenceSession(model.SerializeToString())
    caches = {name: np.full((len(tokens), KV_HEADS, 12, HEAD_SIZE), 7, np.float32) for name in BINDINGS}
    logits = []
    for first, end in [(0, 5), (5, 6), (6, 7), (7, 8), (6, 7)]:
        binding = session.io_binding()
        for name, value in token_feeds(tokens, first, end).items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("logits")
        for present, past in BINDINGS.items():
            shared = module.OrtValue.ortvalue_from_numpy(caches[present])
            binding.bind_ortvalue_input(past, shared)
            binding.bind_ortvalue_output(present, shared)
        session.run_with_iobinding(binding)
        logits.append(binding.copy_outputs_to_cpu()[0])
    return np.concatenate(logits, axis=1), np.stack(list(caches.values()))


@pytest.mark.parametrize("batch", [1, 2])
def test_one_buffer_is_both_past_and_present(batch):
    model, tokens = Decoder().model(), np.random.default_rng(0).integers(WORDS, size=(batch, 8))
    ours, theirs = (decoded_in_one_buffer(module, model, tokens) for module in (twinrun.onnxruntime, onnxruntime))
    assert (ours[1][..., 8:, :] == 7).all()
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_past_that_another_node_reads_is_overwritten_last():
    model = Decoder().model()
    model.graph.node.append(onnx.helper.make_node("Max", ["past_key_values.0.key", "present.0.key"], ["most"]))
    model.graph.output.append(onnx.ValueInfoProto(name="most"))
    session = twinrun.onnxruntime.InferenceSession(model.SerializeToString())
    caches = {name: np.full((1, KV_HEADS, 4, HEAD_SIZE), 70, np.float32) for name in BINDINGS.values()}
    binding = session.io_binding()
    for name, value in (token_feeds(np.int64([[1, 2]]), 0, 2) | caches).items():
        binding.bind_cpu_input(name, value)
    cache = caches["past_key_values.0.key"]
    binding.bind_output("most")
    binding.bind_ortvalue_output("present.0.key", twinrun.onnxruntime.OrtValue.ortvalue_from_numpy(cache))
    session.run_with_iobinding(binding)
    assert (binding.copy_outputs_to_cpu()[0] == 70).all()
    assert (cache[:, :, :2] < 70).all()
