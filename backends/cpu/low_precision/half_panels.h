// Weights that a model stores in float16 or bfloat16 stay so in their panels. The float32 micro-kernel gets each block
// widened, so the results have the bits of float32 weights.
#pragma once

#include "backends/cpu/gemm/driver.h"
#include "runtime/graph/node.h"

namespace twinrun::cpu {

/// Whether the constant has been widened, and is large enough for its memory to matter.
bool stays_in_16_bits(const Wire& weights);

class HalfPanels final : public PanelLayout, public PanelSource {
 public:
  /// Its numbers are not yet set.
  HalfPanels(const PanelLayout& layout, DType dtype);
  /// `fill` writes the panel of this number in float32, with values that `dtype` holds exactly.
  HalfPanels(const PanelLayout& layout, DType dtype, const std::function<void(int64_t, Word*)>& fill);
  void fill_some(int64_t begin, int64_t end, const std::function<void(int64_t, Word*)>& fill);

  void provide(const Place& here, const Place& next, Word* buffer, GemmBlock& block) const override;
  /// The panel's rows from that K on.
  const uint16_t* at(const Place& place) const { return first() + offset_of(place); }
  DType dtype() const { return dtype_; }

 private:
  uint16_t* first() const { return reinterpret_cast<uint16_t*>(memory_.get()); }
  static int64_t offset_of(const Place& place) { return place.panel.offset + place.first_k * place.panel.stride; }

  DType dtype_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace twinrun::cpu
