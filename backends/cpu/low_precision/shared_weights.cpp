#include "backends/cpu/low_precision/shared_weights.h"

#include "backends/cpu/low_precision/convert_simd.h"

namespace twinrun::cpu {
namespace {

PanelLayout layout_of_stored(const MicroKernel& kernel, const Tensor& stored, bool is_transposed) {
  return {kernel, stored.shape()[is_transposed ? 1 : 0], stored.shape()[is_transposed ? 0 : 1]};
}

std::string form_of(const Tensor& stored, bool is_transposed) {
  return message("panels {} {} {}", stored.dtype(), stored.shape(), is_transposed ? "transposed" : "");
}

}  // namespace

std::shared_ptr<const PackedMatrix> shared_panels(const KernelRequest& request, const MicroKernel& kernel,
                                                  const Tensor& stored, bool is_transposed) {
  return shared_weights<PackedMatrix>(request, stored, form_of(stored, is_transposed), [&] {
    const simd::MatrixView view{static_cast<const float*>(stored.data()), stored.shape()[1], 1};
    return std::make_shared<const PackedMatrix>(layout_of_stored(kernel, stored, is_transposed),
                                                is_transposed ? view.transposed() : view);
  });
}

std::shared_ptr<const HalfPanels> shared_half_panels(const KernelRequest& request, const Tensor& stored,
                                                     bool is_transposed) {
  const PanelLayout layout = layout_of_stored(float32_micro_kernel(), stored, is_transposed);
  const auto* halves = static_cast<const uint16_t*>(stored.data());
  const auto fill = [&](int64_t index, Word* memory) {
    const Panel panel = layout[index];
    auto* rows = reinterpret_cast<float*>(memory);
    if (is_transposed) {
      std::vector<float> columns(panel.columns * layout.rows);
      simd::from_16_bits(stored.dtype(), halves + panel.first_column * layout.rows, columns.data(),
                         std::ssize(columns));
      return simd::pack_panel({columns.data(), 1, layout.rows}, layout.rows, panel.columns, rows, panel.stride);
    }
    for (int64_t row = 0; row < layout.rows; ++row, rows += panel.stride) {
      simd::from_16_bits(stored.dtype(), halves + row * layout.columns + panel.first_column, rows, panel.columns);
      std::fill(rows + panel.columns, rows + panel.stride, 0.0F);
    }
  };
  return shared_weights<HalfPanels>(request, stored, form_of(stored, is_transposed),
                                    [&] { return std::make_shared<const HalfPanels>(layout, stored.dtype(), fill); });
}

}  // namespace twinrun::cpu
