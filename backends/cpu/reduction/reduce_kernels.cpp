// Reductions and global pooling, in the layout in which the data arrives.
#include <array>
#include <cmath>

#include "backends/cpu/elementwise/elementwise_simd.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_copy.h"
#include "backends/cpu/simd/rows.h"
#include "ops/math/reduce.h"

namespace twinrun::cpu {
namespace {

using simd::Reduction;

struct Recipe {
  Reduction reduction;
  bool divides = false;
  bool takes_root = false;
};

/// In float64, or in integers that wrap.
template <class T, class Step>
void fold_rows(const void* x, void* y, int64_t rows, int64_t length) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  parallel_for(rows, length, [=](int64_t begin, int64_t end) {
    const T* next = static_cast<const T*>(x) + begin * length;
    for (int64_t row = begin; row < end; ++row) {
      Wide total = Step::kStart;
      for (int64_t i = 0; i < length; ++i) total = Step()(total, static_cast<Wide>(*next++));
      static_cast<T*>(y)[row] = static_cast<T>(total);
    }
  });
}

struct Sum : std::plus<> {
  static constexpr int kStart = 0;
};
struct Product : std::multiplies<> {
  static constexpr int kStart = 1;
};
struct AddSquare {
  static constexpr int kStart = 0;
  auto operator()(auto total, auto x) const { return total + x * x; }
};

void reduce_rows(const Recipe& recipe, const float* x, float* y, int64_t rows, int64_t length) {
  // Such as the two parts of a complex number.
  constexpr int64_t kShort = 8;
  if (length < kShort && !recipe.divides && !recipe.takes_root) {
    if (recipe.reduction == Reduction::sum) return fold_rows<float, Sum>(x, y, rows, length);
    if (recipe.reduction == Reduction::sum_of_squares) return fold_rows<float, AddSquare>(x, y, rows, length);
  }
  parallel_for(rows, length + 16, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const double total = simd::reduce(recipe.reduction, x + row * length, length);
      y[row] = static_cast<float>(recipe.divides      ? total / static_cast<double>(length)
                                  : recipe.takes_root ? std::sqrt(total)
                                                      : total);
    }
  });
}

constexpr int64_t kStrip = 256;

/// Halves the range, so that the error of a sum grows only with the logarithm of its length.
void reduce_strip(simd::Binary kind, const float* x, int64_t stride, int64_t length, float* y, int64_t width) {
  constexpr int64_t kShort = 64;
  if (length <= kShort) {
    if (kind == simd::Binary::add) return simd::sum_columns(x, stride, length, y, width);
    std::copy_n(x, width, y);
    for (int64_t i = 1; i < length; ++i) simd::combine(kind, y, 1, x + i * stride, 1, y, width);
    return;
  }
  std::array<float, kStrip> second_half;
  reduce_strip(kind, x, stride, length / 2, y, width);
  reduce_strip(kind, x + length / 2 * stride, stride, length - length / 2, second_half.data(), width);
  simd::combine(kind, y, 1, second_half.data(), 1, y, width);
}

void reduce_columns(const Recipe& recipe, const float* x, float* y, AxisSplit s) {
  const simd::Binary kind = recipe.reduction == Reduction::max   ? simd::Binary::max
                            : recipe.reduction == Reduction::min ? simd::Binary::min
                                                                 : simd::Binary::add;
  const int64_t strips = ceil_div(s.inner, kStrip);
  const auto divisor = static_cast<float>(s.length);
  parallel_for(s.outer * strips, s.length * std::min(kStrip, s.inner), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t outer = task / strips, first = task % strips * kStrip, width = std::min(kStrip, s.inner - first);
      float* sums = y + outer * s.inner + first;
      reduce_strip(kind, x + outer * s.length * s.inner + first, s.inner, s.length, sums, width);
      // As if it had started from 0, a sum is never -0. Skipping rows with a weight of 0 relies on that.
      if (constexpr float kZero = 0; kind == simd::Binary::add) simd::combine(kind, sums, 1, &kZero, 0, sums, width);
      if (recipe.divides) simd::combine(simd::Binary::divide, sums, 1, &divisor, 0, sums, width);
      if (kind != simd::Binary::add || !simd::has_non_finite(sums, width)) continue;
      // Partial sums can overflow where the whole sum, or the mean, does not.
      for (int64_t column = 0; column < width; ++column) {
        if (std::isfinite(sums[column])) continue;
        double total = 0;
        for (int64_t i = 0; i < s.length; ++i) total += x[(outer * s.length + i) * s.inner + first + column];
        sums[column] = static_cast<float>(recipe.divides ? total / divisor : total);
      }
    }
  });
}

bool is_global_pool(const Node& node) { return node.op().starts_with("Global"); }

std::vector<bool> axes_to_reduce(const PrepareContext& c) {
  std::vector<bool> reduced = is_global_pool(c.node()) ? std::vector<bool>(c.rank(0), true) : reduced_axes(c);
  if (is_global_pool(c.node())) reduced[0] = reduced[1] = false;
  return reduced;
}

/// Where each element would go if every result had a row of its own.
Shape strides_in_rows(const Shape& shape, const std::vector<bool>& reduced) {
  int64_t within = 1, between = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) between *= reduced[axis] ? shape[axis] : 1;
  Shape in_rows(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    int64_t& next = reduced[axis] ? within : between;
    in_rows[axis] = std::exchange(next, next * shape[axis]);
  }
  return in_rows;
}

/// Columns serve if memory runs [outer, reduced, inner], and the results follow it. Gives an axis of the reduced ones
/// that lies next to the inner ones, or nothing.
std::optional<size_t> innermost_for_columns(const Shape& shape, const std::vector<bool>& reduced, Layout layout) {
  constexpr int64_t kLeastColumns = 8;
  const Shape in_rows = strides_in_rows(shape, reduced);
  int64_t length = 1;
  std::optional<size_t> innermost;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!reduced[axis] || shape[axis] == 1) continue;
    length *= shape[axis];
    innermost = axis;
  }
  const std::vector<StridedLoop::Axis> axes = StridedLoop(shape, {strides_of(shape, layout), in_rows}).axes();
  const bool serves = axes.size() >= 2 && axes.size() <= 3 && axes.back().strides[1] == length &&
                      axes[axes.size() - 2].size == length && axes[axes.size() - 2].strides[1] == 1 &&
                      axes.back().size >= kLeastColumns;
  return serves ? innermost : std::nullopt;
}

/// The input's shape with 8 for each size that the model leaves open, so that a choice made on it holds for any batch.
Shape typical_shape(const PrepareContext& c) {
  Shape shape(c.rank(0), 8);
  const Type& type = c.node().input(0)->type;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if ((*type.dims)[axis].is_number()) shape[axis] = (*type.dims)[axis].number();
  }
  return shape;
}

template <class Step>
Prepared prepare_fold(const PrepareContext& c) {
  const Shape shape = c.shape(0);
  if (element_count(shape) == 0) return {.refusal = "takes no empty data"};
  const int64_t results = element_count(c.output_shape()), length = element_count(shape) / results;
  const DType dtype = c.dtype(0);
  const auto fold = dtype == DType::f32   ? fold_rows<float, Step>
                    : dtype == DType::f64 ? fold_rows<double, Step>
                    : dtype == DType::i32 ? fold_rows<int32_t, Step>
                                          : fold_rows<int64_t, Step>;
  const StridedCopy gather(shape, strides_in_rows(shape, axes_to_reduce(c)), strides_of(shape), byte_width(dtype));
  const bool copies = !gather.is_contiguous();
  const auto run = [=](const RunContext& r) {
    if (copies) gather(r.scratch(), r.in<void>(0));
    fold(copies ? r.scratch() : r.in<void>(0), r.out<void>(), results, length);
  };
  return {.run = run, .scratch_bytes = copies ? element_count(shape) * byte_width(dtype) : 0};
}

Prepared prepare_reduce(const PrepareContext& c, const Recipe& recipe, Layout layout, bool is_reproducible) {
  const Shape shape = c.shape(0), strides = strides_of(shape, layout);
  if (element_count(shape) == 0) return {.refusal = "takes no empty data"};
  const int64_t results = element_count(c.output_shape()), length = element_count(shape) / results;
  const std::vector<bool> reduced = axes_to_reduce(c);
  const std::optional<size_t> innermost =
      innermost_for_columns(is_reproducible ? typical_shape(c) : shape, reduced, layout);
  if (innermost && recipe.reduction != Reduction::sum_of_squares && recipe.reduction != Reduction::sum_of_sizes) {
    const AxisSplit split{results / strides[*innermost], length, strides[*innermost]};
    return {.run = [=](const RunContext& r) { reduce_columns(recipe, r.in(0), r.out(), split); }};
  }
  // The copy is made only if nothing else serves.
  const StridedCopy gather(shape, strides_in_rows(shape, reduced), strides, sizeof(float));
  if (gather.is_contiguous())
    return {.run = [=](const RunContext& r) { reduce_rows(recipe, r.in(0), r.out(), results, length); }};
  const auto run = [=](const RunContext& r) {
    gather(r.scratch(), r.in(0));
    reduce_rows(recipe, r.scratch<float>(), r.out(), results, length);
  };
  return {.run = run, .scratch_bytes = element_count(shape) * sizeof(float)};
}

void add_reduction(KernelTable& table, const std::vector<std::string_view>& ops, Recipe recipe) {
  const auto make = [recipe](const KernelRequest& request) -> Offer {
    const Layout layout = request.layout(0);
    return Kernel{
        .prepare = [=, is_reproducible = request.is_reproducible()](
                       const PrepareContext& c) { return prepare_reduce(c, recipe, layout, is_reproducible); },
        .input_layouts = {layout}};
  };
  table.add(ops, {"reduce.highway", kFloat32, make});
}

}  // namespace

void add_reduce_kernels(KernelTable& table) {
  add_reduction(table, {"ReduceSum"}, {Reduction::sum});
  add_reduction(table, {"ReduceMean", "GlobalAveragePool"}, {.reduction = Reduction::sum, .divides = true});
  add_reduction(table, {"ReduceMax", "GlobalMaxPool"}, {Reduction::max});
  add_reduction(table, {"ReduceMin"}, {Reduction::min});
  add_reduction(table, {"ReduceL1"}, {Reduction::sum_of_sizes});
  add_reduction(table, {"ReduceSumSquare"}, {Reduction::sum_of_squares});
  add_reduction(table, {"ReduceL2"}, {.reduction = Reduction::sum_of_squares, .takes_root = true});
  const TypeSet wide = kIndices | TypeSet{DType::f64};
  table.add({"ReduceSum"}, "reduce.loop", wide, prepare_fold<Sum>);
  table.add({"ReduceSumSquare"}, "reduce.loop", wide, prepare_fold<AddSquare>);
  table.add({"ReduceProd"}, "reduce.loop", wide | kFloat32, prepare_fold<Product>);
}

}  // namespace twinrun::cpu
