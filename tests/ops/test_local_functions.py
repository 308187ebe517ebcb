"""Functions that a model defines for itself."""

import numpy as np
import onnx
import pytest
from support.checks import check, check_refused
from support.models import parse, random

X = random(2, 3, 4)


def with_functions(nodes, *functions):
    """A model from `x` to `y`. Each function is its text, or that and a dict of `opset` and `overload`."""
    model = parse(f"(float[2,3,4] x) => (y) {{ {nodes} }}", opset={"own": 1}, yes=True)
    for function in functions:
        text, options = (function, {}) if isinstance(function, str) else function
        imports = f'"" : {options.get("opset", 21)}, "own" : 1, "ai.onnx.ml" : 1'
        header = f'<domain: "own", overload: "{options.get("overload", "")}", opset_import: [{imports}]>'
        model.functions.append(onnx.parser.parse_function(header + text))
    return model


SCALE = "Scale <by: float = 2.0> (a) => (b) { k = Constant<value_float: float = @by>()  b = Mul(a, k) }"


def test_attributes_have_defaults():
    check(with_functions("t = own.Scale(x)  y = own.Scale<by=5.0>(t)", SCALE), {"x": X}, X * 10)


@pytest.mark.parametrize(("given", "factor"), [("<factor=3.0>", 6), ("", 4)])
def test_attributes_pass_through_nested_calls(given, factor):
    outer = "Twice <factor> (x) => (y) { k = own.Scale<by: float = @factor>(x)  y = own.Scale(k) }"
    check(with_functions(f"y = own.Twice{given}(x)", outer, SCALE), {"x": X}, X * factor)


def test_overloads():
    overloads = [(f"F (a) => (b) {{ b = {op}(a) }}", {"overload": op}) for op in ("Abs", "Neg")]
    check(with_functions("t = own.F:Abs(x)  y = own.F:Neg(t)", *overloads), {"x": X}, -abs(X))


def test_inputs_and_outputs_may_be_left_out():
    function = (
        "F (a, low, high) => (first, second, third) { first = Neg(a)  second = Clip(first, low, high)  third = Abs(a) }"
    )
    nodes = 'k = Constant<value_float=0.5>()  "", y = own.F(x, "", k)'
    check(with_functions(nodes, function), {"x": X}, np.minimum(-X, 0.5))


def test_calls_and_subgraphs_nest_both_ways():
    function = """F <by> (c, a) => (b) { k = Neg(a)
        b = If(c) <then_branch = t () => (r) { r = own.Scale<by: float = @by>(k) }, else_branch = e () => (a) {}> }"""
    nodes = """k = Abs(x)
        y = If(yes) <then_branch = t () => (r) { r = own.F<by=3.0>(yes, k) }, else_branch = e () => (x) {}>"""
    check(with_functions(nodes, function, SCALE), {"x": X}, -3 * abs(X))


def test_a_function_keeps_its_own_opset():
    powers = np.exp(X)
    model = with_functions("y = own.F(x)", ("F (a) => (b) { b = Softmax(a) }", {"opset": 11}))
    check(model, {"x": X}, powers / powers.sum((1, 2), keepdims=True))


def test_a_graph_that_is_passed_in_reads_the_names_of_the_caller():
    function = """F <branch> (c, a) => (b) { k = Neg(a)
        b = If(c) <then_branch: graph = @branch, else_branch = e () => (k) {}> }"""
    nodes = "k = Abs(x)  y = own.F(yes, x) <branch = t () => (r) { r = Sqrt(k) }>"
    check(with_functions(nodes, function), {"x": X}, np.sqrt(abs(X)))


def chain(length, body):
    """F calls F1, which calls F2, and so on."""
    calls = [f"F{i or ''} (a) => (b) {{ {body.replace('Next', f'own.F{i + 1}')} }}" for i in range(length)]
    return [*calls, f"F{length} (a) => (b) {{ b = Neg(a) }}"]


BRANCHES = "then_branch = t () => (r) { r = own.F(a) }, else_branch = e () => (a) {}"


@pytest.mark.parametrize(
    ("functions", "reason"),
    [
        (["F (a) => (b) { b = own.F(a) }"], "calls itself"),
        (["F (a) => (b) { b = own.G(a) }", "G (a) => (b) { b = own.F(a) }"], "calls itself"),
        ([f"F (a) => (b) {{ b = If(a) <{BRANCHES}> }}"], "calls itself"),
        (["F (a) => (b) { t = Nonesuch(a)  b = own.Missing(t) }"], "Nonesuch, own::Missing"),
        (["F () => (b) { b = Constant<value_float=1.0>() }"], "has 1 inputs"),
        (["F (a) => (b) { b = Add(a, x) }"], "reads 'y/x'"),
        (["F (a) => (b) { b = Neg(a) }"] * 2, "twice"),
        (chain(40, "t = Next(a)  b = Next(t)"), "would expand"),
        (chain(200, "b = Next(a)"), "nest"),
    ],
)
def test_refusals(functions, reason):
    check_refused(with_functions("y = own.F(x)", *functions), {"x": X}, reason)
