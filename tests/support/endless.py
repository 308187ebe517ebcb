"""Models that never end, or that ask for a great deal of memory."""

from support.models import ints, parse


def endless_loop():
    return parse("""(float[1] x) => (y) {
        go = Constant<value = bool {1}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] w) { w = Neg(v) }> }""")


def growing_loop():
    return parse("""(float[1] x) => (y) {
        go = Constant<value = bool {1}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, float[N] v) => (bool c, float[M] w) {
            w = Concat<axis = 0>(v, v) }> }""")


def huge_expand(source):
    """Makes 800 MB of the input `x`, or in constant folding of the constant `w`."""
    text = f"(float[1] x) => (y) {{ big = Expand({source}, size)  top = ArgMax(big)  y = Gather(x, top) }}"
    return parse(text, w=ints(1).astype("float32"), size=ints(200_000_000))


def slow_constant():
    """Its folding takes minutes."""
    text = "(float[1] x) => (y) { a = Expand(w, size)  p = MatMul(a, a)  s = ReduceSum(p)  y = Add(x, s) }"
    return parse(text, w=ints(1).astype("float32"), size=ints(7000, 7000))
