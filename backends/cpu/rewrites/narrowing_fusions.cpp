#include "backends/cpu/rewrites/rewrites.h"
#include "ops/fused/narrow.h"
#include "ops/quantization/quantize.h"

#include <algorithm>

namespace twinrun::cpu {

namespace {

using namespace pattern;

int column_axis(const Node& product) { return product.is("NarrowConv") ? 1 : product.output()->type.rank() - 1; }

/// Whether the kernel is sure to take in the bias and the addend itself, so that no pass in float32 must follow it.
bool adds_in_kernel(const Node& product) {
  const std::optional<Dims>& result = product.output()->type.dims;
  const auto is_whole = [&](const Wire* addend) { return addend->type.dims == result; };
  const Wire *bias = product.input(kFusedBias), *addend = product.input(kFusedAddend);
  if (!result || result->empty() || (addend != nullptr && !is_whole(addend))) return false;
  return bias == nullptr || product.is("NarrowConv") || bias->type.dims == Dims{result->back()} ||
         (addend == nullptr && is_whole(bias));
}

/// Whether a QuantizeLinear has a constant, positive scale for each column of the product, and one zero point.
bool quantizes_columns(const Patch& p, const Node& product) {
  const Tensor *scales = p.input(1)->type.constant(), *zeros = p.has_input(2) ? p.input(2)->type.constant() : nullptr;
  if (scales == nullptr || zeros == nullptr || scales->rank() != 1 || scales->dtype() != DType::f32 ||
      zeros->size() == 0 || !kBytes.contains(zeros->dtype()) || has_any(p.node(), {"precision", "block_size"}))
    return false;
  const std::vector<int64_t> points = to_ints(*zeros);
  return p.axis(p.int_attr("axis", 1), p.input(0)->type.rank()) == column_axis(product) &&
         std::ranges::count(points, points[0]) == zeros->size() &&
         std::ranges::all_of(scales->values<float>(),
                             [](float scale) { return scale > kLeastScale && scale < 1 / kLeastScale; });
}

Outcome fuse_narrowing(Patch& p) {
  const Node& product = p.producer("y");
  const DType to = p.node().output()->type.dtype;
  if (!is_float32(p["y"]) || (p.node().is("Cast") && to != DType::bf16)) return {};
  if (!product.is("FusedConvPair") && !adds_in_kernel(product)) return decline("an addend may be broadcast");
  FusedNode fused(product);
  fused.attributes.emplace_back("to", static_cast<int64_t>(to));
  if (p.node().is("Cast")) return fused.add_to(p);

  if (!byte_parameters_of(p.node()) && !quantizes_columns(p, product))
    return decline("it has no constant scale for the tensor or for each column");
  fused.inputs.resize(kNarrowResultScale);
  fused.inputs.push_back(p.input(1));
  fused.attributes.emplace_back("result_zero", p.has_input(2) ? get_int(*p.input(2)->type.constant(), 0) : 0);
  if (is_calibrated_quantizer(p.node())) fused.attributes.emplace_back("calibrated", int64_t{1});
  return fused.add_to(p);
}

/// Static quantization rounds a product to bytes even where only an Add reads it.
Outcome fuse_byte_residual(Patch& p) {
  const Node& product = p.producer("y");
  const Node* source = made_by(p["addend"], "DequantizeLinear");
  if (source == nullptr || product.input(0)->type.dtype == DType::bf16 || !product.output()->type.dims) return {};
  const std::optional<ByteParameters> own = byte_parameters_of(p.producer("rounded")),
                                      other = byte_parameters_of(*source);
  const Tensor* scale = product.input(kNarrowResultScale)->type.constant();
  if (!own || !other || own->dtype != other->dtype || scale->size() != 1 || get_double(*scale, 0) != own->scale ||
      NodeView(product).int_attr("result_zero") != own->zero_point)
    return decline("the quantizations do not fit");
  const Wire* bias = product.input(kFusedBias);
  if (product.input(kFusedAddend) != nullptr || has_any(product, {"activation"}) ||
      (bias != nullptr && bias->type.rank() != 1))
    return decline("the product is full");
  if (p["addend"]->type.dims != p["y"]->type.dims)
    return decline("'{}' may have another shape than the product", p["addend"]->name);

  p.absorb(*source);
  FusedNode fused(product);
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

RewritePass narrowing_fusions() {
  Rewrite narrowing{.name = "fuse-narrowing", .apply = fuse_narrowing},
      residual{.name = "fuse-byte-residual", .apply = fuse_byte_residual};
  for (std::string_view name : {"NarrowConv", "NarrowMatMul"}) {
    const Pattern y = op(name).as("y");
    narrowing.patterns.insert(narrowing.patterns.end(), {op("Cast", {y}), op("QuantizeLinear", {y})});
    residual.patterns.push_back(op("DequantizeLinear", {y}).as("rounded") + any("addend"));
  }
  narrowing.patterns.push_back(op("Cast", {op("FusedConvPair").as("y")}));
  return {narrowing, residual};
}

}  // namespace twinrun::cpu
