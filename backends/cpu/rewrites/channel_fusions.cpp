#include <numeric>

#include "backends/cpu/rewrites/rewrites.h"
#include "ops/common/wiring.h"
#include "ops/nn/batch_norm.h"
#include "ops/tensor/concat.h"

namespace twinrun::cpu {
namespace {

Outcome fuse_shuffle(Patch& p) {
  const Type &image = p["x"]->type, &grouped = p["grouped"]->type;
  if (!is_float32(p["x"]) || image.rank() < 3 || grouped.rank() != image.rank() + 1 ||
      p.node().output()->type.dims != image.dims)
    return {};
  const Dim &groups = (*grouped.dims)[1], &each = (*grouped.dims)[2];
  if (!groups.is_number() || !each.is_number() || groups * each == 0) return {};
  Dims joined = *grouped.dims;
  joined[1] = groups * each;
  joined.erase(joined.begin() + 2);
  Shape swapped(grouped.rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[1], swapped[2]);
  if (joined != image.dims || NodeView(p.producer("swapped")).ints_attr("perm") != swapped) return {};
  return p.add("twinrun::ChannelShuffle", {p["x"]}, {{"groups", groups.number()}});
}

/// Whether the node has float32 constants, one for each of its channels, and nothing else.
bool has_stored_statistics(const Node& norm) {
  const NodeView view(norm);
  const Type& data = norm.input(0)->type;
  if (is_training(view) || !view.flag_attr("spatial", true) || norm.outputs.size() > 1 || data.rank() < 2) return false;
  return std::ranges::all_of(norm.inputs, is_float32) &&
         std::all_of(norm.inputs.begin() + 1, norm.inputs.end(), [&](const Wire* parameter) {
           return parameter->is_constant() && parameter->type.dims == Dims{(*data.dims)[1]};
         });
}

/// The parts of a Concat along the channels that nothing else reads, or else just `x`.
std::vector<Wire*> parts_of(Patch& p, Wire* x) {
  const Node* concat = made_by(x, "Concat");
  const auto has_channels = [&](const Wire* part) {
    return part->type.rank() == x->type.rank() && (*part->type.dims)[1].is_number() &&
           std::ranges::count(*part->type.dims, Dim(0)) == 0;
  };
  if (concat == nullptr || x->use_count() > 1 || concat_axis(NodeView(*concat), x->type.rank()) != 1 ||
      !std::ranges::all_of(concat->inputs, has_channels))
    return {x};
  p.absorb(*x->producer);
  return concat->inputs;
}

Outcome fuse_batch_norm(Patch& p) {
  const Node& norm = p.producer("y");
  const std::optional<Attributes> activation = as_fused_activation(p.node());
  if (!activation || !has_stored_statistics(norm)) return {};
  Attributes attributes = attributes_named(NodeView(norm), "epsilon");
  attributes.insert(attributes.end(), activation->begin(), activation->end());
  const std::vector<Wire*> parts = parts_of(p, norm.input(0));
  std::vector<Wire*> inputs = norm.inputs;
  inputs[0] = parts[0];
  inputs.insert(inputs.end(), parts.begin() + 1, parts.end());
  return p.add("twinrun::FusedBatchNorm", inputs, attributes);
}

}  // namespace

RewritePass channel_fusions() {
  using namespace pattern;
  Rewrite batch_norm{.name = "fuse-batch-norm", .apply = fuse_batch_norm};
  for (std::string_view activation : kFusedActivations)
    batch_norm.patterns.push_back(op(activation, {op("BatchNormalization").as("y")}));
  const Pattern swapped = op("Transpose", {op("Reshape", {any("x")}).as("grouped")}).as("swapped");
  return {{"fuse-channel-shuffle", {op("Reshape", {swapped})}, fuse_shuffle}, batch_norm};
}

}  // namespace twinrun::cpu
