"""The rewrites that find spelled-out operators, and the look-alikes that they must leave."""

import numpy as np
from support.checks import plan_of
from support.models import ints, random
from support.pieces import Piece, check_pieces

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "root": np.sqrt(2),
    "inverse_root": np.sqrt(0.5),
    "cubic": 0.044715,
    "slope": np.sqrt(2 / np.pi),
    "epsilon": 1e-3,
}


def spelled(plan, body, data="float[3,5]", outputs="y", **values):
    """`body` may read the NUMBERS, and `last` for the last axis."""
    dtype = np.float64 if data.startswith("double") else np.float32
    constants = {name: dtype(number) for name, number in NUMBERS.items()} | {"last": ints(-1)}
    return Piece(plan, f"({data} x) => ({outputs}) {{ {body} }}", **(constants | values))


ERF = "s = Div(x, root) t = Erf(s) "
TANH = "k = Mul(c, cubic) u = Add(x, k) s = Mul(slope, u) t = Tanh(s) "
GATE = "g = Add(t, one) p = Mul(x, g) y = Mul(p, half)"
UNFUSED_GELU = "Div Erf Add Mul Mul"


def test_gelu_is_found_in_each_spelling():
    curves = [
        ERF,
        "s = Mul(inverse_root, x) t = Erf(s) ",
        "c = Pow(x, three) " + TANH,
        "q = Mul(x, x) c = Mul(x, q) " + TANH,
    ]
    gates = [GATE, "h = Mul(half, x) g = Add(one, t) y = Mul(h, g)", "g = Add(t, one) h = Mul(g, half) y = Mul(h, x)"]
    check_pieces(*(spelled("Gelu", curve + gate, x=random(3, 5, low=-4, high=4)) for curve in curves for gate in gates))


def test_gelu_look_alikes_stay():
    check_pieces(
        spelled(UNFUSED_GELU, ERF + GATE, root=np.float32(1.414)),
        spelled(UNFUSED_GELU, ERF + GATE, half=np.full((1, 1, 1), 0.5, np.float32)),
        spelled(UNFUSED_GELU, ERF + GATE, one=np.array([1, 1, 1, 1, 2], np.float32)),
        spelled(UNFUSED_GELU, ERF + GATE, data="float", half=np.array([0.5], np.float32)),
        spelled(UNFUSED_GELU, ERF + GATE, outputs="y, t"),
        spelled(UNFUSED_GELU + " Neg", ERF + GATE + " z = Neg(g)", outputs="y, z"),
        spelled(UNFUSED_GELU, "s = Div(root, x) t = Erf(s) " + GATE),
        spelled("Neg " + UNFUSED_GELU, "n = Neg(x) s = Div(n, root) t = Erf(s) " + GATE),
        spelled("Pow Mul Add Mul Tanh Add Mul Mul", "c = Pow(x, two) " + TANH + GATE),
        spelled("Pow Mul Add Mul Tanh Add Mul Mul", "c = Pow(x, three) " + TANH + GATE, data="double[3,5]"),
    )


def test_hard_swish():
    def piece(plan, nodes, top=6):
        numbers = {"zero": 0, "three": 3, "six": 6, "top": top}
        text = f"(float[3,37] x) => (y) {{ {nodes} }}"
        return Piece(plan, text, x=8 * random(3, 37), **{name: np.float32(value) for name, value in numbers.items()})

    gate = "a = Add(x, three) g = Clip(a, zero, top)"
    check_pieces(
        piece("HardSwish", f"{gate} m = Mul(x, g) y = Div(m, six)"),
        piece("HardSwish", f"{gate} d = Div(g, six) y = Mul(d, x)"),
        piece("HardSwish", "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)"),
        piece("HardSigmoid Mul", "g = HardSigmoid(x) y = Mul(x, g)"),
        piece("Add Clip Mul Div", f"{gate} m = Mul(x, g) y = Div(m, six)", top=5),
    )


def test_swish():
    check_pieces(
        spelled("Swish", "s = Sigmoid(x) y = Mul(x, s)"),
        spelled("Swish", "s = Sigmoid(x) y = Mul(s, x)"),
        spelled("Sigmoid Mul", "s = Sigmoid(x) y = Mul(x, s)", outputs="y, s"),
        spelled("Sigmoid Mul", "s = Sigmoid(x) y = Mul(x, s)", data="double[4]"),
        spelled("Sigmoid Mul", "s = Sigmoid(x) y = Mul(s, s)"),
        spelled("Neg Sigmoid Mul", "n = Neg(x) s = Sigmoid(n) y = Mul(x, s)"),
    )


def layer_norm(mean="(x, last)", variance="(q, last)", square="Pow(c, two)", divide="y = Div(c, d)"):
    return f"""m = ReduceMean{mean} c = Sub(x, m) q = {square} v = ReduceMean{variance}
               e = Add(v, epsilon) d = Sqrt(e) {divide}"""


def rms_norm(variance="(q, last)", divide="y = Div(x, d)"):
    return f"q = Pow(x, two) v = ReduceMean{variance} e = Add(epsilon, v) d = Sqrt(e) {divide}"


UNFUSED_RMS = "Pow ReduceMean Add Sqrt Div"
UNFUSED_LAYER = "ReduceMean Sub " + UNFUSED_RMS


def test_normalizations_are_found_in_each_spelling():
    check_pieces(
        spelled("LayerNormalization", layer_norm()),
        spelled("LayerNormalization", layer_norm(square="Mul(c, c)")),
        spelled("LayerNormalization", layer_norm(divide="r = Reciprocal(d) y = Mul(r, c)")),
        spelled("LayerNormalization", layer_norm(divide="r = Div(one, d) y = Mul(c, r)")),
        spelled("LayerNormalization", layer_norm(), data="float[7]"),
        spelled("LayerNormalization", layer_norm(), data="float[N,3,4]", last=ints(2, -2)),
        spelled("RMSNormalization", rms_norm(), data="float[N,9]"),
        spelled("RMSNormalization", rms_norm(divide="r = Reciprocal(d) y = Mul(x, r)")),
        sizes=[{"N": 2}, {"N": 5}],
    )
    check_pieces(spelled("LayerNormalization", layer_norm("<axes=[-1]>(x)", "<axes=[1]>(q)")), opset=13)


def test_normalization_look_alikes_keep_their_meaning():
    square = "float[4,4]"
    check_pieces(
        spelled(UNFUSED_LAYER, layer_norm("<keepdims=0>(x, last)", "<keepdims=0>(q, last)"), data=square),
        spelled("ReduceMean Sub RMSNormalization", layer_norm(mean="<keepdims=0>(x, last)"), data=square),
        spelled("ReduceMean Sub RMSNormalization", layer_norm(mean="(x, both)"), both=ints(0, 1)),
        spelled("ReduceMean Sub RMSNormalization", layer_norm(), outputs="y, c"),
        spelled(UNFUSED_LAYER, layer_norm(), data=square, last=ints(0)),
        spelled(UNFUSED_LAYER, layer_norm(), data="float[2,3,4]", last=ints(0, 2)),
        spelled(UNFUSED_LAYER, layer_norm(), data="float[3,N]"),
        spelled(UNFUSED_LAYER, layer_norm(), data="double[3,5]"),
        spelled(UNFUSED_LAYER, layer_norm(), outputs="y, v"),
        spelled(UNFUSED_LAYER, layer_norm(), epsilon=random(5, low=0)),
        spelled(UNFUSED_LAYER, layer_norm(), epsilon=np.ones((1, 1, 1), np.float32)),
        spelled(UNFUSED_LAYER, layer_norm(), two=np.float32(4)),
        spelled(UNFUSED_LAYER, layer_norm(divide="y = Div(x, d)")),
        spelled(UNFUSED_RMS, rms_norm("<keepdims=0>(q, last)"), data=square),
        spelled(UNFUSED_RMS, rms_norm("<noop_with_empty_axes=1>(q)")),
        sizes=[{"N": 6}],
    )


AFFINE = "n = Div(c, d) scaled = Mul(n, w) y = Add(b, scaled)"


def test_scale_and_bias_are_folded_into_a_normalization():
    def affine(plan, w, b, outputs="y"):
        return spelled(plan, layer_norm(divide=AFFINE), "float[4,4]", outputs, w=random(*w), b=random(*b, seed=1))

    given = {"g": random(5, seed=2), "b": random(5, seed=1), "w": random(5)}
    check_pieces(
        affine("LayerNormalization", [4], [4]),
        affine("LayerNormalization", [1, 4], [1, 4]),
        spelled("RMSNormalization", rms_norm(divide="n = Div(x, d) y = Mul(w, n)"), **given),
        spelled("LayerNormalization", "n = LayerNormalization(x, g) y = Add(n, b)", **given),
        affine("LayerNormalization Mul Add", [4, 1], [4]),
        affine("LayerNormalization Mul Add", [1, 1, 4], [4]),
        affine("LayerNormalization Add", [4], [4, 4]),
        affine("LayerNormalization Mul Add", [4], [4], outputs="y, n"),
        spelled("LayerNormalization Mul", "n = LayerNormalization(x, g) y = Mul(n, w)", **given),
        spelled("LayerNormalization Add", "n = LayerNormalization(x, g, b) y = Add(n, w)", **given),
        spelled("LayerNormalization Mul", layer_norm(divide="n = Div(c, d) s = Add(n, b) y = Mul(s, w)"), **given),
        spelled("LayerNormalization Add", "n, m = LayerNormalization(x, g) y = Add(n, b)", outputs="y, m", **given),
        spelled("RMSNormalization Add", rms_norm(divide="n = Div(x, d) y = Add(n, b)"), **given),
    )


def test_a_fused_step_names_all_its_nodes():
    model = spelled(None, layer_norm(divide=AFFINE), w=random(5), b=random(5)).model(21)
    (step,) = plan_of(model)
    assert step["nodes"] == [node.name for node in model.graph.node]
