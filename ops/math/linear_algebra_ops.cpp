#include <map>

#include "ops/common/matrix.h"
#include "ops/common/op.h"
#include "ops/math/einsum.h"

namespace twinrun {
namespace {

Equation equation_of(const ShapeContext& c) {
  std::vector<int> ranks(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) ranks[i] = c.rank(i);
  return parse_equation(c, ranks);
}

/// The length of each label. Between inputs a length of 1 broadcasts; along a diagonal it does not.
class LabelSizes {
 public:
  LabelSizes(const ShapeContext& c, const Equation& equation) {
    for (int i = 0; i < c.input_count(); ++i) {
      const Labels& labels = equation.inputs[i];
      const Dims& dims = c.dims(i);
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        Dim& size = sizes_.try_emplace(labels[axis], dims[axis]).first->second;
        const std::optional<Dim> common = broadcast(size, dims[axis]);
        if (!common || dims[axis].conflicts_with(dims[labels.find(labels[axis])])) {
          c.fail("axis {} of '{}' has length {}, but its label already has length {}", axis, c.input_name(i),
                 dims[axis], size);
        }
        size = *common;
      }
    }
  }

  Dims dims(const Labels& labels) const {
    Dims result;
    for (char label : labels) result.push_back(sizes_.at(label));
    return result;
  }
  /// For sizes that are all known.
  Shape shape(const Labels& labels) const { return to_shape(dims(labels)).value(); }
  int64_t count(const Labels& labels) const { return element_count(shape(labels)); }

 private:
  std::map<char, Dim> sizes_;
};

void einsum_shape(ShapeContext& c) {
  for (int i = 1; i < c.input_count(); ++i) c.require_same_type({0, i});
  const Equation equation = equation_of(c);
  c.set_dims(0, LabelSizes(c, equation).dims(equation.output));
}

/// Of float64 or int64.
struct Operand {
  Tensor tensor;
  Labels labels;
};

/// Transposes, broadcasts and takes diagonals at once.
Tensor arranged(const Operand& x, const Labels& order, const LabelSizes& sizes) {
  const Shape shape = sizes.shape(order), own_strides = strides_of(x.tensor.shape());
  Shape strides(order.size(), 0);
  for (size_t axis = 0; axis < x.labels.size(); ++axis) {
    if (x.tensor.shape()[axis] != 1) strides[order.find(x.labels[axis])] += own_strides[axis];
  }
  Tensor result(x.tensor.dtype(), shape);
  copy_strided(result, shape, x.tensor, 0, strides);
  return result;
}

Operand contracted(const Operand& a, const Operand& b, const Labels& kept, const LabelSizes& sizes) {
  const Contraction parts(a.labels, b.labels, kept);
  const Tensor left = arranged(a, parts.batch + parts.rows + parts.summed, sizes);
  const Tensor right = arranged(b, parts.batch + parts.summed + parts.columns, sizes);
  const Shape left_shape{sizes.count(parts.batch), sizes.count(parts.rows), sizes.count(parts.summed)};
  const Shape right_shape{left_shape[0], left_shape[2], sizes.count(parts.columns)};
  Tensor result(left.dtype(), sizes.shape(parts.result()));
  if (result.size() > 0 && is_float(result.dtype())) {
    store(result, matmul(to_doubles(left), left_shape, to_doubles(right), right_shape));
  } else if (result.size() > 0) {
    store(result, matmul(to_ints(left), left_shape, to_ints(right), right_shape));
  }
  return {result, parts.result()};
}

void einsum_reference(ReferenceContext& c) {
  const Equation equation = equation_of(c);
  const LabelSizes sizes(c, equation);
  const DType wide = is_float(c.dtype(0)) ? DType::f64 : DType::i64;
  const Operand one{tensor_from(wide, {}, {1}), {}};
  Operand result = one;
  for (int i = 0; i < c.input_count(); ++i) {
    const Labels kept = equation.needed_from(i + 1);
    // Labels that only this input has are summed first, which keeps the product small.
    const Operand next =
        contracted({converted(c.input(i), wide), equation.inputs[i]}, one, kept + result.labels, sizes);
    result = contracted(result, next, kept, sizes);
  }
  c.set_output(0, converted(arranged(result, equation.output, sizes), c.dtype(0)));
}

double einsum_flops(const ShapeContext& c) {
  const Equation equation = equation_of(c);
  const LabelSizes sizes(c, equation);
  double flops = 0;
  Labels result = among(equation.inputs[0], equation.needed_from(1));
  for (size_t i = 1; i < equation.inputs.size(); ++i) {
    const Labels kept = equation.needed_from(i + 1);
    const Contraction parts(result, among(equation.inputs[i], kept + result), kept);
    result = parts.result();
    flops += 2.0 * static_cast<double>(sizes.count(result)) * static_cast<double>(sizes.count(parts.summed));
  }
  return flops;
}

void det_shape(ShapeContext& c) {
  c.require_rank(0, 2, kMany);
  const Dims& dims = c.dims(0);
  if (c.dim(0, -1).conflicts_with(c.dim(0, -2)))
    c.fail("'{}' has shape {}; expected square matrices", c.input_name(0), dims);
  c.set_dims(0, {dims.begin(), dims.end() - 2});
}

/// By elimination with partial pivoting, which overwrites the matrix.
double determinant(std::span<double> m, int64_t n) {
  if (std::ranges::any_of(m, [](double x) { return std::isnan(x); })) return kNaN;
  double result = 1;
  for (int64_t column = 0; column < n; ++column) {
    int64_t pivot = column;
    for (int64_t row = column + 1; row < n; ++row) {
      if (std::abs(m[row * n + column]) > std::abs(m[pivot * n + column])) pivot = row;
    }
    if (m[pivot * n + column] == 0) return 0;
    if (pivot != column) {
      std::ranges::swap_ranges(m.subspan(pivot * n, n), m.subspan(column * n, n));
      result = -result;
    }
    result *= m[column * n + column];
    for (int64_t row = column + 1; row < n; ++row) {
      const double factor = m[row * n + column] / m[column * n + column];
      for (int64_t j = column + 1; j < n; ++j) m[row * n + j] -= factor * m[column * n + j];
    }
  }
  return result;
}

void det_reference(ReferenceContext& c) {
  std::vector<double> x = c.doubles(0), y(c.output().size());
  const int64_t n = c.shape(0).back();
  for (size_t i = 0; i < y.size(); ++i) y[i] = determinant(std::span(x).subspan(i * n * n, n * n), n);
  c.store(0, y);
}

}  // namespace

void add_linear_algebra_ops(OpRegistry& ops) {
  ops.add({.name = "Einsum",
           .since = 12,
           .inputs = {1, kMany},
           .attributes = "equation",
           .types = kNumbers,
           .shape = einsum_shape,
           .reference = einsum_reference,
           .flops = einsum_flops,
           .expand = expand_einsum});
  ops.add({.name = "Det", .since = 11, .types = kFloats, .shape = det_shape, .reference = det_reference});
}

}  // namespace twinrun
