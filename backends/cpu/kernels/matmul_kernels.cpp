// Matrix products, and the rules that choose among their algorithms.
#include "backends/cpu/finishing.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product.h"
#include "backends/cpu/onednn/weighted.h"
#include "backends/cpu/packed_matrix.h"
#include "ops/fused/fused.h"

namespace twinrun::cpu {
namespace {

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

/// Why the second operand cannot be packed, or nothing.
std::string_view obstacle_to_packing(const KernelRequest& request, const ProductSettings& settings) {
  const std::optional<Shape> weights = request.type(1).shape();
  if (!weights || weights->size() != 2 || element_count(*weights) == 0)
    return "needs a second operand that is one matrix, of known size";
  if (!settings.perm_a.empty() || !settings.perm_result.empty() || settings.alpha != 1 ||
      (settings.beta != 1 && settings.beta != 0)) {
    return "takes no scale, and no transpose but that of the second operand";
  }
  return {};
}

/// The panels of a stored matrix, and its strides.
std::pair<PanelLayout, simd::MatrixView> second_operand(const Shape& stored, bool transposed) {
  if (transposed) return {{stored[1], stored[0]}, {nullptr, 1, stored[1]}};
  return {{stored[0], stored[1]}, {nullptr, stored[1], 1}};
}

Offer make_packed_product(const KernelRequest& request) {
  const ProductSettings settings(request);
  if (const std::string_view obstacle = obstacle_to_packing(request, settings); !obstacle.empty())
    return refuse("{}", obstacle);
  const Tensor* weights = request.constant(1);
  if (weights == nullptr && !request.has_input(kFusedPanels))
    return refuse("needs weights that are constant, or packed for several products");
  const auto [layout, view] = second_operand(*request.type(1).shape(), settings.perm_b == Shape{1, 0});
  const auto packed = weights == nullptr
                          ? nullptr
                          : std::make_shared<const PackedMatrix>(
                                layout.depth, layout.columns,
                                simd::MatrixView{weights->values<float>().data(), view.row_stride, view.column_stride});
  const auto prepare = [=, layout = std::make_shared<const PanelLayout>(layout)](const PrepareContext& c) -> Prepared {
    const Finishing finishing(c, Layout::plain, layout->columns, -1, settings.addends);
    const auto run = [=, rows = element_count(c.shape(0)) / layout->depth](const RunContext& r) {
      multiply({rows,
                {r.in(0), layout->depth},
                layout.get(),
                packed ? packed->data() : r.in(kFusedPanels),
                r.out(),
                finishing.in_kernel(r),
                finishing.activation()});
      finishing.after_kernel(r);
    };
    return {.run = run, .shares_input = finishing.overwritable_input()};
  };
  return Kernel{.prepare = prepare, .packed_inputs = packed ? std::vector{1} : std::vector<int>{}};
}

Prepared prepare_panels(const PrepareContext& c) {
  return {.run = [operand = second_operand(c.shape(0), c.flag_attr("transposed"))](const RunContext& r) {
    operand.first.pack({r.in(0), operand.second.row_stride, operand.second.column_stride}, r.out());
  }};
}

Offer make_onednn_product(const KernelRequest& request) {
  const ProductSettings settings(request);
  if (const std::string_view obstacle = obstacle_to_packing(request, settings); !obstacle.empty())
    return refuse("{}", obstacle);
  if (request.algorithm().empty()) return refuse("runs only when it is forced");
  const std::optional<Shape> weights = request.type(1).shape();
  const Tensor* constant = request.constant(1);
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
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.packed", kFloat32, make_packed_product});
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.onednn", kFloat32, make_onednn_product});
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.highway", kFloat32, make_highway_product});
  table.add({"Panels"}, "copy.panels", kFloat32, prepare_panels);
  table.add({"MatMul", "Gemm"}, "matmul.openblas", {DType::f32, DType::f64}, prepare_openblas_product);
  table.add({"FusedMatMul"}, "matmul.openblas", kFloat32, prepare_openblas_product);
}

}  // namespace twinrun::cpu
