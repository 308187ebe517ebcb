// Convolution in groups that are too narrow for a GEMM's register tile. A band of the image is copied one vector of
// channels at a time, so that its pixels are neighbours in the cache and its padding needs no tests.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/grouped_simd.h"
#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/rows.h"
#include "ops/nn/window.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

#include <algorithm>
#include <bit>

namespace twinrun::cpu {
namespace {

bool fills_vectors_evenly(int64_t channels, int64_t filters) {
  return channels == filters && std::has_single_bit(static_cast<uint64_t>(channels));
}

/// A bundle is one group, or as many as fill a vector.
struct Bundles {
  Bundles(const Tensor& stored, int64_t groups)
      : channels(stored.shape()[1]),
        kernel_height(stored.shape()[2]),
        joined(fills_vectors_evenly(channels, stored.shape()[0] / groups) ? std::max<int64_t>(1, lanes / channels) : 1),
        filters(joined * stored.shape()[0] / groups),
        count(ceil_div(groups, joined)),
        weights(DType::f32, {count * ceil_div(filters, lanes), kernel_height, channels, simd::kGroupedWidth, lanes}) {
    const float* from = stored.values<float>().data();
    for (int64_t filter = 0; filter < stored.shape()[0]; ++filter) {
      float* to =
          weights.values<float>().data() + offset(filter / filters, filter % filters) + filter % filters % lanes;
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t row = 0; row < kernel_height; ++row) {
          for (int64_t column = 0; column < simd::kGroupedWidth; ++column)
            to[((row * channels + channel) * simd::kGroupedWidth + column) * lanes] = *from++;
        }
      }
    }
  }

  /// Of the vector of weights that holds this filter of the bundle.
  int64_t offset(int64_t bundle, int64_t filter) const {
    return (bundle * ceil_div(filters, lanes) + filter / lanes) * kernel_height * channels * simd::kGroupedWidth *
           lanes;
  }

  int64_t lanes = simd::lanes(), channels, kernel_height, joined, filters, count;
  Tensor weights;
};

class GroupedConv {
 public:
  GroupedConv(const PrepareContext& c, std::shared_ptr<const Bundles> bundles)
      : bundles_(std::move(bundles)),
        image_(c.shape(0)),
        filters_(c.output_shape()[1]),
        window_(window_of(c, spatial_part(image_), spatial_part(c.shape(1)))),
        plan_(conv_epilogue(c)),
        block_(simd::grouped_block(window_.output[1])),
        row_stride_(((ceil_div(window_.output[1], block_) * block_ - 1) * window_.strides[1] + simd::kGroupedWidth) *
                    bundles_->lanes),
        slices_(ceil_div(bundles_->channels, bundles_->lanes)),
        band_rows_(even_block(window_.output[0],
                              std::max(kLeastBandRows, kBandFloats / (slices_ * row_stride_ * window_.strides[0])))),
        bands_(ceil_div(window_.output[0], band_rows_)),
        slice_stride_(rows_read_by(band_rows_) * row_stride_),
        shares_(image_[0] * bands_ * bundles_->count, band_rows_ * window_.output[1] * element_count(c.shape(1)) /
                                                          bundles_->count / kMultiplyAddsPerOperation) {}

  size_t scratch_bytes() const { return shares_.size() * storage_bytes(DType::f32, {slices_, slice_stride_}); }
  const EpiloguePlan& plan() const { return plan_; }

  void run(const RunContext& r) const {
    const Epilogue epilogue = plan_.for_run(r);
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      float* band = r.scratch<float>() + share * slices_ * slice_stride_;
      std::fill_n(band, slices_ * slice_stride_, 0.0F);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t bundle = task % bundles_->count, top = task / bundles_->count % bands_ * band_rows_,
                      image = task / bundles_->count / bands_, rows = std::min(band_rows_, window_.output[0] - top);
        const float* x = r.in(0) + image * element_count(image_, 1, image_.size());
        copy_band(x, bundle, top, rows, band);
        const float* next = x + (bundle + 1 < bundles_->count ? start_of(top, bundle + 1) : start_of(top + rows, 0));
        convolve_band(band, next, bundle, rows,
                      epilogue.from((image * window_.output[0] + top) * window_.output[1], 0));
      }
    });
    plan_.after_kernel(r);
  }

 private:
  static constexpr int64_t kBandFloats = 6 << 10, kLeastBandRows = 4;

  int64_t rows_read_by(int64_t rows) const { return (rows - 1) * window_.strides[0] + bundles_->kernel_height; }

  /// Where an image's first pixel for these rows and this bundle lies.
  int64_t start_of(int64_t top, int64_t bundle) const {
    return std::max<int64_t>(0, top * window_.strides[0] - window_.pads_begin[0]) * image_[3] * image_[1] +
           bundle * bundles_->joined * bundles_->channels;
  }

  /// The columns of padding are never written, and so stay zeros.
  void copy_band(const float* x, int64_t bundle, int64_t top, int64_t rows, float* band) const {
    const int64_t lanes = bundles_->lanes, channels = image_[1], width = image_[3], left = window_.pads_begin[1],
                  pixels = std::min(width, row_stride_ / lanes - left), each = bundles_->joined * bundles_->channels;
    for (int64_t first = bundle * each, end = std::min(first + each, channels); first < end;
         first += lanes, band += slice_stride_) {
      for (int64_t i = 0, row = top * window_.strides[0] - window_.pads_begin[0]; i < rows_read_by(rows); ++i, ++row) {
        float* to = band + i * row_stride_;
        if (row < 0 || row >= image_[2]) {
          std::fill_n(to, row_stride_, 0.0F);
        } else if (pixels > 0) {
          simd::copy_rows(x + row * width * channels + first, channels, to + left * lanes, lanes, pixels,
                          std::min(lanes, end - first));
        }
      }
    }
  }

  void convolve_band(const float* band, const float* next, int64_t bundle, int64_t rows,
                     const Epilogue& epilogue) const {
    const int64_t width = window_.output[1], first = bundle * bundles_->filters,
                  count = std::min(bundles_->filters, filters_ - first),
                  next_pixels = ceil_div(rows_read_by(rows) * image_[3], rows);
    for (int64_t filter = 0; filter < count; filter += bundles_->lanes) {
      for (int64_t row = 0; row < rows; ++row) {
        simd::convolve_row(
            {.x = band + row * window_.strides[0] * row_stride_,
             .row_stride = row_stride_,
             .slice_stride = slice_stride_,
             .kernel_height = bundles_->kernel_height,
             .stride = window_.strides[1],
             .channels = bundles_->channels,
             .has_several_groups = bundles_->joined > 1,
             .weights = bundles_->weights.values<float>().data() + bundles_->offset(bundle, filter),
             .pixels = width,
             .block = block_,
             .filters = std::min(bundles_->lanes, count - filter),
             .y = epilogue.result.row<float>(row * width) + first + filter,
             .y_stride = filters_,
             .epilogue = epilogue.stages().from(row * width, first + filter),
             .next = next + row * next_pixels * image_[1] + filter,
             .next_pixels = next_pixels,
             .next_stride = image_[1],
             .weights_ahead = bundles_->offset(0, bundles_->lanes) + row % simd::kGroupedWidth * bundles_->lanes});
      }
    }
    float* written = epilogue.result.row<float>(0) + first;
    if (epilogue.activation) simd::apply(*epilogue.activation, written, written, count, rows * width, filters_);
  }

  std::shared_ptr<const Bundles> bundles_;
  Shape image_;
  int64_t filters_;
  Window window_;
  EpiloguePlan plan_;
  int64_t block_, row_stride_, slices_, band_rows_, bands_, slice_stride_;
  Shares shares_;
};

}  // namespace

bool suits_grouped(const Node& conv) {
  // Other groups would leave most lanes idle. Wider ones are fast as GEMMs, which also sum in blocks.
  constexpr int64_t kLeastFilters = 8, kMostTerms = 512, kMostStride = 2;
  const NodeView view(conv);
  const Shape filters = conv.input(1)->type.shape().value_or(Shape{});
  const int64_t groups = view.int_attr("group", 1);
  return filters.size() == 4 && filters[3] == simd::kGroupedWidth && groups > 1 &&
         element_count(filters, 1, 4) <= kMostTerms &&
         (fills_vectors_evenly(filters[1], filters[0] / groups) || filters[0] / groups >= kLeastFilters) &&
         std::ranges::all_of(view.ints_attr("strides"), [](int64_t stride) { return stride <= kMostStride; }) &&
         std::ranges::all_of(view.ints_attr("dilations"), [](int64_t dilation) { return dilation == 1; });
}

Kernel make_grouped_conv(const KernelRequest& request) {
  Kernel kernel = conv_layouts();
  kernel.packed_inputs = {1};
  kernel.prepare = [bundles = std::make_shared<const Bundles>(*request.constant(1), request.int_attr("group"))](
                       const PrepareContext& c) -> Prepared {
    const auto conv = std::make_shared<const GroupedConv>(c, bundles);
    return {.run = [conv](const RunContext& r) { conv->run(r); },
            .scratch_bytes = conv->scratch_bytes(),
            .shares_input = conv->plan().overwritable_input()};
  };
  return kernel;
}

}  // namespace twinrun::cpu
