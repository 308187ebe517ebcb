#include "backends/cpu/gemm/paired_gemm.h"

#include <atomic>
#include <cstring>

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

PairedGemm::PairedGemm(const PanelLayout& layout, StoredHalves halves)
    : k_(layout.rows),
      blocks_(ceil_div(k_, simd::kMostPairedTerms)),
      padded_terms_(ceil_div(k_, blocks_ * kStepsInGroup) * kStepsInGroup),
      halves_(std::move(halves)),
      panels_(kernel_, blocks_ * block_words(), layout.columns),
      kept_(PanelLayout(kernel_, blocks_ * kept_words(), layout.columns)),
      shares_(k_) {
  k_block = block_words();
}

simd::PairedBlock PairedGemm::block(int64_t index) const {
  const int64_t first = first_term(index);
  return {first_term(index + 1) - first, padded_terms_, &shares_[first]};
}

std::shared_ptr<const PairedGemm> PairedGemm::of(const PanelLayout& layout,
                                                 const std::function<void(int64_t, Word*)>& fill, StoredHalves halves) {
  const auto gemm = std::make_shared<PairedGemm>(layout, std::move(halves));
  const int64_t k = layout.rows;
  std::vector<float> squares(layout.count() * k);
  std::atomic<bool> is_even = true;
  // With more, the usual kernel is as fast.
  const int64_t most_strays = layout.count() * gemm->blocks_ / 4;
  std::atomic<int64_t> strays = 0;
  parallel_for(layout.count(), k * kMostPanelWidth, [&](int64_t begin, int64_t end) {
    const DenormalsFlushed flushed;
    const int64_t words = gemm->block_words(), kept = gemm->kept_words();
    const std::shared_ptr<std::byte> memory = allocate_bytes((k + words) * layout[0].stride * sizeof(float));
    auto *const weights = reinterpret_cast<float*>(memory.get()), *const paired = weights + k * layout[0].stride;
    for (int64_t index = begin; index < end && is_even; ++index) {
      fill(index, as_words(weights));
      const Panel panel = gemm->kept_[index];
      for (int64_t number = 0; number < gemm->blocks_; ++number) {
        const int64_t first = gemm->first_term(number);
        const simd::Evenness evenness = simd::pair_panel(gemm->block(number), weights + first * panel.stride,
                                                         panel.stride, paired, &squares[index * k + first]);
        if (evenness == simd::Evenness::has_structure || (evenness == simd::Evenness::strays && ++strays > most_strays))
          is_even = false;
        std::memcpy(gemm->kept_.data() + panel.offset + number * kept * panel.stride,
                    paired + (words - kept) * panel.stride, kept * panel.stride * sizeof(float));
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

void PairedGemm::provide(const Place& here, const Place& next, Word* buffer, GemmBlock& block) const {
  const auto halves_at = [&](const Place& place) {
    return halves_.panels.get() + place.panel.first_column * k_ +
           first_term(place.first_k / k_block) * place.panel.stride;
  };
  const int64_t number = here.first_k / k_block, stride = here.panel.stride;
  const Word* trailer = kept_.data() + here.panel.first_column * kept_.rows + number * kept_words() * stride;
  simd::pair_halves(this->block(number), halves_.dtype, halves_at(here), stride,
                    reinterpret_cast<const float*>(trailer), reinterpret_cast<float*>(buffer));
  block.b = buffer;
  block.b_stride = stride;
  if (next.first_k < panels_.rows) block.prefetch = {as_words(halves_at(next)), k_ / blocks_ * next.panel.stride / 2};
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
                   .panels = panels_,
                   .b = kept_.data(),
                   .epilogue = epilogue.from(slab.top, 0),
                   .source = halves_.panels ? static_cast<const PanelSource*>(this) : nullptr,
                   .later = slab.next});
  });
}

}  // namespace twinrun::cpu
