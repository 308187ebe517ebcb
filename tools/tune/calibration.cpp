#include "tools/tune/calibration.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/verify/examiner.h"

namespace twinrun {
namespace {

/// The samples are cut into this many runs. What one holds beyond the others tells how much room unseen data needs.
constexpr size_t kFolds = 3;
constexpr float kLeastHeadroom = 1.1F, kMostHeadroom = 3;

struct Range {
  float low = 0, high = 0;
};

struct Channel {
  std::array<Range, kFolds> ranges;
  /// Sums over the data. A zero is stored exactly, so it has no rounding error.
  double squares = 0, non_zeros = 0;
};

struct Layer {
  /// [columns, channels, taps].
  Tensor weights;
  std::vector<Channel> channels;
};

Tensor by_column(const Node& node) {
  const Tensor& stored = *node.input(1)->type.constant();
  const bool has_columns_first = stored.rank() > 2 || NodeView(node).ints_attr("perm_b") == Shape{1, 0};
  const Tensor turned = has_columns_first ? stored : transposed(stored, {1, 0});
  return turned.reshaped({turned.shape()[0], turned.shape()[1], element_count(turned.shape(), 2, turned.rank())});
}

class Watcher final : public StepObserver {
 public:
  explicit Watcher(const std::set<int>& wanted) : wanted_(wanted) {}

  void before(const StepValues& values) override {
    const Node& node = *values.step().node;
    const bool convolves = node.is("Conv") || node.is("FusedConv");
    if (!convolves && !node.is("MatMul") && !node.is("FusedMatMul")) return;
    const auto source =
        std::ranges::find_if(node.sources, [&](const SourceNode& each) { return wanted_.contains(each.id); });
    const Tensor* weights = node.input(1)->type.constant();
    if (source == node.sources.end() || weights == nullptr || weights->dtype() != DType::f32 || weights->size() == 0 ||
        (!convolves && weights->rank() != 2))
      return;
    Layer& layer = layers[source->id];
    if (layer.channels.empty()) layer.weights = by_column(node);
    layer.channels.resize(layer.weights.shape()[1]);
    const Tensor data = values.input(0).tensor();
    const auto [outer, length, inner] = split_at(data.shape(), convolves ? 1 : data.rank() - 1);
    for (int64_t run = 0; run < outer * length && length == std::ssize(layer.channels); ++run) {
      Channel& channel = layer.channels[run % length];
      Range& range = channel.ranges[fold];
      for (const float value : data.values<float>().subspan(run * inner, inner)) {
        range.low = std::min(range.low, value);
        range.high = std::max(range.high, value);
        channel.squares += double{value} * value;
        channel.non_zeros += value != 0 ? 1 : 0;
      }
    }
  }
  void after(const StepValues& /*values*/) override {}

  std::map<int, Layer> layers;
  size_t fold = 0;

 private:
  const std::set<int>& wanted_;
};

float least_scale(const Range& range, int zero_point) {
  return std::max(range.high / static_cast<float>(255 - zero_point),
                  range.low < 0 ? -range.low / static_cast<float>(zero_point) : 0);
}

/// Scales that cover what each channel has held, in all folds but `left_out`. With an `evenness` of 0 each is as fine
/// as its channel allows, and with 1 all are the largest. In between, the quiet channels have room for data that the
/// samples did not show.
std::vector<float> scales_for(const Layer& layer, int zero_point, float evenness, size_t left_out = kFolds) {
  constexpr float kLeastShare = 1.0F / 256;
  std::vector<float> scales(layer.channels.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    for (size_t fold = 0; fold < kFolds; ++fold) {
      if (fold != left_out) scales[i] = std::max(scales[i], least_scale(layer.channels[i].ranges[fold], zero_point));
    }
  }
  const float largest = std::max(std::ranges::max(scales), 1e-10F);
  for (float& scale : scales) scale = largest * std::pow(std::max(scale / largest, kLeastShare), 1 - evenness);
  return scales;
}

/// By cross-validation: the factor with which the scales of the other folds would have covered each fold.
float headroom_for(const Layer& layer, size_t folds, int zero_point, float evenness) {
  float headroom = kLeastHeadroom;
  for (size_t fold = 0; fold < folds && folds > 1; ++fold) {
    const std::vector<float> scales = scales_for(layer, zero_point, evenness, fold);
    for (size_t i = 0; i < scales.size(); ++i)
      headroom = std::max(headroom, least_scale(layer.channels[i].ranges[fold], zero_point) / scales[i]);
  }
  return headroom;
}

/// In proportion to the squared error of the layer's sums. A channel's scale is multiplied into its weights, so what it
/// gains for the data, the weights lose.
double expected_error(const Layer& layer, const std::vector<float>& scales) {
  const auto [columns, channels, taps] = split_at(layer.weights.shape(), 1);
  double steps = 0, error = 0;
  for (int64_t i = 0; i < channels; ++i)
    steps += layer.channels[i].squares / (double{scales[i]} * scales[i]) * static_cast<double>(taps);
  const float* next = layer.weights.values<float>().data();
  for (int64_t column = 0; column < columns; ++column) {
    double largest = 0;
    for (int64_t i = 0; i < channels; ++i) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double weight = double{*next++} * scales[i];
        largest = std::max(largest, std::abs(weight));
        error += weight * weight * layer.channels[i].non_zeros;
      }
    }
    error += largest / 127 * (largest / 127) * steps;
  }
  return error;
}

std::optional<LayerPrecision> best_scales(const Layer& layer, size_t folds) {
  if (!std::ranges::all_of(layer.channels, [](const Channel& channel) { return std::isfinite(channel.squares); }))
    return std::nullopt;
  const bool has_negatives = std::ranges::any_of(
      layer.channels, [](const Channel& channel) { return std::ranges::min(channel.ranges, {}, &Range::low).low < 0; });
  std::optional<LayerPrecision> best;
  double least = HUGE_VAL;
  for (const int zero_point : has_negatives ? std::vector{8, 32, 80, 128, 176} : std::vector{0}) {
    for (const float evenness : {0.25F, 0.5F, 0.75F, 1.0F}) {
      const float headroom = headroom_for(layer, folds, zero_point, evenness);
      if (headroom > kMostHeadroom && evenness < 1) continue;
      std::vector<float> scales = scales_for(layer, zero_point, evenness);
      for (float& scale : scales) scale *= std::min(headroom, kMostHeadroom);
      if (const double error = expected_error(layer, scales); error < least) {
        least = error;
        best = {Arithmetic::int8, std::move(scales), zero_point};
      }
    }
  }
  return best;
}

}  // namespace

std::map<int, LayerPrecision> calibrate(const Session& session, const std::set<int>& layers,
                                        std::span<const std::vector<Value>> samples) {
  Watcher watcher(layers);
  const size_t folds = std::min(kFolds, samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    watcher.fold = i * folds / samples.size();
    run_afresh(session, samples[i], &watcher);
  }
  std::map<int, LayerPrecision> precisions;
  for (const auto& [id, layer] : watcher.layers) {
    if (const std::optional<LayerPrecision> best = best_scales(layer, folds)) precisions[id] = *best;
  }
  return precisions;
}

}  // namespace twinrun
