#include "backends/cpu/gemm/paired_gemm.h"

#include <atomic>

#include "runtime/core/storage.h"

namespace twinrun::cpu {

std::string_view obstacle_to_pairing(const KernelRequest& request, int64_t m, const PanelLayout& weights,
                                     bool has_windows) {
  // Smaller layers gain less than scaling their rows costs. Windows must be copied too.
  constexpr int64_t kLeastRows = 16, kLeastTerms = 96, kLeastColumns = 128, kLeastColumnsForWindows = 256;
  constexpr int64_t kLeastWindows = 512;
  if (request.is_reproducible()) return "is not reproducible";
  if (!request.algorithm().empty()) return {};
  if (!has_spare_adders()) return "is no faster on this processor";
  const bool is_narrow = weights.columns < (has_windows ? kLeastColumnsForWindows : kLeastColumns);
  return m < (has_windows ? kLeastWindows : kLeastRows) || weights.rows < kLeastTerms || is_narrow
             ? "is slower for these sizes"
             : "";
}

PairedGemm::PairedGemm(const PanelLayout& layout)
    : k_(layout.rows),
      blocks_(ceil_div(k_, simd::kMostPairedTerms)),
      padded_terms_(ceil_div(k_, blocks_ * kStepsInGroup) * kStepsInGroup),
      packed_(PanelLayout(kernel_, blocks_ * block_words(), layout.columns)),
      shares_(k_) {}

simd::PairedBlock PairedGemm::block(int64_t index) const {
  const int64_t first = k_ * index / blocks_;
  return {k_ * (index + 1) / blocks_ - first, padded_terms_, &shares_[first]};
}

std::shared_ptr<const PairedGemm> PairedGemm::of(const PanelLayout& layout,
                                                 const std::function<void(int64_t, Word*)>& fill) {
  const auto gemm = std::make_shared<PairedGemm>(layout);
  const int64_t k = layout.rows;
  std::vector<float> squares(layout.count() * k);
  std::atomic<bool> is_even = true;
  parallel_for(layout.count(), k * kMostPanelWidth, [&](int64_t begin, int64_t end) {
    const DenormalsFlushed flushed;
    const std::shared_ptr<std::byte> memory = allocate_bytes(k * layout[0].stride * sizeof(float));
    for (int64_t index = begin; index < end && is_even; ++index) {
      fill(index, as_words(memory.get()));
      const Panel panel = gemm->packed_[index];
      auto* paired = reinterpret_cast<float*>(gemm->packed_.data() + panel.offset);
      for (int64_t number = 0, first = 0; number < gemm->blocks_; first += gemm->block(number++).terms) {
        if (!simd::pair_panel(gemm->block(number), reinterpret_cast<float*>(memory.get()) + first * panel.stride,
                              panel.stride, paired + number * gemm->block_words() * panel.stride,
                              &squares[index * k + first]))
          is_even = false;
      }
    }
  });
  if (!is_even) return nullptr;
  const auto columns = static_cast<float>(layout.padded_columns());
  for (int64_t index = 0; index < layout.count(); ++index) {
    for (int64_t term = 0; term < k; ++term) gemm->shares_[term] += squares[index * k + term] / columns;
  }
  return gemm;
}

void PairedGemm::multiply(const GemmRows& a, int64_t m, const RowSlabs& slabs, const Epilogue& epilogue,
                          std::byte* scratch) const {
  slabs.for_each(a, m, scratch, [&](const Slab& slab) {
    for_each_line(a.from(slab.top, 0), slab.rows, k_, [&](int64_t row, const float* line) {
      auto* paired = reinterpret_cast<float*>(slab.memory + row * slabs.stride);
      for (int64_t number = 0; number < blocks_; ++number, paired += block_words()) {
        const simd::PairedBlock own = block(number);
        simd::pair_row(own, line, paired);
        line += own.terms;
      }
    });
    cpu::multiply({.kernel = kernel_,
                   .m = slab.rows,
                   .a = {slab.memory, slabs.stride},
                   .panels = packed_,
                   .b = packed_.data(),
                   .epilogue = epilogue.from(slab.top, 0),
                   .later = slab.next});
  });
}

}  // namespace twinrun::cpu
