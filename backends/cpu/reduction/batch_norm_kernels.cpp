// A BatchNormalization that could not be folded into a convolution.
#include <cmath>

#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/elementwise/unary_function.h"
#include "backends/cpu/gemm/epilogue_plan.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/operators/channels.h"
#include "backends/cpu/reduction/normalize_simd.h"
#include "ops/nn/batch_norm.h"

namespace twinrun::cpu {
namespace {

void find_factors(const float* scale, const float* variance, double epsilon, std::span<float> factors) {
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] = static_cast<float>(scale[i] / std::sqrt(variance[i] + epsilon));
}

class BatchNorm {
 public:
  BatchNorm(const PrepareContext& c, Layout layout)
      : split_(split_at(c.output_shape(), 1)),
        is_by_pixel_(layout == Layout::channels_last || split_.inner == 1),
        epsilon_(c.float_attr("epsilon", 1e-5)),
        activation_(-1, fused_activation_of(c.node())) {
    parts_.push_back({0, 0, c.shape(0)[1]});
    for (int input = kMoreChannels; input < c.input_count(); ++input)
      parts_.push_back({input, parts_.back().first + parts_.back().channels, c.shape(input)[1]});
    if (!c.node().input(1)->is_constant() || !c.node().input(4)->is_constant()) return;
    factors_.resize(split_.length);
    find_factors(c.type(1).constant()->values<float>().data(), c.type(4).constant()->values<float>().data(), epsilon_,
                 factors_);
  }

  void run(const RunContext& r) const {
    if (factors_.empty())
      find_factors(r.in(1), r.in(4), epsilon_, {r.scratch<float>(), static_cast<size_t>(split_.length)});
    const Epilogue epilogue = activation_.for_run(r);
    const auto from = [&, factors = factors_.empty() ? r.scratch<float>() : factors_.data()](int64_t channel) {
      return simd::StoredStatistics{r.in(3) + channel,    factors + channel, r.in(2) + channel,
                                    is_by_pixel_ ? 1 : 0, epilogue.low,      epilogue.high};
    };
    const auto activate = [&](float* y, int64_t count) {
      if (epilogue.activation) simd::apply(*epilogue.activation, y, y, count);
    };
    const auto [batch, channels, plane] = split_;
    if (is_by_pixel_) {
      return parallel_for(batch * plane, channels, [&](int64_t begin, int64_t end) {
        // The parts' rows join while they are in the first-level cache.
        for (const int64_t most = ceil_div(4096, channels); begin < end; begin += most) {
          const int64_t rows = std::min(most, end - begin);
          float* y = r.out() + begin * channels;
          for (const auto& [input, first, own] : parts_)
            simd::normalize_rows(from(first), r.in(input) + begin * own, y + first, channels, own, rows);
          activate(y, rows * channels);
        }
      });
    }
    for (const Part& part : parts_) {
      parallel_for(batch * part.channels, plane, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const int64_t channel = part.first + index % part.channels;
          float* y = r.out() + (index / part.channels * channels + channel) * plane;
          simd::normalize_rows(from(channel), r.in(part.input) + index * plane, y, 0, plane, 1);
          activate(y, plane);
        }
      });
    }
  }

 private:
  struct Part {
    int input;
    int64_t first, channels;
  };

  AxisSplit split_;
  bool is_by_pixel_;
  double epsilon_;
  EpiloguePlan activation_;
  std::vector<Part> parts_;
  /// Empty if they come with each run.
  std::vector<float> factors_;
};

Prepared prepare_on_highway(const PrepareContext& c, Layout layout) {
  return {.run = [norm = std::make_shared<const BatchNorm>(c, layout)](const RunContext& r) { norm->run(r); },
          .scratch_bytes = c.output_shape()[1] * sizeof(float),
          .shares_input = overwritable_input(c, {0})};
}

template <Prepared (*Prepare)(const PrepareContext&, Layout)>
Offer make_batch_norm(const KernelRequest& request) {
  constexpr bool kIsOnednn = Prepare != prepare_on_highway;
  if (request.is_reproducible() && kIsOnednn) return not_reproducible();
  if (is_training(request) || !request.flag_attr("spatial", true))
    return refuse("needs stored statistics, one for each channel");
  if (request.type(0).rank() < 2) return refuse("needs a known rank of 2 or more");
  if (kIsOnednn && request.type(0).rank() > 5) return refuse("takes a rank of up to 5");
  for (int input = 1; input < request.input_count(); ++input) {
    if (request.type(input).dtype != DType::f32) return refuse("needs parameters of float32");
  }
  const Layout layout = request.layout(0);
  std::vector layouts(request.input_count(), layout);
  std::fill(layouts.begin() + 1, layouts.begin() + kMoreChannels, Layout::plain);
  return Kernel{.prepare = [layout](const PrepareContext& c) { return Prepare(c, layout); },
                .input_layouts = layouts,
                .output_layout = layout};
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add({"BatchNormalization", "FusedBatchNorm"},
            {"batchnorm.highway", kFloat32, make_batch_norm<prepare_on_highway>});
  if constexpr (kHasOnednn)
    table.add({"BatchNormalization"}, {"batchnorm.onednn", kFloat32, make_batch_norm<prepare_onednn_batch_norm>});
}

}  // namespace twinrun::cpu
