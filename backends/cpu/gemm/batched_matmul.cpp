#include "backends/cpu/gemm/batched_matmul.h"

#include "backends/common/fused/fused.h"
#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/elementwise/unary_function.h"
#include "backends/cpu/gemm/blas.h"
#include "backends/cpu/gemm/trailing_passes.h"
#include "backends/cpu/gemm/unpacked_gemm.h"
#include "backends/cpu/layout/strided_copy.h"
#include "runtime/core/permutation.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

/// Where every matrix of a meets the same b, and the rows lie evenly, one tall GEMM does the work of all.
void merge_batch_into_rows(MatMulStacks& s) {
  const auto rows_of = [](const Shape& values) { return Shape(values.begin(), values.end() - 1); };
  const StridedLoop rows(rows_of(s.result.shape), {rows_of(s.result.strides), rows_of(s.a.strides)});
  if (element_count(s.b.shape, 0, s.b.shape.size() - 2) != 1 || rows.axes().size() != 1) return;
  s.a = {{rows.size(), s.a.columns()}, {rows.steps()[1], s.a.column_stride()}};
  s.b = {{s.b.rows(), s.b.columns()}, {s.b.row_stride(), s.b.column_stride()}};
  s.result = {{rows.size(), s.result.columns()}, {rows.steps()[0], s.result.column_stride()}};
}

bool is_by_columns(const MatrixStack& m) { return m.column_stride() != 1; }
int64_t leading_stride(const MatrixStack& m) { return is_by_columns(m) ? m.column_stride() : m.row_stride(); }

/// Multiplies one matrix of each stack.
using MatrixGemm = std::function<void(const RunContext&, const StridedLoop::Offsets&)>;

/// The addend is the input `bias`, which is one row; or if that is -1, what the result holds.
MatrixGemm on_own_driver(const MatMulStacks& s, double alpha, double beta, int bias, bool is_reproducible) {
  const UnpackedGemm gemm(s.a.rows(), s.b.columns(), s.a.columns(), {nullptr, s.a.row_stride(), s.a.column_stride()},
                          {nullptr, s.b.row_stride(), s.b.column_stride()}, is_reproducible);
  return [=, stride = s.result.row_stride()](const RunContext& r, const StridedLoop::Offsets& at) {
    float* result = r.out() + at[0];
    gemm(r.in(0) + at[1], r.in(1) + at[2],
         {.alpha = static_cast<float>(alpha),
          .beta = static_cast<float>(beta),
          .addend = {bias >= 0   ? r.in(bias)
                     : beta != 0 ? result
                                 : nullptr,
                     bias >= 0 ? 0 : stride},
          .result = {result, stride}});
  };
}

template <class T>
MatrixGemm on_openblas(const MatMulStacks& s, double alpha, double beta) {
  const BlasGemm gemm{.m = s.a.rows(),
                      .n = s.b.columns(),
                      .k = s.a.columns(),
                      .a_transposed = is_by_columns(s.a),
                      .b_transposed = is_by_columns(s.b),
                      .a_stride = leading_stride(s.a),
                      .b_stride = leading_stride(s.b),
                      .c_stride = s.result.row_stride(),
                      .alpha = alpha,
                      .beta = beta};
  return [gemm](const RunContext& r, const StridedLoop::Offsets& at) {
    multiply(gemm, r.in<T>(0) + at[1], r.in<T>(1) + at[2], r.out<T>() + at[0]);
  };
}

Prepared prepare_unpacked(const PrepareContext& c, Layout b_layout, GemmLibrary library, bool is_reproducible) {
  const MatMulSettings settings(c);
  const MatMulStacks s(c, settings, b_layout);
  // With an alpha of 0, BLAS would not read the operands, and so would miss a NaN in them.
  if (s.a.columns() == 0 || settings.alpha == 0) return {.refusal = "takes no empty sums, nor an alpha of 0"};
  const StridedLoop batch(batch_of(s.result.shape),
                          {batch_of(s.result.strides), batch_of(s.a.strides), batch_of(s.b.strides)});

  // The first addend is put in the result, for the GEMM to add to, unless the epilogue can take it as a bias.
  const Shape shape = c.output_shape();
  const int first = settings.addends.empty() ? -1 : settings.addends.front();
  std::optional<StridedCopy> start;
  const int shared = first >= 0 ? overwritable_input(c, {first}) : -1;
  const bool is_bias = library == GemmLibrary::own && first >= 0 && shared < 0 && settings.perm_result.empty() &&
                       c.shape(1).size() > 1 && element_count(c.shape(first)) == shape.back() &&
                       !c.shape(first).empty() && c.shape(first).back() == shape.back();
  if (first >= 0 && shared < 0 && !is_bias)
    start.emplace(shape, strides_of(shape), twinrun::broadcast_strides(c.shape(first), shape), byte_width(c.dtype(0)));
  TrailingPasses passes;
  if (settings.addends.size() > 1) passes.add_input(c, settings.addends[1], Layout::plain);
  passes.set_activation(fused_activation_of(c.node()));

  const double alpha = settings.alpha, beta = first >= 0 ? settings.beta : 0;
  const MatrixGemm gemm = library == GemmLibrary::own
                              ? on_own_driver(s, alpha, beta, is_bias ? first : -1, is_reproducible)
                          : c.dtype(0) == DType::f32 ? on_openblas<float>(s, alpha, beta)
                                                     : on_openblas<double>(s, alpha, beta);
  const int64_t work = s.a.rows() * s.b.columns() * s.a.columns() / kMultiplyAddsPerOperation + 64;
  const auto run = [=](const RunContext& r) {
    if (start) (*start)(r.out<void>(), r.in<void>(first));
    const auto multiply_range = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) gemm(r, batch.offsets_of(i));
    };
    batch.size() < thread_count() ? multiply_range(0, batch.size()) : parallel_for(batch.size(), work, multiply_range);
    passes(r);
  };
  return {.run = run, .shares_input = shared};
}

}  // namespace

MatMulSettings::MatMulSettings(const NodeView& node)
    : perm_a(node.flag_attr("transA") ? Shape{1, 0} : node.ints_attr("perm_a")),
      perm_b(node.flag_attr("transB") ? Shape{1, 0} : node.ints_attr("perm_b")),
      perm_result(node.ints_attr("perm_result")),
      alpha(node.float_attr("alpha", 1)),
      beta(node.float_attr("beta", 1)) {
  for (int input : {kFusedBias, kFusedAddend}) {
    if (node.node().input(input) != nullptr && beta != 0) addends.push_back(input);
  }
}

MatMulStacks::MatMulStacks(const PrepareContext& c, const MatMulSettings& settings, Layout b_layout)
    : a(permuted(c.shape(0), settings.perm_a)),
      b(permuted(c.shape(1), settings.perm_b, b_layout)),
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

Kernel make_unpacked_matmul(const KernelRequest& request, GemmLibrary library) {
  const Layout b_layout = layout_for_matrices(request, 1, MatMulSettings(request).perm_b);
  return {.prepare = [=, is_reproducible = request.is_reproducible()](
                         const PrepareContext& c) { return prepare_unpacked(c, b_layout, library, is_reproducible); },
          .input_layouts = {Layout::plain, b_layout}};
}

}  // namespace twinrun::cpu
