"""Runs what ONNX Runtime's own optimizer and quantizer make of a small network."""

import importlib
import sys
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from support.checks import check
from support.models import ints, parse, random

# The quantizer imports this module, which needs SymPy, only for a preprocessing step that is not used here.
sys.modules.setdefault("onnxruntime.quantization.shape_inference", mock.Mock())
quantization = importlib.import_module("onnxruntime.quantization")

# A convolutional stem whose positions become the tokens of a transformer's feed-forward block.
# The pool averages an odd number of cells: with an even one, many means are ties that rounding noise decides.
NETWORK = """(float[B,3,8,8] x) => (float[B,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, filters, filter_bias)  b = Relu(a)
    c = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(b)
    gate = Sigmoid(c)  d = Mul(c, gate)
    flat = Reshape(d, token_shape)  tokens = Transpose<perm=[0,2,1]>(flat)
    e = MatMul(tokens, up)  f = Add(e, up_bias)
    g = Div(f, root_two)  h = Erf(g)  i = Add(h, one)  j = Mul(f, i)  k = Mul(j, half)
    l = MatMul(k, down)  m = Add(l, down_bias)  n = Add(m, tokens)  o = LayerNormalization(n, gamma, beta)
    p = ReduceMean<axes=[1], keepdims=0>(o)  q = Gemm(p, head, head_bias)  y = Tanh(q) }"""
FEEDS = [{"x": random(batch, 3, 8, 8)} for batch in (2, 1)]


@pytest.fixture
def source(tmp_path):
    shapes = {"filters": (8, 3, 3, 3), "filter_bias": (8,), "up": (8, 16), "up_bias": (16,), "down": (16, 8)}
    shapes |= {"down_bias": (8,), "gamma": (8,), "beta": (8,), "head": (8, 5), "head_bias": (5,)}
    weights = {name: random(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}
    numbers = {"root_two": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    onnx.save(parse(NETWORK, 17, token_shape=ints(0, 8, 16), **weights, **numbers), tmp_path / "source.onnx")
    return tmp_path / "source.onnx"


def optimized(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    return path.with_name("optimized.onnx")


def check_written(path, operators):
    model = onnx.load(path)
    assert set(operators.split()) <= {node.op_type for node in model.graph.node}
    check(model, FEEDS)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(FEEDS[:1])

    def get_next(self):
        return next(self.rest, None)


def test_optimizer(source):
    check_written(optimized(source), "FusedConv QuickGelu BiasGelu SkipLayerNormalization FusedGemm")


def test_dynamic_quantizer(source):
    path = source.with_name("dynamic.onnx")
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    check_written(path, "DynamicQuantizeLinear ConvInteger MatMulInteger")
    check_written(optimized(path), "DynamicQuantizeMatMul")


@pytest.mark.parametrize(
    ("form", "operators"),
    [
        ("QDQ", "QuantizeLinear DequantizeLinear"),
        ("QOperator", "QLinearConv QLinearAveragePool QLinearSigmoid QLinearMul QLinearMatMul QLinearAdd QGemm"),
    ],
)
def test_static_quantizer(source, form, operators):
    path, unsigned = source.with_name("static.onnx"), quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, path, Samples(), quantization.QuantFormat[form], activation_type=unsigned, weight_type=unsigned
    )
    check_written(path, operators)
