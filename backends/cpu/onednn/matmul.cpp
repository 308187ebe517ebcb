#include "backends/common/fused/fused.h"
#include "backends/cpu/gemm/weighted_matmul.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/onednn/weighted.h"

namespace twinrun::cpu {
namespace {

WeightedNode matmul_with_weights(int64_t rows, Shape weights, bool transposed) {
  Shape strides = strides_of(weights);
  if (transposed) {
    std::ranges::reverse(weights);
    std::ranges::reverse(strides);
  }
  const dnnl::memory::desc source = describe({rows, weights[0]}), result = describe({rows, weights[1]});
  const auto descriptor_for = [=](const dnnl::memory::desc& packed, const dnnl::memory::desc& bias,
                                  const dnnl::primitive_attr& attributes) {
    return dnnl::matmul::primitive_desc(engine(), source, packed, bias, result, attributes, /*allow_empty=*/true);
  };
  return {.descriptor_for = descriptor_for, .stored_weights = describe(weights, strides), .result = result};
}

}  // namespace

Kernel make_onednn_matmul(const KernelRequest& request, int64_t typical_rows) {
  const MatMulSettings settings(request);
  const std::optional<Shape> weights = request.type(1).shape();
  const Tensor* constant = request.constant(1);
  const bool transposed = settings.perm_b == Shape{1, 0};
  const int64_t k = (*weights)[transposed ? 1 : 0], columns = (*weights)[transposed ? 0 : 1];
  Kernel kernel;
  std::shared_ptr<const PackedWeights> packed;
  if (constant != nullptr) {
    const std::optional<Shape> data = request.type(0).shape();
    const WeightedNode typical =
        matmul_with_weights(data ? std::max<int64_t>(1, element_count(*data) / k) : typical_rows, *weights, transposed);
    packed = std::make_shared<const PackedWeights>(
        constant->values<float>().data(), typical.stored_weights,
        [&](const dnnl::memory::desc& layout) { return typical.descriptor_for(layout, {}, base_attributes()); });
    kernel.packed_inputs = {1};
  }
  kernel.prepare = [=](const PrepareContext& c) {
    WeightedNode node = matmul_with_weights(element_count(c.shape(0)) / k, *weights, transposed);
    node.packed = packed;
    for (int addend : settings.addends) {
      const Shape shape = c.shape(addend);
      if (addend == kFusedBias && element_count(shape) == columns && (columns == 1 || shape.back() == columns)) {
        node.bias = describe({1, columns});
      } else {
        node.addends.push_back(addend);
      }
    }
    return prepare_weighted(c, node);
  };
  return kernel;
}

}  // namespace twinrun::cpu
