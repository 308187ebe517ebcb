"""Sequences and optionals."""

import numpy as np
import pytest
from support.checks import check, check_refused
from support.models import ints, parse, random


def test_items_outlive_the_memory_that_they_were_computed_in():
    text = """(float[2,300] x) => (y) {
        empty = SequenceEmpty()
        all = Loop(three, yes, empty) <body = g (int64 i, bool go, seq(float) items) => (go, more) {
            f = Cast<to=1>(i)  scaled = Mul(x, f)  more = SequenceInsert(items, scaled, front)  unused = Neg(scaled) }>
        y = ConcatFromSequence<axis=-1, new_axis=1>(all) }"""
    model = parse(text, three=np.int64(3), yes=True, front=np.int32(0))
    check(model, [{"x": random(2, 300, seed=seed)} for seed in (0, 1)], lambda x: np.stack([2 * x, x, 0 * x], -1))


@pytest.mark.parametrize(("split", "cuts"), [(np.int32(2), [2, 4]), (ints(0, 5, 0), [0, 5])])
def test_split_into_uneven_or_empty_pieces(split, cuts):
    text = """(string[1,5] x) => (seq(string) pieces, y) {
        pieces = SplitToSequence<axis=1, keepdims=0>(x, split)  y = ConcatFromSequence<axis=1>(pieces) }"""
    x = np.array([list("abcde")], object)
    check(parse(text, split=split), {"x": x}, [np.split(x, cuts, 1), x])


def test_map_captures_and_may_have_nothing_to_do():
    text = """(float[N,2] x, float[2] w) => (seq(int32) y) {
        rows = SplitToSequence<keepdims=0>(x)
        y = SequenceMap(rows) <body = g (row) => (whole) { scaled = Mul(row, w)  whole = Cast<to=6>(scaled) }> }"""
    feeds = [{"x": random(n, 2), "w": np.float32([100, 10])} for n in (3, 0)]
    check(parse(text), feeds, lambda x, w: [list(np.int32(x * w))])


def test_one_compiled_model_takes_an_optional_with_and_without_its_element():
    text = """(optional(float[2]) maybe) => (y) {
        c = OptionalHasElement(maybe)
        y = If(c) <then_branch = a () => (t) { x = OptionalGetElement(maybe)  t = Neg(x) },
                   else_branch = b () => (fallback) {}>}"""
    feeds = [{"maybe": value} for value in (random(2), None, random(2, seed=1))]
    check(parse(text, fallback=random(3)), feeds, lambda maybe: random(3) if maybe is None else -maybe)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("s = SequenceConstruct(x, x)  y = SequenceAt(s, two)", "index 2"),
        ("s = SequenceEmpty()  y = SequenceInsert(s, x, two)", "index 2"),
        ("s = SequenceEmpty()  y = SequenceErase(s)", "size 0"),
        ("s = SequenceEmpty()  y = SequenceInsert(s, two)", "one type"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis=0>(s)", "is empty"),
        ("s = SequenceConstruct(x, wide)  y = ConcatFromSequence<axis=0>(s)", "cannot join"),
        ("y = SequenceLength(x)", "must be a sequence"),
        ("y = SplitToSequence(x, lengths)", "do not split"),
        ("none = Optional<type=float[2]>()  y = OptionalGetElement(none)", "empty optional"),
    ],
)
def test_refusals(nodes, reason):
    model = parse(f"(float[2] x) => (y) {{ {nodes} }}", two=np.int64(2), lengths=ints(3, -1), wide=random(2, 2))
    check_refused(model, {"x": random(2)}, reason)
