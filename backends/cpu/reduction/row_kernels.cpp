// Softmax and the normalizations that take their statistics from the data.
#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_copy.h"
#include "backends/cpu/reduction/normalize_simd.h"
#include "backends/cpu/simd/rows.h"
#include "ops/nn/softmax.h"

namespace twinrun::cpu {
namespace {

constexpr int64_t kWorkPerElement = 4;

Prepared prepare_softmax(const PrepareContext& c) {
  const auto [outer, length, inner] = softmax_lanes(c);
  const auto row_function = c.node().is("Softmax") ? simd::softmax : simd::log_softmax;
  const auto over_rows = [=](const float* x, float* y) {
    parallel_for(outer * inner, length * kWorkPerElement, [&](int64_t begin, int64_t end) {
      row_function(x + begin * length, y + begin * length, length, end - begin, length);
    });
  };
  if (inner == 1)
    return {.run = [=](const RunContext& r) { over_rows(r.in(0), r.out()); },
            .shares_input = overwritable_input(c, {0})};

  const Shape shape{outer, length, inner}, stored = strides_of(shape), in_rows{length * inner, 1, length};
  const StridedCopy gather(shape, in_rows, stored, sizeof(float)), scatter(shape, stored, in_rows, sizeof(float));
  const auto run = [=](const RunContext& r) {
    gather(r.scratch(), r.in(0));
    over_rows(r.scratch<float>(), r.scratch<float>());
    scatter(r.out(), r.scratch());
  };
  return {.run = run, .scratch_bytes = element_count(shape) * sizeof(float)};
}

/// Each row has its own statistics, and is made of `pieces` that each have one scale and bias; or of one piece with a
/// row of them, if `step` is 1. The parameters repeat after `period` pieces.
struct Normalization {
  int64_t length, pieces, period, step;
  bool subtracts_mean = true;
};

Prepared prepare_normalization(const PrepareContext& c, const Normalization& n) {
  const double epsilon = c.float_attr("epsilon", 1e-5);
  const int64_t rows = element_count(c.shape(0)) / n.length, piece_length = n.length / n.pieces;
  const auto run = [=, has_bias = c.has_input(2)](const RunContext& r) {
    parallel_for(rows, n.length * kWorkPerElement, [&](int64_t begin, int64_t end) {
      // A row's statistics are one long chain of operations, which can overlap with those of other short rows.
      std::array<simd::RowStatistics, 8> statistics;
      const int64_t most = std::clamp<int64_t>(2048 / n.length, 1, statistics.size());
      int64_t parameter = begin * n.pieces % n.period;
      for (int64_t top = begin; top < end; top += most) {
        const float* x = r.in(0) + top * n.length;
        float* y = r.out() + top * n.length;
        const int64_t count = std::min(most, end - top);
        for (int64_t i = 0; i < count; ++i)
          statistics[i] = simd::row_statistics(x + i * n.length, n.length, epsilon, n.subtracts_mean);
        for (int64_t i = 0; i < count; ++i) {
          for (int64_t piece = 0; piece < n.pieces; ++piece, x += piece_length, y += piece_length) {
            simd::normalize(x, y, piece_length, statistics[i], r.in(1) + parameter,
                            has_bias ? r.in(2) + parameter : nullptr, n.step);
            if (++parameter == n.period) parameter = 0;
          }
        }
      }
    });
  };
  return {.run = run, .shares_input = overwritable_input(c, {0})};
}

Prepared prepare_layer_norm(const PrepareContext& c) {
  const Shape shape = c.shape(0);
  const int axis = c.axis(c.int_attr("axis", -1), c.rank(0));
  const int64_t length = element_count(shape, axis, shape.size());
  const auto spans_one_row = [&](int input) {
    const Shape own = c.shape(input);
    const size_t leading = own.size() - std::min(own.size(), shape.size() - axis);
    return element_count(own) == length && element_count(own, 0, leading) == 1;
  };
  if (!spans_one_row(1) || (c.has_input(2) && !spans_one_row(2)))
    return {.refusal = "needs a scale and a bias of one row"};
  return prepare_normalization(c, {length, 1, 1, 1, c.node().is("LayerNormalization")});
}

Offer make_layer_norm(const KernelRequest& request) {
  if (request.type(0).dtype != DType::f32) return refuse("needs float32 data");
  if (request.has_output(1) || request.has_output(2)) return refuse("gives no statistics");
  return Kernel{.prepare = prepare_layer_norm};
}

/// An instance is a group of one channel. Opset 18 gave each group one scale and bias; later ones, each channel.
Prepared prepare_group_norm(const PrepareContext& c) {
  const auto [batch, channels, plane] = split_at(c.shape(0), 1);
  const int64_t groups = c.int_attr("num_groups", channels), parameters = element_count(c.shape(1));
  return prepare_normalization(c, {channels / groups * plane, parameters / groups, parameters, 0});
}

}  // namespace

void add_row_kernels(KernelTable& table) {
  table.add({"Softmax", "LogSoftmax"}, "softmax.highway", kFloat32, prepare_softmax);
  table.add({"LayerNormalization", "RMSNormalization"}, {"layernorm.highway", kFloat32, make_layer_norm});
  table.add({"InstanceNormalization", "GroupNormalization"}, "groupnorm.highway", kFloat32, prepare_group_norm);
}

}  // namespace twinrun::cpu
