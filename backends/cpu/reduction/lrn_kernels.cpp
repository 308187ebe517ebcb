// Local response normalization, on tiles whose channels are padded with zeros, so that a window is a few shifted runs.
#include <cmath>
#include "backends/cpu/elementwise/elementwise_simd.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/simd/rows.h"

namespace twinrun::cpu {
namespace {

using simd::Binary;
using simd::Unary;

constexpr int64_t kTileElements = 4096;
constexpr int64_t kLrnWorkPerElement = 16;

/// A tile is [height, padded channels, width] of data that memory holds as [outer, channels, inner].
class ResponseNorm {
 public:
  ResponseNorm(const NodeView& node, const AxisSplit& split)
      : split_(split),
        before_(std::min((node.int_attr("size") - 1) / 2, split.length - 1)),
        window_(before_ + 1 + std::min(node.int_attr("size") / 2, split.length - 1)),
        padded_(split.length + window_ - 1),
        width_(std::min(split.inner, std::max<int64_t>(64, kTileElements / padded_))),
        height_(std::clamp<int64_t>(kTileElements / (padded_ * width_), 1, split.outer)),
        base_{Unary::affine,
              static_cast<float>(node.float_attr("alpha", 1e-4) / static_cast<double>(node.int_attr("size"))),
              static_cast<float>(node.float_attr("bias", 1))},
        exponent_(static_cast<float>(-node.float_attr("beta", 0.75))) {}

  void operator()(const RunContext& r) const {
    const int64_t across = ceil_div(split_.inner, width_), size = height_ * padded_ * width_;
    parallel_for(ceil_div(split_.outer, height_) * across, size * kLrnWorkPerElement, [&](int64_t begin, int64_t end) {
      std::vector<float> squares(size), factors(size - (window_ - 1) * width_);
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t top = tile / across * height_, left = tile % across * width_;
        for_each_run(top, left, [&](int64_t in_data, int64_t in_tile, int64_t count) {
          simd::apply({Unary::square}, r.in(0) + in_data, &squares[in_tile + before_ * width_], count);
        });
        compute_factors(squares.data(), factors.data(), std::ssize(factors));
        for_each_run(top, left, [&](int64_t in_data, int64_t in_tile, int64_t count) {
          simd::combine(Binary::multiply, r.in(0) + in_data, 1, &factors[in_tile], 1, r.out() + in_data, count);
        });
      }
    });
  }

 private:
  /// Calls `body` for each run that is contiguous both in the data and in the tile.
  template <class Body>
  void for_each_run(int64_t top, int64_t left, const Body& body) const {
    const int64_t channels_per_run = width_ == split_.inner ? split_.length : 1;
    for (int64_t row = 0; row < std::min(height_, split_.outer - top); ++row) {
      for (int64_t channel = 0; channel < split_.length; channel += channels_per_run) {
        body(((top + row) * split_.length + channel) * split_.inner + left, (row * padded_ + channel) * width_,
             channels_per_run * std::min(width_, split_.inner - left));
      }
    }
  }

  void compute_factors(const float* squares, float* factors, int64_t count) const {
    std::copy_n(squares, count, factors);
    for (int64_t shift = 1; shift < window_; ++shift)
      simd::combine(Binary::add, factors, 1, squares + shift * width_, 1, factors, count);
    simd::apply(base_, factors, factors, count);
    // The exponential turns the rounding of a large logarithm into a relative error of the result.
    constexpr double kLargestLogarithm = 6;
    const auto is_moderate = [&](float base) { return std::abs(exponent_ * std::log(base)) <= kLargestLogarithm; };
    // Each element is judged by itself, so that its bits do not depend on what else is in the tile.
    std::vector<std::pair<int64_t, float>> exact;
    if (!is_moderate(simd::reduce(simd::Reduction::min, factors, count)) ||
        !is_moderate(simd::reduce(simd::Reduction::max, factors, count))) {
      for (int64_t i = 0; i < count; ++i) {
        if (!is_moderate(factors[i])) exact.emplace_back(i, std::pow(factors[i], exponent_));
      }
    }
    for (const simd::UnaryFunction& function :
         {simd::UnaryFunction{Unary::log}, {Unary::affine, exponent_}, {Unary::exp}})
      simd::apply(function, factors, factors, count);
    for (const auto& [i, power] : exact) factors[i] = power;
  }

  AxisSplit split_;
  int64_t before_, window_, padded_, width_, height_;
  simd::UnaryFunction base_;
  float exponent_;
};

Offer make_lrn(const KernelRequest& request) {
  // The power is taken through a logarithm.
  if (!(request.float_attr("alpha", 1) > 0 && request.float_attr("beta", 1) > 0 && request.float_attr("bias", 1) > 0)) {
    return refuse("needs alpha, beta and bias above 0");
  }
  const Layout layout = request.layout(0);
  const auto prepare = [layout](const PrepareContext& c) -> Prepared {
    return {.run = ResponseNorm(
                c, split_at(memory_order(c.shape(0), layout), layout == Layout::plain ? 1 : c.rank(0) - 1))};
  };
  return Kernel{.prepare = prepare, .input_layouts = {layout}, .output_layout = layout};
}

}  // namespace

void add_lrn_kernels(KernelTable& table) { table.add({"LRN"}, {"lrn.highway", kFloat32, make_lrn}); }

}  // namespace twinrun::cpu
