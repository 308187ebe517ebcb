#include "ops/training/derivatives.h"

#include <numbers>
#include <numeric>

#include "ops/common/op.h"

namespace twinrun {
namespace {

class Derivative : NodeView {
 public:
  Derivative(Expansion& e, const Node& node, int input, Wire* gradient)
      : NodeView(node), e_(e), input_(input), x_(node.input(input)), y_(node.output()), g_(gradient) {}

  Wire* build() {
    if (is("Sign") || is("Floor") || is("Ceil") || is("Round") || (is("CastLike") && input_ == 1)) return nullptr;
    if (is("Cast") || is("CastLike")) return add("CastLike", {g_, x_});
    if (node().def->is_view) return reshaped_like(g_, x_);
    if (is("Transpose")) return of_transpose();
    if (is("MatMul")) return of_matmul();
    if (is("Gemm")) return of_gemm();
    if (is("ReduceSum") || is("ReduceMean")) return of_reduction();
    if (is("Softmax") || is("LogSoftmax")) return of_softmax();
    if (Wire* slope = unary_slope()) return mul(g_, slope);
    if (Wire* broadcast = of_broadcasting()) return summed_to(broadcast, x_, dims(y_));
    e_.fail("it cannot differentiate {}", node().label());
  }

 private:
  bool is(std::string_view op) const { return node().is(op); }
  Wire* add(std::string_view op, std::vector<Wire*> inputs, Attributes attributes = {}) {
    return e_.add(op, std::move(inputs), std::move(attributes));
  }
  Wire* mul(Wire* a, Wire* b) { return add("Mul", {a, b}); }
  Wire* number(double value) { return e_.scalar_like(y_, value); }
  Wire* reshaped_like(Wire* value, Wire* like) {
    return add("Reshape", {value, add("Shape", {like})}, {{"allowzero", int64_t{1}}});
  }
  const Dims& dims(const Wire* wire) const {
    if (!wire->type.dims) e_.fail("it needs the ranks of the values at {}", node().label());
    return *wire->type.dims;
  }

  /// Undoes the broadcast of `like` to the sizes `wide`, which `gradient` has.
  Wire* summed_to(Wire* gradient, Wire* like, const Dims& wide) {
    if (dims(like) == wide) return gradient;
    const size_t added = wide.size() - dims(like).size();
    std::vector<int64_t> axes;
    bool is_certain = true;
    for (size_t axis = 0; axis < wide.size(); ++axis) {
      const Dim own = axis < added ? 1 : dims(like)[axis - added];
      if (own == 1) axes.push_back(static_cast<int64_t>(axis));
      is_certain = is_certain && (own.is_number() || own == wide[axis]);
    }
    Wire* summed_axes = e_.ints(axes);
    if (!is_certain) {
      Wire* ones = e_.ints(std::vector<int64_t>(added, 1));
      Wire* sizes = add("Concat", {ones, add("Shape", {like})}, {{"axis", int64_t{0}}});
      summed_axes = add("Reshape", {add("NonZero", {add("Equal", {sizes, e_.ints({1})})}), e_.ints({-1})});
    }
    return reshaped_like(add("ReduceSum", {gradient, summed_axes}, {{"noop_with_empty_axes", int64_t{1}}}), like);
  }

  /// dy/dx of an elementwise function, or null.
  Wire* unary_slope() {
    if (is("Neg")) return number(-1);
    if (is("Abs")) return add("Sign", {x_});
    if (is("Exp")) return y_;
    if (is("Log")) return add("Reciprocal", {x_});
    if (is("Sqrt")) return add("Div", {number(0.5), y_});
    if (is("Reciprocal")) return add("Neg", {mul(y_, y_)});
    if (is("Sin")) return add("Cos", {x_});
    if (is("Cos")) return add("Neg", {add("Sin", {x_})});
    if (is("Tanh")) return add("Sub", {number(1), mul(y_, y_)});
    if (is("Sigmoid")) return mul(y_, add("Sub", {number(1), y_}));
    if (is("Softplus")) return add("Sigmoid", {x_});
    if (is("Erf")) return mul(number(2 * std::numbers::inv_sqrtpi), add("Exp", {add("Neg", {mul(x_, x_)})}));
    if (!is("Relu") && !is("LeakyRelu")) return nullptr;
    Wire* below_zero = number(is("Relu") ? 0 : float_attr("alpha", 0.01));
    return add("Where", {add("Greater", {x_, number(0)}), number(1), below_zero});
  }

  /// The gradient, still in the shape of the output, of an operator that broadcasts; or null.
  Wire* of_broadcasting() {
    Wire *a = node().input(0), *b = node().input(1);
    const bool is_first = input_ == 0;
    if (is("Add") || is("Sum") || is("Expand")) return g_;
    if (is("Mean")) return add("Div", {g_, number(static_cast<double>(node().inputs.size()))});
    if (is("Sub")) return is_first ? g_ : add("Neg", {g_});
    if (is("Mul")) return mul(g_, is_first ? b : a);
    if (is("Div")) return add("Div", {is_first ? g_ : add("Neg", {mul(g_, y_)}), b});
    if (is("Where")) return input_ == 1 ? add("Where", {a, g_, number(0)}) : add("Where", {a, number(0), g_});
    if (!is("Pow")) return nullptr;
    if (!is_first) return add("CastLike", {mul(g_, mul(y_, add("Log", {a}))), b});
    Wire* exponent = add("CastLike", {b, a});
    return mul(g_, mul(exponent, add("Pow", {a, add("Sub", {exponent, number(1)})})));
  }

  Wire* of_transpose() {
    if (!has_attr("perm")) return add("Transpose", {g_});
    const std::vector<int> permutation = axes(ints_attr("perm"), static_cast<int>(ints_attr("perm").size()));
    std::vector<int64_t> inverse(permutation.size());
    for (int axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
    return add("Transpose", {g_}, {{"perm", inverse}});
  }

  Wire* matrices_transposed(Wire* matrices) {
    std::vector<int64_t> permutation(dims(matrices).size());
    std::iota(permutation.begin(), permutation.end(), 0);
    std::swap(permutation.end()[-1], permutation.end()[-2]);
    return add("Transpose", {matrices}, {{"perm", permutation}});
  }

  Wire* of_matmul() {
    Wire *a = node().input(0), *b = node().input(1), *g = g_;
    const auto make_matrix = [&](Wire*& operand, int64_t axis) {
      if (dims(operand).size() > 1) return;
      operand = add("Unsqueeze", {operand, e_.ints({axis})});
      g = add("Unsqueeze", {g, e_.ints({axis})});
    };
    make_matrix(b, -1);
    make_matrix(a, -2);
    Wire* product =
        add("MatMul", input_ == 0 ? std::vector{g, matrices_transposed(b)} : std::vector{matrices_transposed(a), g});
    Wire* own = input_ == 0 ? a : b;
    Dims wide = dims(product);
    std::copy(dims(own).end() - 2, dims(own).end(), wide.end() - 2);
    Wire* summed = summed_to(product, own, wide);
    return own == x_ ? summed : reshaped_like(summed, x_);
  }

  Wire* of_gemm() {
    if (input_ == 2) return summed_to(mul(g_, number(float_attr("beta", 1))), x_, dims(y_));
    const auto gemm = [&](Wire* a, bool flips_a, Wire* b, bool flips_b) {
      return add("Gemm", {a, b},
                 {{"alpha", float_attr("alpha", 1)}, {"transA", int64_t{flips_a}}, {"transB", int64_t{flips_b}}});
    };
    Wire *a = node().input(0), *b = node().input(1);
    const bool flips_a = flag_attr("transA"), flips_b = flag_attr("transB");
    if (input_ == 0) return flips_a ? gemm(b, flips_b, g_, true) : gemm(g_, false, b, !flips_b);
    return flips_b ? gemm(g_, true, a, flips_a) : gemm(a, !flips_a, g_, false);
  }

  Wire* of_reduction() {
    Wire *g = g_, *reduced = ints_attr("axes").empty() ? node().input(1) : e_.ints(ints_attr("axes"));
    if (reduced != nullptr && !flag_attr("keepdims", true)) g = add("Unsqueeze", {g, reduced});
    if (is("ReduceMean")) {
      const auto size_of = [&](Wire* wire) { return add("CastLike", {add("Size", {wire}), x_}); };
      g = mul(g, add("Div", {size_of(y_), size_of(x_)}));
    }
    return add("Expand", {g, add("Shape", {x_})});
  }

  Wire* of_softmax() {
    std::vector<int64_t> along{int_attr("axis", opset() < 13 ? 1 : -1)};
    if (opset() < 13) {
      const int rank = static_cast<int>(dims(x_).size()), first = axis(along[0], rank);
      along.resize(rank - first);
      std::iota(along.begin(), along.end(), first);
    }
    const auto total = [&](Wire* terms) { return add("ReduceSum", {terms, e_.ints(along)}); };
    if (is("Softmax")) return mul(y_, add("Sub", {g_, total(mul(g_, y_))}));
    return add("Sub", {g_, mul(add("Exp", {y_}), total(g_))});
  }

  Expansion& e_;
  int input_;
  Wire *x_, *y_, *g_;  // The input, the output, and the output's gradient.
};

}  // namespace

Wire* add_input_gradient(Expansion& e, const Node& node, int input, Wire* gradient) {
  return Derivative(e, node, input, gradient).build();
}

Wire* add_filled_like(Expansion& e, Wire* like, double value) {
  return e.add("Expand", {e.scalar_like(like, value), e.add("Shape", {like})});
}

}  // namespace twinrun
