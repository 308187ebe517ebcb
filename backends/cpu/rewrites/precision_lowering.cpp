// Layers in the precision that the user has asked for. Only their operands are rounded: sums, additions and
// activations, and all that lies between layers, stay in float32.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/low_precision/int16_gemm.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/operators/low_precision.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "ops/common/wiring.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

#include <algorithm>
#include <cmath>

namespace twinrun::cpu {

namespace {

void lower_to_bf16(Patch& p, const Tensor& weights, FusedNode& fused) {
  Tensor lowered = TensorStorage::uninitialized(DType::bf16, weights.shape());
  simd::to_16_bits(DType::bf16, weights.values<float>().data(), static_cast<uint16_t*>(lowered.data()), weights.size());
  fused.inputs[0] = cast(p, p.input(0), DType::bf16);
  fused.inputs[1] = p.constant(lowered);
}

/// The data's scales go into the weights, which then get a scale for each column.
void lower_to_bytes(Patch& p, const Tensor& weights, const LayerPrecision& precision, FusedNode& fused) {
  const bool convolves = weights.rank() > 2;
  const auto [outer, length, inner] = split_at(weights.shape(), 1);
  const std::span<const float> stored = weights.values<float>();
  const auto for_each_weight = [&](const auto& visit) {
    for (int64_t i = 0, at = 0; i < outer; ++i) {
      for (int64_t j = 0; j < length; ++j) {
        for (int64_t k = 0; k < inner; ++k, ++at)
          visit(at, convolves ? i : j, stored[at] * precision.scales[convolves ? j : i]);
      }
    }
  };
  std::vector<float> scales(convolves ? outer : length, std::numeric_limits<float>::min());
  for_each_weight([&](int64_t, int64_t column, float weight) {
    scales[column] = std::max(scales[column], std::abs(weight) / 127);
  });
  Tensor bytes = TensorStorage::uninitialized(DType::i8, weights.shape());
  for_each_weight([&, written = bytes.values<int8_t>()](int64_t at, int64_t column, float weight) {
    written[at] = static_cast<int8_t>(weight / scales[column] + std::copysign(0.5F, weight));
  });

  const Shape channels{std::ssize(precision.scales)};
  const Tensor zero = tensor_from_ints(DType::u8, {}, {precision.zero_point});
  fused.inputs[0] =
      p.add("QuantizeLinear",
            {p.input(0), p.constant(Tensor::of(channels, precision.scales)), p.constant(broadcast_to(zero, channels))},
            {{"axis", int64_t{convolves ? 1 : -1}}});
  fused.inputs[1] = p.constant(bytes);
  fused.inputs.push_back(p.constant(Tensor::of({std::ssize(scales)}, scales)));
  fused.inputs.push_back(p.constant(zero));
}

const LayerPrecision* listed_precision(const Node& node, const Precisions& precisions) {
  for (const SourceNode& source : node.sources) {
    if (const auto found = precisions.layers.find(source.id); found != precisions.layers.end()) return &found->second;
  }
  return nullptr;
}

bool is_first_of_pair(const Node& conv) {
  const Wire* result = conv.output();
  return result->use_count() == 1 && result->uses_as_output == 0 && pairs_up(conv, *result->consumers.front());
}

/// Why a layer with weights of this shape is expected to be faster in float32, or nothing.
std::string_view advantage_of_float32(const Node& layer, const Shape& weights, Arithmetic wanted) {
  // Putting a few channels in words, as in a network's first layer, costs more than it gains. So does scaling rows to
  // int16 that few columns then read.
  constexpr int64_t kLeastBf16Channels = 8, kLeastInt16Channels = 16, kLeastInt16Columns = 32;
  const bool convolves = weights.size() > 2, is_int16 = wanted == Arithmetic::i16;
  const int64_t channels = weights[convolves ? 1 : 0], columns = weights[convolves ? 0 : 1];
  if (convolves && suits_winograd(layer) && (is_int16 ? winograd_pays(layer, 4) : winograd_beats_bf16(layer)))
    return "Winograd's method is faster in float32";
  if (convolves && (is_int16 || channels < kLeastBf16Channels) && is_first_of_pair(layer))
    return "it is faster in float32, in bands with the depthwise convolution after it";
  return is_int16 && (channels < kLeastInt16Channels || columns < kLeastInt16Columns) ? "it is too narrow to gain" : "";
}

Outcome lower(Patch& p, const Precisions& precisions) {
  const Node& node = p.node();
  const bool convolves = node.op().ends_with("Conv");
  const int rank = node.input(1)->type.rank();
  const LayerPrecision* listed = listed_precision(node, precisions);
  const Arithmetic wanted = listed != nullptr ? listed->arithmetic : precisions.preferred;
  if (wanted == Arithmetic::f32 || (wanted == Arithmetic::bf16 && !runs_bf16()) || !is_float32(node.output()))
    return {};
  if (!is_finite_constant(node.input(1)->type) || node.input(0)->type.rank() < 1 ||
      rank != (convolves ? node.input(0)->type.rank() : 2))
    return decline("it has no finite, stored weights");
  if (p.int_attr("group", 1) != 1 || has_any(node, {"alpha", "perm_a", "perm_result"}))
    return decline("it has groups, a scale or a transpose");

  const Tensor& stored = *node.input(1)->type.constant();
  const bool is_stored_transposed = p.ints_attr("perm_b") == Shape{1, 0};
  const Tensor weights = is_stored_transposed ? transposed(stored, {1, 0}) : stored;
  if (const std::string_view reason = advantage_of_float32(node, weights.shape(), wanted);
      listed == nullptr && !reason.empty())
    return decline("{}", reason);
  if (wanted == Arithmetic::i16 && !fits_int16(weights))
    return decline("its weights have too wide a range for int16, or too many terms");
  const int64_t channels = weights.shape()[convolves ? 1 : 0];
  if (wanted == Arithmetic::int8 &&
      (std::ssize(listed->scales) != channels || weights.size() / weights.shape()[convolves ? 0 : 1] > kMostByteTerms))
    return decline("its scales do not fit it, or its sums could overflow");

  p.record_arithmetic(wanted);
  FusedNode fused(node);
  fused.op =
      message("twinrun::{}{}", wanted == Arithmetic::i16 ? "Int16" : "LowPrecision", convolves ? "Conv" : "MatMul");
  std::erase_if(fused.attributes, [](const auto& entry) { return entry.first == "perm_b"; });
  if (wanted == Arithmetic::i16 && is_stored_transposed) fused.inputs[1] = p.constant(weights);
  if (wanted == Arithmetic::bf16) lower_to_bf16(p, weights, fused);
  if (wanted == Arithmetic::int8) lower_to_bytes(p, weights, *listed, fused);
  fused.inputs[0] = with_origin_of(node.input(0), fused.inputs[0]);
  return fused.add_to(p);
}

}  // namespace

Rewrite precision_lowering(const Precisions& precisions) {
  using pattern::op;
  return {"lower-precision", {op("Conv"), op("FusedConv"), op("MatMul"), op("FusedMatMul")}, [precisions](Patch& p) {
            return lower(p, precisions);
          }};
}

}  // namespace twinrun::cpu
