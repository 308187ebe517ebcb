#include "tools/tune/calibration.h"

#include <algorithm>
#include <cmath>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/verify/examiner.h"

namespace twinrun {
namespace {

struct Channel {
  float low = 0, high = 0;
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
      for (const float value : data.values<float>().subspan(run * inner, inner)) {
        channel.low = std::min(channel.low, value);
        channel.high = std::max(channel.high, value);
        channel.squares += double{value} * value;
        channel.non_zeros += value != 0 ? 1 : 0;
      }
    }
  }
  void after(const StepValues& /*values*/) override {}

  std::map<int, Layer> layers;

 private:
  const std::set<int>& wanted_;
};

/// Scales that cover what each channel has held. With an `evenness` of 0 each is as fine as its channel allows, and
/// with 1 all are the largest. In between, the quiet channels have room for data that the samples did not show.
std::vector<float> scales_for(const Layer& layer, int zero_point, float evenness) {
  constexpr float kHeadroom = 1.1F, kLeastShare = 1.0F / 256;
  std::vector<float> scales;
  scales.reserve(layer.channels.size());
  for (const Channel& channel : layer.channels)
    scales.push_back(std::max(channel.high / static_cast<float>(255 - zero_point),
                              channel.low < 0 ? -channel.low / static_cast<float>(zero_point) : 0));
  const float largest = std::max(std::ranges::max(scales), 1e-10F);
  for (float& scale : scales)
    scale = kHeadroom * largest * std::pow(std::max(scale / largest, kLeastShare), 1 - evenness);
  return scales;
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

std::optional<LayerPrecision> best_scales(const Layer& layer) {
  if (!std::ranges::all_of(layer.channels, [](const Channel& channel) { return std::isfinite(channel.squares); }))
    return std::nullopt;
  const bool has_negatives =
      std::ranges::any_of(layer.channels, [](const Channel& channel) { return channel.low < 0; });
  std::optional<LayerPrecision> best;
  double least = HUGE_VAL;
  for (const int zero_point : has_negatives ? std::vector{8, 32, 80, 128, 176} : std::vector{0}) {
    for (const float evenness : {0.25F, 0.5F, 0.75F, 1.0F}) {
      std::vector<float> scales = scales_for(layer, zero_point, evenness);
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
  for (const std::vector<Value>& sample : samples) run_afresh(session, sample, &watcher);
  std::map<int, LayerPrecision> precisions;
  for (const auto& [id, layer] : watcher.layers) {
    if (const std::optional<LayerPrecision> best = best_scales(layer)) precisions[id] = *best;
  }
  return precisions;
}

}  // namespace twinrun
