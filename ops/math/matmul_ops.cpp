#include "ops/math/matmul.h"

#include "ops/common/error_rules.h"
#include "ops/common/lowered_operands.h"
#include "ops/common/matrix.h"
#include "ops/common/op.h"

namespace twinrun {

Dims matmul_dims(const ShapeContext& c, const Dims& a, const Dims& b) {
  if (a.empty() || b.empty()) c.fail("cannot multiply the shapes {} and {}: a scalar is no matrix", a, b);
  const Dim& b_rows = b[b.size() - std::min<size_t>(2, b.size())];
  if (a.back().conflicts_with(b_rows)) {
    c.fail("cannot multiply the shapes {} and {}: {} columns meet {} rows", a, b, a.back(), b_rows);
  }
  const auto batch = [](const Dims& dims) {
    return Dims(dims.begin(), dims.end() - std::min<int64_t>(2, std::ssize(dims)));
  };
  Dims dims = c.broadcast(batch(a), batch(b));
  if (a.size() > 1) dims.push_back(a[a.size() - 2]);
  if (b.size() > 1) dims.push_back(b.back());
  return dims;
}

double matmul_flops(const ShapeContext& c) {
  return 2.0 * static_cast<double>(element_count(c.output_shape())) * static_cast<double>(c.shape(0).back());
}

void bound_matmul(ErrorContext& c, const Bounded& a, const Bounded& b, const MatMulEnds& ends) {
  Shape a_shape = a.value.tensor().shape(), b_shape = b.value.tensor().shape();
  const LoweredOperands operands(c, a, b, ends.transposes_a ? 0 : static_cast<int>(a_shape.size()) - 1,
                                 ends.transposes_b ? 1 : 0);
  if (ends.transposes_a) std::swap(a_shape[0], a_shape[1]);
  if (ends.transposes_b) std::swap(b_shape[0], b_shape[1]);
  const MatMulLayout layout = matmul_layout(a_shape, b_shape);
  const int64_t m = layout.sizes.m, n = layout.sizes.n, k = layout.sizes.k;
  Factor left =
      strided_factor(operands.data, m, k, layout.a_offsets, ends.transposes_a ? 1 : k, ends.transposes_a ? m : 1);
  Factor right =
      strided_factor(operands.weights, n, k, layout.b_offsets, ends.transposes_b ? k : 1, ends.transposes_b ? 1 : n);
  operands.widen(left, right);

  const Rounding rounding = c.rounding();
  const double roundings = sum_roundings(static_cast<double>(k));
  const Balls addend = ends.addend != nullptr ? Balls(*ends.addend, c.output_shape()) : Balls({Tensor(DType::f32, {})});
  BallWriter writer(c.output_type(0).dtype, c.output_shape());
  bound_matmuls(left, right, std::ssize(layout.a_offsets), k, rounding, [&](const RowOfSums& sums) {
    const int64_t first = (sums.product * m + sums.row) * n + sums.first, count = std::ssize(sums.mids);
    const auto scale = [&](std::span<double> mids, std::span<double> radii, double factor) {
      for (size_t i = 0; i < mids.size() && factor != 1; ++i) {
        const Ball y = rounding.round(Ball{mids[i], radii[i]} * Ball{factor});
        std::tie(mids[i], radii[i]) = std::pair(y.mid, y.radius);
      }
    };
    std::vector<double> addends(ends.addend != nullptr ? count : 1), addend_radii(addends.size());
    if (ends.addend != nullptr) addend.read(first, count, addends.data(), addend_radii.data());
    scale(sums.mids, sums.radii, ends.alpha);
    scale(addends, addend_radii, ends.beta);
    sums.finish(addends, addend_radii, roundings, rounding);
    writer.set(first, sums.mids, sums.radii);
  });
  set_products(c, writer, k);
}

namespace {

constexpr TypeSet kMatrixTypes = kFloats | TypeSet{DType::i32, DType::i64, DType::u32, DType::u64};

void matmul_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  c.set_dims(0, matmul_dims(c, c.dims(0), c.dims(1)));
}

void matmul_reference(ReferenceContext& c) {
  if (is_float(c.dtype(0))) return c.store(0, matmul(c.doubles(0), c.shape(0), c.doubles(1), c.shape(1)));
  c.store(0, matmul(c.ints(0), c.shape(0), c.ints(1), c.shape(1)));
}

void gemm_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  c.set_dims(0, unknown_dims(2));
  c.require_rank(0, 2);
  c.require_rank(1, 2);
  Dims a = c.dims(0), b = c.dims(1);
  if (c.flag_attr("transA")) std::swap(a[0], a[1]);
  if (c.flag_attr("transB")) std::swap(b[0], b[1]);
  const Dims dims = matmul_dims(c, a, b);
  c.set_dims(0, dims);
  c.require_broadcasts_to(2, dims);
}

void gemm_reference(ReferenceContext& c) {
  const Tensor a = c.flag_attr("transA") ? transposed(c.input(0), {1, 0}) : c.input(0);
  const Tensor b = c.flag_attr("transB") ? transposed(c.input(1), {1, 0}) : c.input(1);
  const double alpha = c.float_attr("alpha", 1), beta = c.float_attr("beta", 1);
  // As in BLAS, C is not read when beta is 0, so a NaN in it does not spread.
  const Tensor addend =
      c.has_input(2) && beta != 0 ? broadcast_to(c.input(2), c.output_shape()) : Tensor(c.dtype(0), c.output_shape());
  const auto is_whole = [](double factor) { return factor == std::trunc(factor) && std::abs(factor) < 0x1p31; };
  if (is_integer(c.dtype(0)) && is_whole(alpha) && is_whole(beta)) {
    std::vector<int64_t> result = matmul(to_ints(a), a.shape(), to_ints(b), b.shape());
    const auto times = [](double factor, int64_t x) { return static_cast<uint64_t>(static_cast<int64_t>(factor)) * x; };
    std::ranges::transform(result, to_ints(addend), result.begin(),
                           [&](int64_t x, int64_t y) { return times(alpha, x) + times(beta, y); });
    return c.store(0, result);
  }
  std::vector<double> result = matmul(to_doubles(a), a.shape(), to_doubles(b), b.shape());
  std::ranges::transform(result, to_doubles(addend), result.begin(),
                         [&](double x, double y) { return alpha * x + beta * y; });
  c.store(0, result);
}

double gemm_flops(const ShapeContext& c) {
  return 2.0 * static_cast<double>(element_count(c.shape(0))) * static_cast<double>(c.output_shape()[1]);
}

void matmul_error(ErrorContext& c) {
  is_float(c.dtype(0)) ? bound_matmul(c, c.bounded(0), c.bounded(1), {}) : is_exact(c);
}

void gemm_error(ErrorContext& c) {
  if (!is_float(c.dtype(0))) return is_exact(c);
  const double beta = c.float_attr("beta", 1);
  bound_matmul(c, c.bounded(0), c.bounded(1),
               {.transposes_a = c.flag_attr("transA"),
                .transposes_b = c.flag_attr("transB"),
                .alpha = c.float_attr("alpha", 1),
                .beta = beta,
                .addend = c.has_input(2) && beta != 0 ? &c.bounded(2) : nullptr});
}

}  // namespace

void add_matmul_ops(OpRegistry& ops) {
  ops.add({.name = "MatMul",
           .inputs = {2},
           .types = kMatrixTypes,
           .shape = matmul_shape,
           .reference = matmul_reference,
           .error = matmul_error,
           .flops = matmul_flops});
  OpDef gemm{.name = "Gemm",
             .inputs = {2, 3},
             .attributes = "alpha beta broadcast transA transB",
             .types = kMatrixTypes,
             .shape = gemm_shape,
             .reference = gemm_reference,
             .error = gemm_error,
             .flops = gemm_flops};
  ops.add(gemm);
  gemm.since = 7;
  gemm.attributes = "alpha beta transA transB";
  ops.add(gemm);
}

}  // namespace twinrun
