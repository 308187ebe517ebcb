"""Small models whose numbers ask for far more than their tensors hold. Fuzzing found each kind."""

import numpy as np
import pytest
from support.command import BACKENDS, refusal
from support.models import ints, parse, single_node

HUGE = 2**40
ONES = np.ones((1, 1, 3, 3), np.float32)
OUTSIZED = {
    "resize": parse('(float[1,2,4,9] x) => (y) { y = Resize<mode = "cubic">(x, "", "", s) }', s=ints(1, 2, HUGE, 20)),
    "padded conv": parse(
        "(float[1,1,6,6] x) => (y) { p = Pad(x, pads)  y = Conv(p, w) }", pads=ints(0, 0, 0, 0, 0, 0, 2**29, 0), w=ONES
    ),
    "padded pool": parse(
        "(float[1,1,6,6] x) => (y) { p = Pad(x, pads)  y = MaxPool<kernel_shape = [3, 3]>(p) }",
        pads=ints(0, 0, 2**35, 0, 0, 0, 0, 0),
    ),
    "padded groups": parse(
        "(float[1,4,9] x) => (y) { y = Conv<group = 2, pads = [1000000000, 1000000000]>(x, w) }",
        w=np.ones((6, 2, 3), np.float32),
    ),
    "wide window": parse(
        "(float[1,1,400,400] x) => (y) { y = MaxPool<kernel_shape = [400, 400], pads = [399, 399, 399, 399]>(x) }"
    ),
    "wide transposed window": parse("(float[1,1,50000] x, float[1,1,50000] w) => (y) { y = ConvTranspose(x, w) }"),
    "long attention": parse("(float[1,1,50000,1] x) => (y) { y = Attention(x, x, x) }", opset=23),
    "dense samples": parse(
        "(float[1,1,9,9] x, float[1,4] r) => (y) { y = RoiAlign<sampling_ratio = 16000>(x, r, i) }", i=ints(0)
    ),
    "empty attention": parse(f"(float[0,1,{HUGE},1] x) => (y) {{ y = Attention(x, x, x) }}", opset=23),
    "empty rows": parse(f"(float[{HUGE},0] x, float[0] w) => (y) {{ y = LayerNormalization(x, w) }}"),
    "empty pieces": parse(f"(float[{HUGE},0] x) => (y) {{ y = SplitToSequence(x) }}"),
    "empty slices": parse(f"(float[{HUGE},0] x) => (y) {{ y = Unique<axis = 0>(x) }}"),
}
# The fast backend has no table for these: it works in tiles, or has nothing to write.
NEED_NO_ROOM_ON_CPU = {"long attention", "empty attention", "empty rows"}


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, b) for name in OUTSIZED for b in BACKENDS if b != "cpu" or name not in NEED_NO_ROOM_ON_CPU],
)
def test_working_space_is_refused_before_it_is_taken(name, backend, saved):
    line = refusal("run", saved(OUTSIZED[name]), "--backend", backend, "--max-memory", "50MB")
    assert "memory limit of 52428800 bytes" in line


@pytest.mark.parametrize("backend", BACKENDS)
def test_without_a_limit_the_machine_is_one(backend, saved):
    assert "does not fit in this machine" in refusal("run", saved(OUTSIZED["resize"]), "--backend", backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("position", [6, 7], ids=["scale", "zero point"])
@pytest.mark.parametrize(("op", "shape"), [("QLinearMatMul", (3, 3)), ("QLinearConv", (1, 1, 3, 3))])
def test_a_quantized_result_needs_one_scale_and_zero_point(op, shape, position, backend, saved):
    data, scale, zero = np.ones(shape, np.uint8), np.float32(1), np.uint8(0)
    inputs = [data, scale, zero, data, scale, zero, scale, zero]
    inputs[position] = np.zeros(0, inputs[position].dtype)
    model, _ = single_node(op, inputs, constants=range(1, 6))
    assert f"'x{position}' has shape [0]; expected one element" in refusal("run", saved(model), "--backend", backend)
