// Convolution as a GEMM whose rows are the windows, read where they lie in the image.
#pragma once

#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/layout/strided_copy.h"
#include "ops/nn/window.h"
#include "runtime/execution/backend.h"

#include <vector>

namespace twinrun::cpu {

/// A column for each filter. Its rows go tap by tap, and within a tap channel by channel.
PackedMatrix pack_filters(const Tensor& filters);
/// For `count` filters from `first` on.
PackedMatrix pack_filters(const Tensor& filters, int64_t first, int64_t count);

/// The layout in which a node with constant filters should read its image.
Layout image_layout(const KernelRequest& request);

/// The windows of an image of words, for filters that `pack_filters` has packed.
class WindowRows {
 public:
  /// A window takes `channels` neighbouring channels, or by default all.
  WindowRows(const Shape& image, Layout layout, const Window& window, std::optional<int64_t> channels = {});

  int64_t count() const { return count_; }
  /// For a padded copy of the image, where one is needed.
  size_t scratch_bytes() const { return scratch_bytes_; }
  /// `padding` holds the bits of an element outside the image.
  GemmRows of(const void* image, std::byte* scratch, uint32_t padding = 0) const;

 private:
  struct Part {
    int64_t offset;
    StridedCopy copy;
  };

  Shape plan_padding(const Shape& image, Layout layout, const Window& window);

  int64_t count_, stride_ = 0, run_length_ = 1;
  size_t scratch_bytes_ = 0;
  std::optional<Part> interior_;
  std::vector<Part> borders_;
  /// Each is empty where a stride says the same.
  std::vector<int64_t> starts_, taps_;
};

}  // namespace twinrun::cpu
