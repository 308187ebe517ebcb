// A convolution and the depthwise one after it, band by band, so that the image between them stays in the cache.
#include "backends/cpu/channelwise_window.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/unary_function.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

#include <algorithm>
#include <cstring>

namespace twinrun::cpu {
namespace {

constexpr int64_t kBandFloats = 48 << 10;

class ConvPair {
 public:
  ConvPair(const PrepareContext& c, Layout layout, const Window& first, std::shared_ptr<const PackedMatrix> filters,
           Tensor depthwise_filters)
      : filters_(std::move(filters)),
        depthwise_filters_(std::move(depthwise_filters)),
        windows_(c.shape(0), layout, first),
        second_(window_of(NodeView(second_of_pair(c.node())), first.output, spatial_part(c.shape(kSecondFilters))),
                filters_->columns),
        first_finishing_(c.has_input(kFusedBias) ? kFusedBias : -1, fused_activation_of(c.node())),
        second_finishing_(c.has_input(kSecondBias) ? kSecondBias : -1, fused_activation_of(second_of_pair(c.node()))),
        height_(first.output[0]),
        width_(first.output[1]),
        row_floats_(width_ * filters_->columns),
        band_rows_(std::min(height_, std::max(second_.rows_per_window(), kBandFloats / row_floats_))),
        shares_(c.shape(0)[0] * second_.height(),
                second_.work_per_row() + row_floats_ * filters_->depth / kProductsPerOperation) {}

  size_t scratch_bytes() const { return shares_.size() * band_bytes() + windows_.scratch_bytes(); }

  void run(const RunContext& r) const {
    const simd::Rows rows = windows_.of(r.in(0), reinterpret_cast<float*>(r.scratch() + shares_.size() * band_bytes()));
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const simd::DenormalsFlushed flushed;
      for (int64_t height = second_.height(); begin < end; begin = (begin / height + 1) * height) {
        const int64_t image = begin / height;
        run_rows(r, rows.from(image * height_ * width_, 0), begin % height, std::min(height, end - image * height),
                 reinterpret_cast<float*>(r.scratch() + share * band_bytes()),
                 r.out() + image * height * second_.width() * filters_->columns);
      }
    });
  }

 private:
  size_t band_bytes() const { return aligned_size(band_rows_ * row_floats_ * sizeof(float)); }

  /// Computes rows of one image `y` of the result.
  void run_rows(const RunContext& r, const simd::Rows& windows, int64_t begin, int64_t end, float* band,
                float* y) const {
    const int64_t row_size = second_.width() * filters_->columns;
    // The band holds these rows of the image in between.
    int64_t top = 0, bottom = 0;
    for (int64_t row = begin; row < end; ++row) {
      if (second_.end_of_read(row) > bottom) {
        const int64_t first = second_.first_read(row), kept = std::max<int64_t>(0, bottom - first);
        if (kept > 0) std::memmove(band, band + (first - top) * row_floats_, kept * row_floats_ * sizeof(float));
        top = first;
        bottom = std::min(top + band_rows_, second_.end_of_read(end - 1));
        multiply_on_this_thread({(bottom - top - kept) * width_, windows.from((top + kept) * width_, 0), filters_.get(),
                                 filters_->data(), band + kept * row_floats_, first_finishing_.in_kernel(r),
                                 first_finishing_.activation()});
      }
      float* written = y + row * row_size;
      second_.slide(row, band, top, depthwise_filters_.values<float>().data(), written, second_finishing_.in_kernel(r));
      if (second_finishing_.activation()) simd::apply(*second_finishing_.activation(), written, written, row_size);
    }
  }

  std::shared_ptr<const PackedMatrix> filters_;
  Tensor depthwise_filters_;
  WindowRows windows_;
  ChannelwiseWindow second_;
  Finishing first_finishing_, second_finishing_;
  int64_t height_, width_, row_floats_, band_rows_;
  Shares shares_;
};

}  // namespace

Kernel make_conv_pair(const KernelRequest& request) {
  const Layout layout = image_layout(request);
  const auto prepare = [layout, first = std::make_shared<const PackedMatrix>(pack_filters(*request.constant(1))),
                        second =
                            filters_by_tap(*request.constant(kSecondFilters))](const PrepareContext& c) -> Prepared {
    const Window window = window_of(c, spatial_part(c.shape(0)), spatial_part(c.shape(1)));
    if (element_count(window.output) == 0) return {};
    const auto pair = std::make_shared<const ConvPair>(c, layout, window, first, second);
    return {.run = [pair](const RunContext& r) { pair->run(r); }, .scratch_bytes = pair->scratch_bytes()};
  };
  return {.prepare = prepare, .input_layouts = {layout}, .output_layout = kConvLayout};
}

}  // namespace twinrun::cpu
