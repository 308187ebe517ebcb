#include "backends/cpu/operators/low_precision.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "ops/quantization/quantize.h"

#include <algorithm>

namespace twinrun::cpu {

namespace {

using namespace pattern;

int column_axis(const Node& layer) { return layer.is("LowPrecisionConv") ? 1 : layer.output()->type.rank() - 1; }

/// Whether the kernel is sure to take in the bias and the addend itself, so that no pass in float32 must follow it.
bool adds_in_kernel(const Node& layer) {
  const std::optional<Dims>& result = layer.output()->type.dims;
  const auto is_whole = [&](const Wire* addend) { return addend->type.dims == result; };
  const Wire *bias = layer.input(kFusedBias), *addend = layer.input(kFusedAddend);
  if (!result || result->empty() || (addend != nullptr && !is_whole(addend))) return false;
  return bias == nullptr || layer.is("LowPrecisionConv") || bias->type.dims == Dims{result->back()} ||
         (addend == nullptr && is_whole(bias));
}

/// Whether a QuantizeLinear has a constant, positive scale for each column of the layer, and one zero point.
bool quantizes_columns(const Patch& p, const Node& layer) {
  const Tensor *scales = p.input(1)->type.constant(), *zeros = p.has_input(2) ? p.input(2)->type.constant() : nullptr;
  if (scales == nullptr || zeros == nullptr || scales->rank() != 1 || scales->dtype() != DType::f32 ||
      zeros->size() == 0 || !kBytes.contains(zeros->dtype()) || has_any(p.node(), {"precision", "block_size"}))
    return false;
  const std::vector<int64_t> points = to_ints(*zeros);
  return p.axis(p.int_attr("axis", 1), p.input(0)->type.rank()) == column_axis(layer) &&
         std::ranges::count(points, points[0]) == zeros->size() &&
         std::ranges::all_of(scales->values<float>(),
                             [](float scale) { return scale > kLeastScale && scale < 1 / kLeastScale; });
}

Outcome fuse_rounding(Patch& p) {
  const Node& layer = p.producer("y");
  const DType to = p.node().output()->type.dtype;
  if (!is_float32(p["y"]) || (p.node().is("Cast") && to != DType::bf16)) return {};
  if (!layer.is("FusedConvPair") && !adds_in_kernel(layer)) return decline("an addend may be broadcast");
  FusedNode fused(layer);
  fused.attributes.emplace_back("to", static_cast<int64_t>(to));
  if (p.node().is("Cast")) return fused.add_to(p);

  if (!byte_parameters_of(p.node()) && !quantizes_columns(p, layer))
    return decline("it has no constant scale for the tensor or for each column");
  fused.inputs.resize(kQuantizedResultScale);
  fused.inputs.push_back(p.input(1));
  fused.attributes.emplace_back("result_zero", p.has_input(2) ? get_int(*p.input(2)->type.constant(), 0) : 0);
  if (is_calibrated_quantizer(p.node())) fused.attributes.emplace_back("calibrated", int64_t{1});
  return fused.add_to(p);
}

/// Static quantization rounds a layer to bytes even where only an Add reads it.
Outcome fuse_byte_residual(Patch& p) {
  const Node& layer = p.producer("y");
  const Node* source = made_by(p["addend"], "DequantizeLinear");
  if (source == nullptr || layer.input(0)->type.dtype == DType::bf16 || !layer.output()->type.dims) return {};
  const std::optional<ByteParameters> own = byte_parameters_of(p.producer("rounded")),
                                      other = byte_parameters_of(*source);
  const Tensor* scale = layer.input(kQuantizedResultScale)->type.constant();
  if (!own || !other || own->dtype != other->dtype || scale->size() != 1 || get_double(*scale, 0) != own->scale ||
      NodeView(layer).int_attr("result_zero") != own->zero_point)
    return decline("the quantizations do not fit");
  const Wire* bias = layer.input(kFusedBias);
  if (layer.input(kFusedAddend) != nullptr || has_any(layer, {"activation"}) ||
      (bias != nullptr && bias->type.rank() != 1))
    return decline("the layer is full");
  if (p["addend"]->type.dims != p["y"]->type.dims)
    return decline("'{}' may have another shape than the layer", p["addend"]->name);

  p.absorb(*source);
  FusedNode fused(layer);
  fused.inputs[kFusedAddend] = source->input(0);
  fused.inputs.pop_back();
  std::erase_if(fused.attributes,
                [](const auto& entry) { return entry.first == "to" || entry.first == "result_zero"; });
  fused.attributes.insert(fused.attributes.end(), {{"unit", own->scale},
                                                   {"unit_zero", own->zero_point},
                                                   {"addend_scale", other->scale},
                                                   {"addend_zero", other->zero_point}});
  return fused.add_to(p);
}

}  // namespace

RewritePass rounding_fusions() {
  Rewrite rounding{.name = "fuse-narrowing", .apply = fuse_rounding},
      residual{.name = "fuse-byte-residual", .apply = fuse_byte_residual};
  for (std::string_view name : {"LowPrecisionConv", "LowPrecisionMatMul"}) {
    const Pattern y = op(name).as("y");
    rounding.patterns.insert(rounding.patterns.end(), {op("Cast", {y}), op("QuantizeLinear", {y})});
    residual.patterns.push_back(op("DequantizeLinear", {y}).as("rounded") + any("addend"));
  }
  rounding.patterns.push_back(op("Cast", {op("FusedConvPair").as("y")}));
  return {rounding, residual};
}

}  // namespace twinrun::cpu
