"""The plan, the profile and `--no-fallback` tell what ran, also where a kernel refuses a shape."""

import numpy as np
import pytest
from support.checks import check
from support.command import refusal, twinrun, twinrun_json
from support.models import ints, parse, random

QUICK = ("--runs", 1)
# A node, the kernel that is planned for it, and lengths of x that this takes and refuses.
PICKY = {
    "ReduceSum": ("y = ReduceSum(x, last)", "reduce.highway", 3, 0),
    "Pad": ("y = Pad(x, cut)", "pad.strided", 5, 2),
    "MaxPool": ("y = MaxPool<kernel_shape=[2], dilations=[3], pads=[1,1]>(x)", "pool.highway", 9, 2),
}
CONSTANTS = {"last": ints(2), "cut": ints(0, 0, -2, 0, 0, 3)}


def shown(steps, op):
    (step,) = (step for step in steps if step["op"] == op)
    return step["backend"], step["kernel"]


def planned(model, op, *options):
    return shown(twinrun_json("inspect", model, "--plan", *options)["plan"], op)


def profiled(model, op, *options):
    return shown(twinrun_json("bench", model, "--profile", *QUICK, *options)["results"][0]["profile"], op)


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("op", PICKY)
def test_a_refused_shape_shows_as_the_reference_kernel(saved, op, is_declared):
    node, kernel, taken, refused = PICKY[op]
    for length, ran in [(taken, ("cpu", kernel)), (refused, ("interpreter", "reference"))]:
        model = saved(f"(float[1,2,{length if is_declared else 'L'}] x) => (y) {{ {node} }}", **CONSTANTS)
        sizes = () if is_declared else ("--shape", f"x=1x2x{length}")
        assert planned(model, op, *sizes) == profiled(model, op, *sizes) == ran
        for command in [("run",), ("inspect", "--plan")]:
            if length == taken:
                twinrun(*command, model, *sizes, "--no-fallback")
            else:
                line = refusal(*command, model, *sizes, "--no-fallback")
                assert "fallback is off" in line
                assert kernel in line
        twinrun("run", model, *sizes, "--no-fallback", "--backend", "cpu,interpreter")


def test_a_refusal_that_only_a_run_can_tell(saved, tmp_path):
    model = saved("(float[2,4] x, int64[4] pads) => (y) { y = Pad(x, pads) }")
    np.save(tmp_path / "pads.npy", ints(0, -4, 0, 3))
    inputs = ("--input", f"pads={tmp_path}/pads.npy")
    assert profiled(model, "Pad", *inputs) == ("interpreter", "reference")
    assert "fallback is off" in refusal("run", model, *inputs, "--no-fallback")


def test_the_profile_names_the_convolution_that_took_over_from_winograd(saved, tmp_path):
    model = saved("(float[1,16,16,16] x) => (y) { y = Conv(x, w) }", w=random(16, 16, 3, 3))
    assert profiled(model, "Conv") == ("cpu", "conv.winograd4")
    np.save(tmp_path / "x.npy", np.full((1, 16, 16, 16), np.inf, np.float32))
    assert profiled(model, "Conv", "--input", f"x={tmp_path}/x.npy") == ("cpu", "conv.direct")


def test_a_kernel_that_has_packed_its_weights_still_takes_empty_data():
    text = "(float[1, 2, 1, L] x) => (y) { y = ConvTranspose<output_padding = [0, 1]>(x, w, b) }"
    bias = random(3)
    check(parse(text, w=random(2, 3, 1, 1), b=bias), {"x": random(1, 2, 1, 0)}, bias.reshape(1, 3, 1, 1))
