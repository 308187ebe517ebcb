#include "backends/cpu/conv/channelwise_window.h"
#include "backends/cpu/machine.h"
#include "runtime/core/shape.h"
#include "runtime/core/threads.h"
#include "runtime/core/watch.h"

namespace twinrun::cpu {

ChannelwiseWindow::ChannelwiseWindow(const Window& window, int64_t channels, bool has_addend)
    : window_(window), channels_(channels), has_addend_(has_addend) {
  Window& w = window_;
  if (w.kernel.size() == 1) {
    for (Shape* ones : {&w.input, &w.kernel, &w.strides, &w.dilations, &w.output}) ones->insert(ones->begin(), 1);
    w.pads_begin.insert(w.pads_begin.begin(), 0);
  }
  down_ = stretches_along(0);
  constexpr int64_t kLeastSharingPixels = 4;
  shares_loads_ =
      w.dilations[1] == 1 && width() >= kLeastSharingPixels && simd::can_share_loads(w.kernel[1], w.strides[1]);
  across_ = shares_loads_ ? std::vector{Stretch{0, width(), 0, w.kernel[1]}} : stretches_along(1);
  const auto entries = [](const std::vector<Stretch>& stretches) {
    size_t count = 0;
    for (const Stretch& stretch : stretches) count += std::max<int64_t>(1, stretch.end_tap - stretch.first_tap);
    return count;
  };
  require_room(entries(down_), entries(across_) * sizeof(simd::Tap));
  for (const Stretch& down : down_) {
    for (const Stretch& across : across_) {
      std::vector<simd::Tap>& taps = taps_.emplace_back();
      for (int64_t i = down.first_tap; i < down.end_tap; ++i) {
        for (int64_t j = across.first_tap; j < across.end_tap; ++j) {
          const int64_t pixel =
              (i - down.first_tap) * w.dilations[0] * w.input[1] + (j - across.first_tap) * w.dilations[1];
          taps.push_back({pixel * channels, (i * w.kernel[1] + j) * channels});
        }
      }
    }
  }
}

std::vector<ChannelwiseWindow::Stretch> ChannelwiseWindow::stretches_along(int axis) const {
  std::vector<Stretch> stretches;
  for (int64_t position = 0; position < window_.output[axis]; ++position) {
    const int64_t start = position * window_.strides[axis] - window_.pads_begin[axis];
    const auto taps_before = [&](int64_t bound) {
      return std::min(window_.kernel[axis], ceil_div(std::max<int64_t>(0, bound - start), window_.dilations[axis]));
    };
    const int64_t first = taps_before(0), end = taps_before(window_.input[axis]);
    if (stretches.empty() || stretches.back().first_tap != first || stretches.back().end_tap != end)
      stretches.push_back({position, position, first, end});
    ++stretches.back().end;
  }
  return stretches;
}

void ChannelwiseWindow::slide(int64_t row, const float* x, int64_t x_top, const float* weights, float* y,
                              const Epilogue::Stages& stages) const {
  const Window& w = window_;
  const auto down = std::ranges::upper_bound(down_, row, {}, &Stretch::end);
  const std::vector<simd::Tap>* taps = &taps_[(down - down_.begin()) * across_.size()];
  const int64_t top = top_of(row) + down->first_tap * w.dilations[0] - x_top;
  for (const Stretch& across : across_) {
    const int64_t left = across.begin * w.strides[1] - w.pads_begin[1] + across.first_tap * w.dilations[1];
    simd::slide_window({across.end - across.begin, channels_,
                        taps->empty() ? x : x + (top * w.input[1] + left) * channels_, w.strides[1] * channels_, *taps,
                        shares_loads_ ? w.kernel[1] : 0, -left, w.input[1] - left, weights,
                        y + across.begin * channels_, stages.from(across.begin, 0), !has_addend_});
    ++taps;
  }
}

void ChannelwiseWindow::slide_over(int64_t images, const float* x, const float* weights,
                                   const Epilogue& epilogue) const {
  const int64_t image_size = element_count(window_.input) * channels_, row_size = width() * channels_;
  parallel_for(images * height(), work_per_row(), [&](int64_t begin, int64_t end) {
    std::optional<DenormalsFlushed> flushed;
    if (weights != nullptr) flushed.emplace();
    for (int64_t row = begin; row < end; ++row) {
      float* written = epilogue.result.row<float>(0) + row * row_size;
      slide(row % height(), x + row / height() * image_size, 0, weights, written,
            epilogue.stages().from(row * width(), 0));
      if (epilogue.activation) simd::apply(*epilogue.activation, written, written, row_size);
    }
  });
}

}  // namespace twinrun::cpu
