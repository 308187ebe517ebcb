// Reductions and global pooling, in the layout in which the data arrives.
#include <array>
#include <cmath>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/strided_copy.h"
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
      Wide total = std::is_same_v<Step, std::multiplies<>> ? 1 : 0;
      for (int64_t i = 0; i < length; ++i) total = Step()(total, static_cast<Wide>(*next++));
      static_cast<T*>(y)[row] = static_cast<T>(total);
    }
  });
}

struct AddSquare {
  auto operator()(auto total, auto x) const { return total + x * x; }
};

void reduce_rows(const Recipe& recipe, const float* x, float* y, int64_t rows, int64_t length) {
  // Such as the two parts of a complex number.
  constexpr int64_t kShort = 8;
  if (length < kShort && !recipe.divides && !recipe.takes_root) {
    if (recipe.reduction == Reduction::sum) return fold_rows<float, std::plus<>>(x, y, rows, length);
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
      if (recipe.divides) simd::combine(simd::Binary::divide, sums, 1, &divisor, 0, sums, width);
      if (kind != simd::Binary::add || !simd::has_non_finite(sums, width)) continue;
      // Partial sums can overflow where the whole sum, or the mean, does not.
      for (int64_t column = 0; column < width; ++column) {
        double total = 0;
        for (int64_t i = 0; i < s.length; ++i) total += x[(outer * s.length + i) * s.inner + first + column];
        sums[column] = static_cast<float>(recipe.divides ? total / divisor : total);
      }
    }
  });
}

bool is_global_pool(const Node& node) { return node.op().starts_with("Global"); }

/// Where each element would go if every result had a row of its own.
Shape strides_in_rows(const PrepareContext& c, int64_t length) {
  const Shape shape = c.shape(0);
  std::vector<bool> reduced = is_global_pool(c.node()) ? std::vector<bool>(shape.size(), true) : reduced_axes(c);
  if (is_global_pool(c.node())) reduced[0] = reduced[1] = false;
  Shape in_rows(shape.size());
  int64_t within = 1, between = length;
  for (size_t axis = shape.size(); axis-- > 0;) {
    int64_t& next = reduced[axis] ? within : between;
    in_rows[axis] = std::exchange(next, next * shape[axis]);
  }
  return in_rows;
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
  const StridedCopy gather(shape, strides_in_rows(c, length), strides_of(shape), byte_width(dtype));
  const bool copies = !gather.is_contiguous();
  const auto run = [=](const RunContext& r) {
    if (copies) gather(r.scratch(), r.in<void>(0));
    fold(copies ? r.scratch() : r.in<void>(0), r.out<void>(), results, length);
  };
  return {.run = run, .scratch_bytes = copies ? element_count(shape) * byte_width(dtype) : 0};
}

Prepared prepare_reduce(const PrepareContext& c, const Recipe& recipe, Layout layout) {
  const Shape shape = c.shape(0), strides = strides_of(shape, layout);
  if (element_count(shape) == 0) return {.refusal = "takes no empty data"};
  const int64_t results = element_count(c.output_shape()), length = element_count(shape) / results;
  // The copy is made only if nothing else serves.
  const Shape in_rows = strides_in_rows(c, length);
  const StridedCopy gather(shape, in_rows, strides, sizeof(float));
  if (gather.is_contiguous())
    return {.run = [=](const RunContext& r) { reduce_rows(recipe, r.in(0), r.out(), results, length); }};

  // Columns serve if memory runs [outer, reduced, inner], and the results follow it.
  constexpr int64_t kLeastColumns = 8;
  const std::vector<StridedLoop::Axis> axes = StridedLoop(shape, {strides, in_rows}).axes();
  const bool is_columns = axes.size() >= 2 && axes.size() <= 3 && axes.back().strides[1] == length &&
                          axes[axes.size() - 2].size == length && axes[axes.size() - 2].strides[1] == 1 &&
                          axes.back().size >= kLeastColumns;
  if (is_columns && length > 1 && recipe.reduction != Reduction::sum_of_squares &&
      recipe.reduction != Reduction::sum_of_sizes) {
    const AxisSplit split{results / axes.back().size, length, axes.back().size};
    return {.run = [=](const RunContext& r) { reduce_columns(recipe, r.in(0), r.out(), split); }};
  }
  const auto run = [=](const RunContext& r) {
    gather(r.scratch(), r.in(0));
    reduce_rows(recipe, r.scratch<float>(), r.out(), results, length);
  };
  return {.run = run, .scratch_bytes = element_count(shape) * sizeof(float)};
}

void add_reduction(KernelTable& table, const std::vector<std::string_view>& ops, Recipe recipe) {
  const auto make = [recipe](const KernelRequest& request) -> Offer {
    const Layout layout = request.layout(0);
    return Kernel{.prepare = [=](const PrepareContext& c) { return prepare_reduce(c, recipe, layout); },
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
  table.add({"ReduceSum"}, "reduce.loop", wide, prepare_fold<std::plus<>>);
  table.add({"ReduceSumSquare"}, "reduce.loop", wide, prepare_fold<AddSquare>);
  table.add({"ReduceProd"}, "reduce.loop", wide | kFloat32, prepare_fold<std::multiplies<>>);
}

}  // namespace twinrun::cpu
