#include "backends/cpu/low_precision/shared_weights.h"

#include <bit>

#include "backends/cpu/low_precision/convert_simd.h"
#include "runtime/core/dtype.h"
#include "runtime/core/own_pages.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {
namespace {

std::string form_of(const MicroKernel& kernel, const Tensor& stored, bool is_transposed) {
  return message("panels {} {} {} {}", kernel.panel_width, stored.dtype(), stored.shape(),
                 is_transposed ? "transposed" : "");
}

std::function<void(int64_t, Word*)> word_packer(const PanelLayout& layout, const Tensor& stored, bool is_transposed) {
  if (byte_width(stored.dtype()) == sizeof(Word)) {
    const simd::MatrixView view{static_cast<const float*>(stored.data()), stored.shape()[1], 1};
    return layout.packer_of(is_transposed ? view.transposed() : view);
  }
  return
      [=, dtype = stored.dtype(), halves = static_cast<const uint16_t*>(stored.data())](int64_t index, Word* memory) {
        const Panel panel = layout[index];
        auto* rows = reinterpret_cast<float*>(memory);
        if (is_transposed) {
          std::vector<float> columns(panel.columns * layout.rows);
          simd::from_16_bits(dtype, halves + panel.first_column * layout.rows, columns.data(), std::ssize(columns));
          return simd::pack_panel({columns.data(), 1, layout.rows}, layout.rows, panel.columns, rows, panel.stride);
        }
        for (int64_t row = 0; row < layout.rows; ++row, rows += panel.stride) {
          simd::from_16_bits(dtype, halves + row * layout.columns + panel.first_column, rows, panel.columns);
          std::fill(rows + panel.columns, rows + panel.stride, 0.0F);
        }
      };
}

/// Calls `fill(begin, end)` for all panels, in parallel. Embeddings may be a fifth of a model, so they are packed last,
/// and the stored table is given back strip by strip.
void fill_panels(const KernelRequest& request, const PanelLayout& layout, const Tensor& stored, bool is_transposed,
                 const std::function<void(int64_t, int64_t)>& fill) {
  constexpr int64_t kStrips = 8;
  const int64_t work = layout.words() / layout.count();
  const auto is_table = [&](const Wire* input) {
    return input != nullptr && input->is_constant() && input->type.constant()->data() == stored.data() &&
           holds_embeddings(*input);
  };
  if (request.terms().shared_weights == nullptr || std::ranges::none_of(request.node().inputs, is_table))
    return parallel_for(layout.count(), work, fill);
  request.terms().shared_weights->unfinished.emplace_back([=] {
    const size_t width = byte_width(stored.dtype()), row = layout.columns * width;
    for (int64_t strip = 0; strip < kStrips; ++strip) {
      const int64_t first = layout.count() * strip / kStrips, end = layout.count() * (strip + 1) / kStrips;
      parallel_for(end - first, work, [&](int64_t from, int64_t to) { fill(first + from, first + to); });
      const size_t done = std::min(layout[end].first_column, layout.columns) * width;
      if (is_transposed) discard_bytes(stored, 0, done * layout.rows);
      for (int64_t k = 0; !is_transposed && k < layout.rows; ++k) discard_bytes(stored, k * row, k * row + done);
    }
  });
}

}  // namespace

bool holds_embeddings(const Wire& weights) {
  return std::ranges::any_of(weights.consumers, [](const Node* reader) { return reader->is("GatherColumns"); });
}

bool narrows_exactly(const KernelRequest& request, const Tensor& stored) {
  constexpr int64_t kLeastElements = 1 << 16, kChunk = 4096;
  if (stored.dtype() != DType::f32 || stored.size() < kLeastElements || request.is_reproducible()) return false;
  const float* numbers = stored.values<float>().data();
  uint32_t lost = 0;
  for (int64_t first = 0; first < stored.size() && lost == 0; first += kChunk) {
    for (int64_t i = first, end = std::min(first + kChunk, stored.size()); i < end; ++i) {
      const uint32_t magnitude = std::bit_cast<uint32_t>(numbers[i]) << 1, exponent = magnitude >> 24;
      // Converting may flush a denormal number, and change a NaN.
      lost |= exponent == 0 || exponent == 0xFF ? magnitude : magnitude << 15;
    }
  }
  return lost == 0;
}

PanelLayout layout_of_stored(const MicroKernel& kernel, const Tensor& stored, bool is_transposed) {
  return {kernel, stored.shape()[is_transposed ? 1 : 0], stored.shape()[is_transposed ? 0 : 1]};
}

std::shared_ptr<const PackedMatrix> shared_panels(const KernelRequest& request, const MicroKernel& kernel,
                                                  const Tensor& stored, bool is_transposed) {
  return shared_weights<PackedMatrix>(request, stored, form_of(kernel, stored, is_transposed), [&] {
    const auto panels = std::make_shared<PackedMatrix>(layout_of_stored(kernel, stored, is_transposed));
    const auto pack = word_packer(*panels, stored, is_transposed);
    fill_panels(request, *panels, stored, is_transposed, [=](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) pack(index, panels->data() + (*panels)[index].offset);
    });
    return panels;
  });
}

std::shared_ptr<const HalfPanels> shared_half_panels(const KernelRequest& request, const MicroKernel& kernel,
                                                     const Tensor& stored, bool is_transposed) {
  return shared_weights<HalfPanels>(request, stored, "half " + form_of(kernel, stored, is_transposed), [&] {
    const PanelLayout layout = layout_of_stored(kernel, stored, is_transposed);
    const auto panels =
        std::make_shared<HalfPanels>(layout, stored.dtype() == DType::f32 ? DType::bf16 : stored.dtype());
    const auto widen = word_packer(*panels, stored, is_transposed);
    fill_panels(request, layout, stored, is_transposed,
                [=](int64_t begin, int64_t end) { panels->fill_some(begin, end, widen); });
    return panels;
  });
}

}  // namespace twinrun::cpu
