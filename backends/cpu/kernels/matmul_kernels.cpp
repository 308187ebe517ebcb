// Matrix products: oneDNN where there are weights to pack, and OpenBLAS or our own kernel for the rest.
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product.h"
#include "backends/cpu/onednn/weighted.h"
#include "ops/fused/fused.h"

namespace twinrun::cpu {
namespace {

/// With weights up to this size, the cost of a call into oneDNN outweighs what packing saves.
constexpr int64_t kSmallWeights = 32 * 32;
/// Stands in for a number of rows that is not yet known, when the weights' layout is chosen.
constexpr int64_t kTypicalRows = 128;

WeightedNode product_with_weights(int64_t rows, Shape weights, bool transposed) {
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

Offer make_onednn_product(const KernelRequest& request) {
  const ProductSettings settings(request);
  const std::optional<Shape> weights = request.type(1).shape();
  const Tensor* constant = request.constant(1);
  if (!weights || weights->size() != 2 || element_count(*weights) == 0)
    return refuse("needs a second operand that is one matrix, of known size");
  if (!settings.perm_a.empty() || !settings.perm_result.empty() || settings.alpha != 1 ||
      (settings.beta != 1 && settings.beta != 0)) {
    return refuse("takes no scale, and no transpose but that of the second operand");
  }
  if (request.algorithm().empty() && (constant == nullptr || constant->size() <= kSmallWeights))
    return refuse("has nothing to gain from packing");

  const bool transposed = settings.perm_b == Shape{1, 0};
  const int64_t depth = (*weights)[transposed ? 1 : 0], columns = (*weights)[transposed ? 0 : 1];
  Kernel kernel;
  std::shared_ptr<const PackedWeights> packed;
  if (constant != nullptr) {
    const std::optional<Shape> data = request.type(0).shape();
    const WeightedNode typical = product_with_weights(
        data ? std::max<int64_t>(1, element_count(*data) / depth) : kTypicalRows, *weights, transposed);
    packed = std::make_shared<const PackedWeights>(
        constant->values<float>().data(), typical.stored_weights,
        [&](const dnnl::memory::desc& layout) { return typical.descriptor_for(layout, {}, base_attributes()); });
    kernel.packed_inputs = {1};
  }
  kernel.prepare = [=](const PrepareContext& c) {
    WeightedNode node = product_with_weights(element_count(c.shape(0)) / depth, *weights, transposed);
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

/// The size of the last or the last but one axis of a transposed operand.
int64_t likely_size(const Type& type, const Shape& perm, int from_back) {
  if (!type.dims) return kTypicalRows;
  if (type.rank() < from_back) return 1;
  const Dim& dim = (*type.dims)[perm.empty() ? type.rank() - from_back : perm[perm.size() - from_back]];
  return dim.is_number() ? dim.number() : kTypicalRows;
}

/// OpenBLAS is ahead within its path for small matrices, which leaves out a transposed b, and on large square ones.
Offer make_highway_product(const KernelRequest& request) {
  constexpr double kSmallProduct = 1e6;
  constexpr int64_t kLargeSide = 512;
  const ProductSettings settings(request);
  const int64_t m = likely_size(request.type(0), settings.perm_a, 2),
                k = likely_size(request.type(0), settings.perm_a, 1);
  const int64_t n = likely_size(request.type(1), settings.perm_b, 1);
  const bool b_by_rows = settings.perm_b.empty() || settings.perm_b.back() == std::ssize(settings.perm_b) - 1;
  const bool is_small = b_by_rows && request.output_type().shape() &&
                        static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k) <= kSmallProduct;
  if (request.algorithm().empty() && (is_small || std::min({m, n, k}) >= kLargeSide))
    return refuse("OpenBLAS is faster");
  return Kernel{.prepare = [](const PrepareContext& c) { return prepare_unpacked_product(c, true); }};
}

Prepared prepare_openblas_product(const PrepareContext& c) { return prepare_unpacked_product(c, false); }

}  // namespace

void add_matmul_kernels(KernelTable& table) {
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.onednn", kFloat32, make_onednn_product});
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.highway", kFloat32, make_highway_product});
  table.add({"MatMul", "Gemm"}, "matmul.openblas", {DType::f32, DType::f64}, prepare_openblas_product);
  table.add({"FusedMatMul"}, "matmul.openblas", kFloat32, prepare_openblas_product);
}

}  // namespace twinrun::cpu
