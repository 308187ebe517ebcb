// Matrices in the order in which `simd::multiply_panel` reads them, and products with them.
#pragma once

#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/panel.h"

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace twinrun::cpu {

/// Some neighbouring columns, row after row.
struct Panel {
  int64_t first_column, columns;
  /// The columns, rounded up to whole vectors.
  int64_t stride;
  /// In floats, from the start of the matrix.
  int64_t offset;
};

/// The panels follow each other in memory, and differ in width by a vector at most. There is at least one column.
struct PanelLayout {
  PanelLayout(int64_t depth, int64_t columns);

  /// In floats.
  int64_t size() const { return panels.back().offset + depth * panels.back().stride; }
  /// Calls `fill` with each panel and its memory, in parallel.
  void fill(float* packed, const std::function<void(const Panel&, float*)>& fill) const;
  void pack(const simd::MatrixView& source, float* packed) const;

  int64_t depth, columns;
  std::vector<Panel> panels;
};

/// Weights, packed once.
class PackedMatrix : public PanelLayout {
 public:
  PackedMatrix(int64_t depth, int64_t columns, const std::function<void(const Panel&, float*)>& fill);
  PackedMatrix(int64_t depth, int64_t columns, const simd::MatrixView& source);

  const float* data() const { return reinterpret_cast<const float*>(memory_.get()); }

 private:
  std::shared_ptr<std::byte> memory_;
};

/// `simd::multiply_panel` for any depth, and a packed panel. With `fetches_ahead`, the memory after the panel is
/// upcoming.
void multiply_deep_panel(simd::PanelProduct product, bool fetches_ahead);

/// c = activation(finish(a × b)).
struct PackedProduct {
  int64_t rows;
  simd::Rows a;
  const PanelLayout* layout;
  const float* b;
  float* c;
  simd::Finish finish;
  std::optional<simd::UnaryFunction> activation;
  int64_t c_stride = layout->columns;
};

/// Splits the product across threads where that pays.
void multiply(const PackedProduct& product);
void multiply_on_this_thread(const PackedProduct& product);

}  // namespace twinrun::cpu
