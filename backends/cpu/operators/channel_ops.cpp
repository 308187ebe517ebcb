#include "backends/common/fused/decomposed.h"
#include "backends/common/fused/fused.h"
#include "backends/cpu/operators/channels.h"
#include "ops/common/op.h"
#include "ops/common/wiring.h"

namespace twinrun::cpu {
namespace {

/// The number of channels is known.
Wire* expand_shuffle(Expansion& e) {
  const int64_t channels = known_size(e, e.input(0), 1).value(), groups = e.int_attr("groups");
  Shape sources;
  for (int64_t at = 0; at < channels; ++at) sources.push_back(at % groups * (channels / groups) + at / groups);
  return e.add("Gather", {e.input(0), e.constant(Tensor::of({channels}, sources))}, {{"axis", int64_t{1}}});
}

void batch_norm_shape(ShapeContext& c) {
  Dims dims = c.dims(0);
  // As in Concat, parts that are all empty need not agree, and take the sizes of the first.
  const auto is_empty = [&](int input) { return std::ranges::count(c.dims(input), Dim(0)) > 0; };
  bool are_all_empty = is_empty(0);
  for (int input = kMoreChannels; input < c.input_count(); ++input) are_all_empty = are_all_empty && is_empty(input);
  for (int input = kMoreChannels; input < c.input_count(); ++input) {
    const Dims& part = c.dims(input);
    for (size_t axis = 0; axis < dims.size() && !are_all_empty; ++axis) {
      if (axis != 1 && dims[axis].conflicts_with(part[axis]))
        c.fail("the shapes {} and {} cannot be joined along the channels", c.dims(0), part);
    }
    dims[1] = dims[1] + part[1];
  }
  c.set_dims(0, dims);
}

Wire* expand_batch_norm(Expansion& e) {
  std::vector<Wire*> inputs = e.node().inputs, parts{e.input(0)};
  parts.insert(parts.end(), inputs.begin() + kMoreChannels, inputs.end());
  inputs.resize(kMoreChannels);
  inputs[0] = concat(e, parts, 1);
  return add_fused_activation(e, e.add("BatchNormalization", inputs, attributes_named(e, "epsilon")));
}

}  // namespace

void add_channel_ops(OpRegistry& ops) {
  static const std::string batch_norm = "epsilon" + std::string(kActivationAttributes);
  add_decomposed(ops,
                 {.name = "ChannelShuffle",
                  .inputs = {1, 1},
                  .attributes = "groups",
                  .shape = [](ShapeContext& c) { c.set_dims(0, c.dims(0)); }},
                 expand_shuffle);
  add_decomposed(
      ops,
      {.name = "FusedBatchNorm", .inputs = {kMoreChannels, kMany}, .attributes = batch_norm, .shape = batch_norm_shape},
      expand_batch_norm);
}

}  // namespace twinrun::cpu
