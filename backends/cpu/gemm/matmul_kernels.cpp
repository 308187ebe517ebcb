// Matmuls, and the rules that choose among their algorithms.
#include "backends/common/fused/fused.h"
#include "backends/cpu/gemm/batched_matmul.h"
#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/gemm/paired_gemm.h"
#include "backends/cpu/gemm/weighted_matmul.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/shared_weights.h"
#include "backends/cpu/onednn/algorithms.h"

namespace twinrun::cpu {
namespace {

/// Stands in for a number of rows that is not yet known, when the weights' layout is chosen.
constexpr int64_t kTypicalRows = 128;

/// Why the second operand cannot be packed, or nothing.
std::string_view obstacle_to_packing(const KernelRequest& request, const MatMulSettings& settings) {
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
std::pair<PanelLayout, simd::MatrixView> second_operand(const MicroKernel& kernel, const Shape& stored,
                                                        bool transposed) {
  if (transposed) return {{kernel, stored[1], stored[0]}, {nullptr, 1, stored[1]}};
  return {{kernel, stored[0], stored[1]}, {nullptr, stored[1], 1}};
}

Offer make_narrowed_matmul(const KernelRequest& request) {
  const MatMulSettings settings(request);
  if (const std::string_view obstacle = obstacle_to_packing(request, settings); !obstacle.empty())
    return refuse("{}", obstacle);
  if (request.constant(1) == nullptr || !narrows_exactly(request, *request.constant(1)))
    return refuse("needs large, constant weights that bfloat16 holds exactly");
  return make_half_matmul(request, settings.perm_b == Shape{1, 0});
}

Offer make_packed_matmul(const KernelRequest& request) {
  const MatMulSettings settings(request);
  if (const std::string_view obstacle = obstacle_to_packing(request, settings); !obstacle.empty())
    return refuse("{}", obstacle);
  const DType dtype = request.type(0).dtype;
  const MicroKernel* kernel = find_micro_kernel(dtype, dtype);
  if (kernel == nullptr) return refuse("has no micro-kernel for {}", dtype);
  if (dtype != DType::f32 && !settings.addends.empty()) return refuse("adds only to float32");
  const Tensor* weights = request.constant(1);
  if (weights == nullptr && !request.has_input(kFusedPanels))
    return refuse("needs weights that are constant, or packed for several matmuls");
  const bool transposed = settings.perm_b == Shape{1, 0};
  // A table of embeddings can be packed only once, and its Gather has chosen the form.
  if (weights != nullptr && holds_embeddings(*request.node().input(1)) && narrows_exactly(request, *weights))
    return make_half_matmul(request, transposed);
  const PanelLayout panels = second_operand(*kernel, *request.type(1).shape(), transposed).first;
  const auto packed = weights != nullptr ? shared_panels(request, *kernel, *weights, transposed) : nullptr;
  const auto gemm = [=](const RunContext& r, const GemmRows& a, int64_t m, const Epilogue& epilogue) {
    multiply({.kernel = *kernel,
              .m = m,
              .a = a,
              .panels = panels,
              .b = packed ? packed->data() : r.in<Word>(kFusedPanels),
              .epilogue = epilogue,
              .prefetches_panels = packed || panels.words() >= kCachedWords});
  };
  return Kernel{
      .prepare = [=](const PrepareContext& c) { return prepare_weighted_matmul(c, panels.rows, panels.columns, gemm); },
      .packed_inputs = packed ? std::vector{1} : std::vector<int>{},
      .skips_rows = has_unused_rows(request)};
}

Offer make_paired_matmul(const KernelRequest& request) {
  const MatMulSettings settings(request);
  if (const std::string_view obstacle = obstacle_to_packing(request, settings); !obstacle.empty())
    return refuse("{}", obstacle);
  const Tensor* weights = request.constant(1);
  if (weights == nullptr) return refuse("needs constant weights");
  if (request.algorithm().empty() && holds_embeddings(*request.node().input(1)))
    return refuse("would be a second copy of the embeddings");
  auto [panels, view] = second_operand(PairedGemm::kernel(), weights->shape(), settings.perm_b == Shape{1, 0});
  view.data = weights->values<float>().data();
  // A matrix with a row for each item of the batch is most often one row.
  const std::optional<Shape> data = request.type(0).shape();
  const bool is_by_item = request.type(0).rank() == 2 && !request.type(0).dims->front().name().empty();
  const int64_t rows = data ? element_count(*data) / panels.rows : is_by_item ? 1 : kTypicalRows;
  if (const std::string_view obstacle = obstacle_to_pairing(request, rows, panels); !obstacle.empty())
    return refuse("{}", obstacle);
  const auto gemm =
      shared_weights<PairedGemm>(request, *weights, message("paired {} {}", weights->shape(), settings.perm_b),
                                 [&] { return PairedGemm::of(panels, panels.packer_of(view)); });
  if (!gemm) return refuse("needs finite weights of even sizes");
  return Kernel{.prepare = [gemm](const PrepareContext& c) { return prepare_slab_matmul(c, gemm); },
                .packed_inputs = {1},
                .skips_rows = has_unused_rows(request),
                .error_pattern = PairedGemm::kErrorPattern};
}

Prepared prepare_panels(const PrepareContext& c) {
  return {.run = [operand = second_operand(float32_micro_kernel(), c.shape(0), c.flag_attr("transposed"))](
                     const RunContext& r) {
    operand.first.pack({r.in(0), operand.second.row_stride, operand.second.column_stride}, r.out<Word>());
  }};
}

[[maybe_unused]] Offer make_forced_onednn(const KernelRequest& request) {
  if (request.is_reproducible()) return not_reproducible();
  const MatMulSettings settings(request);
  if (const std::string_view obstacle = obstacle_to_packing(request, settings); !obstacle.empty())
    return refuse("{}", obstacle);
  if (request.algorithm().empty()) return refuse("runs only when it is forced");
  return make_onednn_matmul(request, kTypicalRows);
}

/// The size of the last or the last but one axis of a transposed operand.
int64_t likely_size(const Type& type, const Shape& perm, int from_back) {
  if (!type.dims) return kTypicalRows;
  if (type.rank() < from_back) return 1;
  const Dim& dim = (*type.dims)[perm.empty() ? type.rank() - from_back : perm[perm.size() - from_back]];
  return dim.is_number() ? dim.number() : kTypicalRows;
}

/// OpenBLAS is ahead within its path for small matrices, which leaves out a transposed b, and on large square ones.
Offer make_highway_matmul(const KernelRequest& request) {
  constexpr double kSmallWork = 1e6;
  constexpr int64_t kLargeSide = 512;
  const MatMulSettings settings(request);
  const int64_t m = likely_size(request.type(0), settings.perm_a, 2),
                k = likely_size(request.type(0), settings.perm_a, 1);
  const int64_t n = likely_size(request.type(1), settings.perm_b, 1);
  const bool b_by_rows = settings.perm_b.empty() || settings.perm_b.back() == std::ssize(settings.perm_b) - 1;
  const bool is_small = b_by_rows && request.output_type().shape() &&
                        static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k) <= kSmallWork;
  if (request.algorithm().empty() && !request.is_reproducible() && (is_small || std::min({m, n, k}) >= kLargeSide))
    return refuse("OpenBLAS is faster");
  return make_unpacked_matmul(request, GemmLibrary::own);
}

Offer make_openblas_matmul(const KernelRequest& request) {
  return request.is_reproducible() ? not_reproducible() : make_unpacked_matmul(request, GemmLibrary::openblas);
}

}  // namespace

void add_matmul_kernels(KernelTable& table) {
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.halves", kFloat32, make_narrowed_matmul});
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.paired", kFloat32, make_paired_matmul});
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.packed", {DType::f32, DType::i32}, make_packed_matmul});
  if constexpr (kHasOnednn)
    table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.onednn", kFloat32, make_forced_onednn});
  table.add({"MatMul", "Gemm", "FusedMatMul"}, {"matmul.highway", kFloat32, make_highway_matmul});
  table.add({"Panels"}, "copy.panels", kFloat32, prepare_panels);
  table.add({"MatMul", "Gemm"}, {"matmul.openblas", {DType::f32, DType::f64}, make_openblas_matmul});
  table.add({"FusedMatMul"}, {"matmul.openblas", kFloat32, make_openblas_matmul});
}

}  // namespace twinrun::cpu
