// What oneDNN's convolutions and matmuls have in common: packed weights, and a fused bias and addend, and
// an activation after them.
#pragma once

#include <functional>
#include <optional>

#include "backends/cpu/gemm/trailing_passes.h"
#include "backends/cpu/onednn/primitive.h"

namespace twinrun::cpu {

/// Makes a primitive's descriptor for a given description of its weights; an empty one if oneDNN has no kernel.
using DescriptorFor = std::function<dnnl::primitive_desc(const dnnl::memory::desc& weights)>;

/// Constant weights in the layout that oneDNN wants. One layout nearly always serves every input shape;
/// for a shape that has no fast kernel with it, another is made from the first.
class PackedWeights {
 public:
  /// `typical` is for a likely input shape.
  PackedWeights(const float* weights, const dnnl::memory::desc& stored, const DescriptorFor& typical);

  struct Choice {
    dnnl::primitive_desc descriptor;
    const void* weights;
  };
  Choice choose(const DescriptorFor& descriptor_for) const;

 private:
  const void* add_copy(const void* source, const dnnl::memory::desc& from, const dnnl::memory::desc& to) const;

  mutable std::mutex mutex_;
  mutable std::vector<std::pair<dnnl::memory::desc, std::shared_ptr<std::byte>>> copies_;
};

/// A node whose input 0 is the data and input 1 the weights.
struct WeightedNode {
  /// As DescriptorFor, given also the bias (which may be empty) and the attributes.
  std::function<dnnl::primitive_desc(const dnnl::memory::desc& weights, const dnnl::memory::desc& bias,
                                     const dnnl::primitive_attr&)>
      descriptor_for;
  dnnl::memory::desc stored_weights;
  /// Null for weights that are packed in each run.
  std::shared_ptr<const PackedWeights> packed;
  dnnl::memory::desc result;
  Layout layout = Layout::plain;
  /// Empty unless input 2 is a bias that oneDNN can take.
  dnnl::memory::desc bias;
  /// Other inputs to add to the result.
  std::vector<int> addends;
};

Prepared prepare_weighted(const PrepareContext& c, const WeightedNode& node);

}  // namespace twinrun::cpu
