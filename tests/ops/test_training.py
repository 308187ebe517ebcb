import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.checks import check, check_refused
from support.models import parse, random, single_node

DOMAIN = "ai.onnx.preview.training"
OPSET = {DOMAIN: 1}


@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.5, "epsilon": 0.25}),
        ("Adam", 2, {"alpha": 0.5, "beta": 0.75, "epsilon": 0.25, "norm_coefficient_post": 0.125}),
        ("Momentum", 1, {"alpha": 0.5, "beta": 0.75, "mode": "standard"}),
    ],
)
def test_optimizers_after_the_first_step(op, states, attributes):
    tensors = [random(2, 3, dtype=np.float64, low=0, seed=seed) for seed in range(2 + states)]
    inputs = [np.array(0.1), np.array(3), *tensors]
    model, feeds = single_node(
        op, inputs, outputs=1 + states, domain=DOMAIN, opset=OPSET, norm_coefficient=0.5, **attributes
    )
    check(model, feeds, ReferenceEvaluator(model).run(None, feeds))


def test_an_incomplete_group_of_tensors_is_refused():
    inputs = [np.float32(0.1), np.array(3), *[random(2)] * 4]
    check_refused(*single_node("Adagrad", inputs, outputs=2, domain=DOMAIN, opset=OPSET), "6 inputs")


def type_text(shape, dynamic):
    sizes = ", ".join("?" if dynamic else str(size) for size in shape)
    return f"double[{sizes}]" if shape else "double"


def central_differences(model, feeds, name):
    evaluator, step = ReferenceEvaluator(model), 1e-4
    slopes = np.zeros_like(feeds[name])
    for index in np.ndindex(slopes.shape):
        for sign in (1, -1):
            moved = feeds[name].copy()
            moved[index] += sign * step
            slopes[index] += sign * evaluator.run(None, feeds | {name: moved})[0].sum() / (2 * step)
    return slopes


@pytest.mark.parametrize(
    ("a", "b", "body"),
    [
        ((2, 3), (3,), "s = Sub(a, b) m = Mul(s, a) d = Div(m, b) f = Add(d, b)"),
        ((2, 1), (1, 3), "p = Pow(a, b) c = Less(a, b) w = Where(c, a, p) f = Mean(w, w)"),
        ((3,), (), "e = Exp(a) l = Log(b) s = Sqrt(e) r = Reciprocal(s) c = Cos(r) p = Softplus(l) f = Sum(c, p, a)"),
        (
            (4,),
            (4,),
            "d = Sub(a, b) r = Relu(d) l = LeakyRelu(d) n = Neg(d) m = Abs(n) f = Sum(r, l, m)",
        ),
        ((4,), (1,), "t = Tanh(a) s = Sigmoid(b) f = Add(t, s)"),
        ((2, 1, 2, 3), (2, 3, 2), "f = MatMul(a, b)"),
        ((3,), (2, 3, 2), "f = MatMul(a, b)"),
        ((2, 3), (3,), "v = MatMul(a, b) f = MatMul(v, v)"),
        ((2, 3), (3, 3), "g = Gemm<transB = 1, alpha = 0.5>(a, b) f = Gemm<transA = 1, beta = 2.0>(g, a, b)"),
        ((2, 3), (2,), "r = ReduceMean<keepdims = 0>(a, last) m = Mul(r, b) f = ReduceSum(m)"),
        ((2, 3, 2), (2, 6), "t = Transpose<perm = [2, 0, 1]>(a) v = Flatten(t) f = Mul(v, b)"),
        ((2, 3), (3,), "s = Shape(a) e = Expand(b, s) p = Softmax<axis = 0>(a) m = Mul(p, e) f = LogSoftmax(m)"),
        ((2,), (2,), "f = Identity(a)"),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_gradient_agrees_with_central_differences(a, b, body, dynamic):
    feeds = {
        "a": random(*a, dtype=np.float64, low=0.5, high=2),
        "b": random(*b, dtype=np.float64, low=0.5, high=2, seed=1),
    }
    declared = f"{type_text(a, dynamic)} a, {type_text(b, dynamic)} b"
    last = np.array([-1])
    forward = parse(f"({declared}) => (y) {{ {body} y = Sin(f) }}", last=last)
    gradient = f'da, db = {DOMAIN}.Gradient<xs = ["a", "b"], y = "y">(a, b)'
    model = parse(f"({declared}) => (da, db) {{ {body} y = Sin(f) {gradient} }}", OPSET, last=last)
    check(model, feeds, [central_differences(forward, feeds, name) for name in feeds], rtol=1e-4, atol=1e-5)


def test_gradient_at_other_values_and_of_a_gradient():
    text = f"""(float[3] x, float[3] at) => (first, second) {{
        h = Exp(x) square = Mul(h, h) y = Mul(square, h)
        first = {DOMAIN}.Gradient<xs = ["h"], y = "y">(at)
        second = {DOMAIN}.Gradient<xs = ["at"], y = "first">(at)
    }}"""
    at = random(3, seed=1)
    check(parse(text, OPSET), {"x": random(3), "at": at}, [3 * at**2, 6 * at])


@pytest.mark.parametrize(("target", "words"), [("y", "Tan"), ("nowhere", "'nowhere'")])
def test_gradient_refusals(target, words):
    text = f'(float[3] x) => (d) {{ y = Tan(x) d = {DOMAIN}.Gradient<xs = ["x"], y = "{target}">(x) }}'
    check_refused(parse(text, OPSET), {"x": random(3)}, words)
