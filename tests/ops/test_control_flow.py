"""If, Loop and Scan."""

import numpy as np
import pytest
from support.checks import check, check_refused
from support.models import ints, parse, random


def test_branches_read_outer_values_that_nothing_else_does():
    text = """(bool c, float[N,40] x) => (z) {
        r = Relu(x)
        y = If(c) <then_branch = a () => (float[N,40] t) { t = MatMul(r, w) },
                   else_branch = b () => (float[N,40] e) { e = Sub(x, r) }>
        z = Add(y, x) }"""
    feeds = [{"c": np.array(c), "x": random(n, 40)} for c, n in ((True, 2), (False, 2), (True, 3))]
    check(parse(text, w=random(40, 40)), feeds, atol=1e-5)


@pytest.mark.parametrize(
    ("formal", "step"),
    [
        ("float[?, ?] h", "Identity(x)"),
        ("float[?, ?] h", "Add(h, x)"),
        ("float h", "Add(h, x)"),
    ],
)
def test_a_carried_value_need_not_have_its_declared_rank(formal, step):
    text = f"""(float[2,3] x) => (y) {{
        y = Loop(trips, "", zero) <body = b (int64 i, bool c, {formal}) => (bool d, g) {{
            d = Identity(c)  g = {step} }}> }}"""
    x = random(2, 3)
    check(parse(text, trips=np.int64(3), zero=np.float32(0)), {"x": x}, x if step == "Identity(x)" else 3 * x)


def test_a_branch_may_return_an_outer_value():
    text = """(bool c, float[500] x) => (z) {
        r = Neg(x)
        y = If(c) <then_branch = a () => (r) {}, else_branch = b () => (w) {}>
        s = Abs(x)  t = Mul(s, s)  z = Add(y, t) }"""
    w = random(1)
    feeds = [{"c": np.array(c), "x": random(500)} for c in (True, False, True)]
    check(parse(text, w=w), feeds, lambda c, x: (-x if c else w) + x * x)


@pytest.mark.parametrize("dims", ["3,1", "3,N"])
def test_the_branch_not_taken_may_be_invalid(dims):
    text = f"""(float[{dims}] x) => (z) {{
        n = Shape<start=1>(x)  c = Equal(n, one)
        y = If(c) <then_branch = a () => (t) {{ t = Squeeze(x, one) }},
                   else_branch = b () => (e) {{ e = Reshape(x, six) }}>
        z = Neg(y) }}"""
    feeds = [{"x": random(3, n)} for n in ((1, 2) if "N" in dims else (1,))]
    check(parse(text, one=ints(1), six=ints(6)), feeds, lambda x: -x.ravel())


def test_branches_of_different_ranks():
    text = """(bool c, float[2,3] x) => (z) {
        y = If(c) <then_branch = a () => (t) { t = ReduceSum<keepdims=0>(x) }, else_branch = b () => (x) {}>
        z = Neg(y) }"""
    feeds = [{"c": np.array(c), "x": random(2, 3)} for c in (True, False)]
    check(parse(text), feeds, lambda c, x: -(x.sum() if c else x))


@pytest.mark.parametrize("formals", ["int64 i, bool go, float[2] v", "int64[1] i, bool[1] go, float[N] v", "i, go, v"])
def test_loop_of_any_number_of_trips(formals):
    text = f"""(int64 trips, bool start, float[2] x) => (last, all) {{
        last, all = Loop(trips, start, x) <body = g ({formals}) => (go, next, piece) {{
            f = Cast<to=1>(i)  next = Add(v, f)  piece = Neg(next) }}> }}"""

    def expected(trips, start, x):
        values = x + np.cumsum(np.arange(trips if start else 0, dtype=np.float32))[:, None]
        return [values[-1] if len(values) else x, -values]

    runs = ((3, True), (0, True), (-1, True), (3, False), (1, True))
    check(parse(text), [{"trips": np.int64(n), "start": np.array(s), "x": random(2)} for n, s in runs], expected)


def test_a_carried_value_outgrows_its_declared_size():
    text = """(float[1] x) => (z) {
        y = Loop("", yes, x) <body = g (int64 i, bool go, float[1] v) => (bool more, float[2] next) {
            next = Concat<axis=0>(v, x)  n = Size(next)  more = Less(n, five) }>
        z = Neg(y) }"""
    check(parse(text, yes=True, five=np.int64(5)), {"x": random(1)}, lambda x: -np.tile(x, 5))


@pytest.mark.parametrize(("inputs", "trips"), [('four, ""', 4), ("four, yes", 1), ('"", ""', 1)])
def test_only_a_for_loop_ignores_the_condition_of_its_body(inputs, trips):
    text = f"() => (y) {{ y = Loop({inputs}) <body = g (int64 i, bool go) => (no, i) {{ no = Not(yes) }}> }}"
    check(parse(text, four=np.int64(4), yes=True), {}, np.arange(trips))


def test_nested_bodies_capture_from_every_level():
    text = """(float[3] x) => (y) {
        r = Abs(x)
        y = Loop(four, yes, x) <body = outer (int64 i, bool go, float[3] v) => (bool go2, float[3] next) {
            go2 = Identity(go)
            next = Loop(i, go, v) <body = inner (int64 j, bool on, float[3] u) => (bool on2, float[3] sum) {
                on2 = Identity(on)  c = Less(j, one)
                term = If(c) <then_branch = a () => (float[3] t) { t = Mul(r, v) },
                              else_branch = b () => (float[3] e) { e = Mul(r, w) }>
                sum = Add(u, term) }> }> }"""
    check(parse(text, four=np.int64(4), one=np.int64(1), yes=True, w=random(3, seed=1)), {"x": random(3)})


SCAN_BODY = (
    "body = g (float[2] s, float[2] a) => (float[2] next, float[2] piece) { next = Add(s, a)  piece = Neg(next) }"
)


@pytest.mark.parametrize("reads_backwards", [0, 1])
@pytest.mark.parametrize("writes_backwards", [0, 1])
def test_scan_axes_and_directions(reads_backwards, writes_backwards):
    text = f"""(float[2] s0, float[2,T] x) => (last, all) {{
        last, all = Scan(s0, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[1], {SCAN_BODY},
            scan_input_directions=[{reads_backwards}], scan_output_directions=[{writes_backwards}]> }}"""

    def expected(s0, x):
        sums = s0[:, None] + np.cumsum(x[:, ::-1] if reads_backwards else x, 1)
        return [s0 + x.sum(1), -(sums[:, ::-1] if writes_backwards else sums)]

    check(parse(text), [{"s0": random(2), "x": random(2, length)} for length in (4, 0, 1)], expected)


def batched_scan(direction):
    text = f"""(int64[B] lengths, float[B,2] s0, float[B,3,2] x) => (last, all) {{
        last, all = Scan(lengths, s0, x) <num_scan_inputs=1, directions=[{direction}], {SCAN_BODY}> }}"""
    return parse(text, opset=8)


def batch_of(*lengths):
    return {"lengths": ints(*lengths), "s0": random(len(lengths), 2), "x": random(len(lengths), 3, 2)}


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_8_stops_at_the_length_of_each_row(direction):
    check(batched_scan(direction), batch_of(2, 3, 1))


def test_scan_8_without_iterations():
    check(batched_scan(0), [batch_of(0, 0), batch_of()], lambda lengths, s0, x: [s0, np.zeros_like(x)])


def test_scan_8_refuses_a_length_past_the_end():
    check_refused(batched_scan(0), batch_of(4), "Scan", "length 4")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("c = Less(x, x)  y = If(c) <then_branch = a () => (x) {}, else_branch = b () => (x) {}>", "one element"),
        ("y, z = If(yes) <then_branch = a () => (x, x) {}, else_branch = b () => (x) {}>", "else_branch has 1"),
        ("y = Loop(two, yes, x) <body = g (i, go) => (go, x) {}>", "takes 2 inputs"),
        ("y = Loop(two, yes, x) <body = g (i, go, v) => (v, v) {}>", "one bool"),
        ("y = Loop(two, yes, x) <body = g (i, go, int32[2] v) => (go, v) {}>", "int32"),
        ("z, y = Loop(two, yes, x) <body = g (i, go, v) => (go, w, v) { w = Concat<axis=0>(v, v) }>", "cannot join"),
        ("y = Scan(x, x) <num_scan_inputs=1, body = g (s, a) => (w) { w = Concat<axis=0>(s, s) }>", "should be"),
        ("y = Scan(x, three) <num_scan_inputs=2, body = g (a, b) => (a) {}>", "size 3"),
        ("y = Scan(x) <num_scan_inputs=2, body = g (a) => (a) {}>", "num_scan_inputs"),
    ],
)
def test_refusals(nodes, reason):
    model = parse(f"(float[2] x) => (y) {{ {nodes} }}", yes=True, two=np.int64(2), three=random(3))
    check_refused(model, {"x": random(2)}, reason)
