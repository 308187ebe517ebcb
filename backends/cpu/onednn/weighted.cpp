#include "backends/cpu/onednn/weighted.h"

#include "backends/common/fused/fused.h"
#include "backends/cpu/elementwise/unary_function.h"
#include "runtime/core/log.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "twinrun/error.h"

namespace twinrun::cpu {
namespace {

dnnl::primitive_desc preferred_descriptor(const DescriptorFor& descriptor_for, const dnnl::memory::desc& weights) {
  dnnl::primitive_desc descriptor = descriptor_for(any_layout(weights));
  if (!descriptor) throw ModelError("oneDNN has no kernel for these shapes");
  return descriptor;
}

bool is_generated_code(const dnnl::primitive_desc& descriptor) {
  const std::string_view name = descriptor ? descriptor.impl_info_str() : "";
  return name.starts_with("brg") || name.starts_with("jit");
}

}  // namespace

PackedWeights::PackedWeights(const float* weights, const dnnl::memory::desc& stored, const DescriptorFor& typical) {
  add_copy(weights, stored, preferred_descriptor(typical, stored).weights_desc(0));
}

const void* PackedWeights::add_copy(const void* source, const dnnl::memory::desc& from,
                                    const dnnl::memory::desc& to) const {
  return copies_.emplace_back(to, reordered(source, from, to)).second.get();
}

PackedWeights::Choice PackedWeights::choose(const DescriptorFor& descriptor_for) const {
  const std::scoped_lock lock(mutex_);
  const dnnl::primitive_desc preferred = preferred_descriptor(descriptor_for, copies_.front().first);
  const dnnl::memory::desc wanted = preferred.weights_desc(0);
  if (wanted == copies_.front().first) return {preferred, copies_.front().second.get()};
  // The first layout is tried before any other that has been made, so that results do not depend on earlier shapes.
  if (const dnnl::primitive_desc fixed = descriptor_for(copies_.front().first); is_generated_code(fixed))
    return {fixed, copies_.front().second.get()};
  for (const auto& [layout, copy] : copies_) {
    if (layout == wanted) return {preferred, copy.get()};
  }
  log_info("weights of shape {} get another layout, for {}", wanted.get_dims(), preferred.impl_info_str());
  const auto [first_layout, first_copy] = copies_.front();
  return {preferred, add_copy(first_copy.get(), first_layout, wanted)};
}

Prepared prepare_weighted(const PrepareContext& c, const WeightedNode& node) {
  Prepared prepared;
  dnnl::post_ops post_ops;
  TrailingPasses passes;
  int fused_addend = -1;
  for (int addend : node.addends) {
    if (fused_addend >= 0 || c.shape(addend) != c.output_shape()) {
      passes.add_input(c, addend, node.layout);
    } else if (c.may_overwrite(addend)) {
      post_ops.append_sum();
      prepared.shares_input = fused_addend = addend;
    } else {
      post_ops.append_binary(dnnl::algorithm::binary_add, node.result);
      fused_addend = addend;
    }
  }
  // oneDNN's own activations would turn a NaN into a number.
  passes.set_activation(fused_activation_of(c.node()));
  dnnl::primitive_attr attributes = base_attributes();
  attributes.set_post_ops(post_ops);

  const auto descriptor_for = [&](const dnnl::memory::desc& weights) {
    return node.descriptor_for(weights, node.bias, attributes);
  };
  const auto [descriptor, packed_weights] =
      node.packed ? node.packed->choose(descriptor_for)
                  : PackedWeights::Choice{preferred_descriptor(descriptor_for, node.stored_weights), nullptr};
  std::vector<int> arguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, extra_inputs;
  if (!node.bias.is_zero()) {
    arguments.push_back(DNNL_ARG_BIAS);
    extra_inputs.push_back(kFusedBias);
  }
  if (fused_addend >= 0 && prepared.shares_input < 0) {
    arguments.push_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1);
    extra_inputs.push_back(fused_addend);
  }
  extra_inputs.resize(2, 0);
  const auto primitive = std::make_shared<const Primitive>(descriptor, std::move(arguments));

  // Weights that are not constant are packed at the front of the scratch memory.
  const auto pack = node.packed ? nullptr : make_reorder(node.stored_weights, descriptor.weights_desc(0));
  const size_t packed_bytes = pack ? aligned_size(descriptor.weights_desc(0).get_size()) : 0;
  prepared.scratch_bytes = packed_bytes + std::max(primitive->scratch_bytes(), pack ? pack->scratch_bytes() : 0);
  prepared.run = [=, weights = packed_weights](const RunContext& r) {
    if (pack) pack->run({r.in(1), r.scratch()}, r.scratch() + packed_bytes);
    primitive->run({r.in(0), pack ? r.scratch() : weights, r.out(), r.in(extra_inputs[0]), r.in(extra_inputs[1])},
                   r.scratch() + packed_bytes);
    passes(r);
  };
  return prepared;
}

}  // namespace twinrun::cpu
