#include "backends/cpu/kernels/product.h"

#include "backends/cpu/blas.h"
#include "backends/cpu/broadcast.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/strided_copy.h"
#include "backends/cpu/unary_function.h"
#include "ops/fused/fused.h"
#include "runtime/core/permutation.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

/// Where every matrix of a meets the same b, and the rows lie evenly, one tall product does the work of all.
void merge_batch_into_rows(ProductStacks& s) {
  const auto rows_of = [](const Shape& values) { return Shape(values.begin(), values.end() - 1); };
  const StridedLoop rows(rows_of(s.result.shape), {rows_of(s.result.strides), rows_of(s.a.strides)});
  if (element_count(s.b.shape, 0, s.b.shape.size() - 2) != 1 || rows.axes().size() != 1) return;
  s.a = {{rows.size(), s.a.columns()}, {rows.steps()[1], s.a.column_stride()}};
  s.b = {{s.b.rows(), s.b.columns()}, {s.b.row_stride(), s.b.column_stride()}};
  s.result = {{rows.size(), s.result.columns()}, {rows.steps()[0], s.result.column_stride()}};
}

bool is_by_columns(const MatrixStack& m) { return m.column_stride() != 1; }
int64_t leading_stride(const MatrixStack& m) { return is_by_columns(m) ? m.column_stride() : m.row_stride(); }

template <class T>
void multiply_stacks(const Gemm& gemm, const StridedLoop& batch, const RunContext& r) {
  const auto multiply_range = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const StridedLoop::Offsets at = batch.offsets_of(i);
      multiply(gemm, r.in<T>(0) + at[1], r.in<T>(1) + at[2], r.out<T>() + at[0]);
    }
  };
  if (batch.size() < thread_count()) return multiply_range(0, batch.size());
  parallel_for(batch.size(), gemm.m * gemm.n * gemm.k / 8 + 64, multiply_range);
}

}  // namespace

ProductSettings::ProductSettings(const NodeView& node)
    : perm_a(node.flag_attr("transA") ? Shape{1, 0} : node.ints_attr("perm_a")),
      perm_b(node.flag_attr("transB") ? Shape{1, 0} : node.ints_attr("perm_b")),
      perm_result(node.ints_attr("perm_result")),
      alpha(node.float_attr("alpha", 1)),
      beta(node.float_attr("beta", 1)) {
  for (int input : {kFusedBias, kFusedAddend}) {
    if (node.node().input(input) != nullptr && beta != 0) addends.push_back(input);
  }
}

ProductStacks::ProductStacks(const PrepareContext& c, const ProductSettings& settings)
    : a(permuted(c.shape(0), settings.perm_a)),
      b(permuted(c.shape(1), settings.perm_b)),
      result(permuted(c.output_shape(), inverse_of(settings.perm_result))) {
  if (b.shape.size() == 1) {
    b.insert_axis(1);
    result.insert_axis(result.shape.size());
  }
  if (a.shape.size() == 1) {
    a.insert_axis(0);
    result.insert_axis(result.shape.size() - 1);
  }
  for (MatrixStack* operand : {&a, &b}) operand->broadcast_to_rank(result.shape.size());
  merge_batch_into_rows(*this);
}

Prepared prepare_unpacked_product(const PrepareContext& c, bool on_highway) {
  const ProductSettings settings(c);
  const ProductStacks s(c, settings);
  // With an alpha of 0, BLAS would not read the operands, and so would miss a NaN in them.
  if (s.a.columns() == 0 || settings.alpha == 0) return {.refusal = "takes no empty sums, nor an alpha of 0"};
  Gemm gemm{s.a.rows(),          s.b.columns(),       s.a.columns(),         is_by_columns(s.a), is_by_columns(s.b),
            leading_stride(s.a), leading_stride(s.b), s.result.row_stride(), settings.alpha};
  gemm.on_highway = on_highway;

  const StridedLoop batch(batch_of(s.result.shape),
                          {batch_of(s.result.strides), batch_of(s.a.strides), batch_of(s.b.strides)});

  // The first addend is put in the result, for BLAS to add to.
  const Shape shape = c.output_shape();
  const int first = settings.addends.empty() ? -1 : settings.addends.front();
  std::optional<StridedCopy> start;
  Epilogue epilogue;
  const int shared = first >= 0 ? overwritable_input(c, {first}) : -1;
  if (first >= 0) gemm.beta = settings.beta;
  if (first >= 0 && shared < 0)
    start.emplace(shape, strides_of(shape), twinrun::broadcast_strides(c.shape(first), shape), byte_width(c.dtype(0)));
  if (settings.addends.size() > 1) epilogue.add_input(c, settings.addends[1], Layout::plain);
  epilogue.set_activation(fused_activation_of(c.node()));

  const auto product = c.dtype(0) == DType::f32 ? multiply_stacks<float> : multiply_stacks<double>;
  const auto run = [=](const RunContext& r) {
    if (start) (*start)(r.out<void>(), r.in<void>(first));
    product(gemm, batch, r);
    epilogue(r);
  };
  return {.run = run, .shares_input = shared};
}

}  // namespace twinrun::cpu
