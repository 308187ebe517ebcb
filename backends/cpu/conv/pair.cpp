// A convolution and the depthwise one after it, band by band, so that the image between them stays in the cache.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/channelwise_window.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/elementwise/unary_function.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/low_precision/low_precision_gemm.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/operators/conv_pair.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace twinrun::cpu {
namespace {

/// An image that nearly fits goes whole, since a thin last band would read all the filters again.
int64_t band_rows_for(int64_t height, int64_t row_floats, int64_t rows_per_window) {
  // The rest of the cache holds the data, the result and the filters.
  const int64_t most = std::clamp<int64_t>(l2_bytes() * 3 / 8 / sizeof(float), 24 << 10, 96 << 10);
  if (height * row_floats <= most + most / 4) return height;
  return std::min(height, std::max(rows_per_window, most / row_floats));
}

/// The first convolution, for float32 data.
class Float32Conv {
 public:
  using Filters = PackedMatrix;
  static Filters pack(const Tensor& filters) { return pack_filters(filters); }

  Float32Conv(const std::shared_ptr<const Filters>& filters, const Shape& image, Layout layout, const Window& window)
      : filters_(filters), windows_(image, layout, window) {}

  size_t scratch_bytes() const { return windows_.scratch_bytes(); }
  GemmRows read(const RunContext& r) const { return windows_.of(r.in(0), r.scratch()); }
  Gemm gemm(const GemmRows& windows, int64_t pixels, const Epilogue& epilogue) const {
    return {.kernel = *kernel_,
            .m = pixels,
            .a = windows,
            .panels = *filters_,
            .b = filters_->data(),
            .epilogue = epilogue};
  }

 private:
  const MicroKernel* kernel_ = &float32_micro_kernel();
  std::shared_ptr<const Filters> filters_;
  WindowRows windows_;
};

/// The same for bfloat16.
class Bf16Conv {
 public:
  struct Filters {
    WeightLayout layout;
    LowPrecisionWeights weights;
  };
  static Filters pack(const Tensor& filters) {
    const WeightLayout layout(DType::bf16, filters.shape(), 1);
    return {layout, LowPrecisionWeights(layout, filters, nullptr)};
  }

  Bf16Conv(const std::shared_ptr<const Filters>& filters, const Shape& image, Layout layout, const Window& window)
      : filters_(filters), reader_({filters, &filters->layout}, DType::bf16, image, layout, window) {}

  size_t scratch_bytes() const { return reader_.scratch_bytes(); }
  GemmRows read(const RunContext& r) const { return reader_.read(r.in<void>(0), 0, r.scratch()); }
  Gemm gemm(const GemmRows& windows, int64_t pixels, const Epilogue& epilogue) const {
    return {.kernel = filters_->weights.kernel(),
            .m = pixels,
            .a = windows,
            .panels = filters_->layout.panels,
            .b = filters_->weights.data(),
            .epilogue = epilogue};
  }

 private:
  std::shared_ptr<const Filters> filters_;
  LowPrecisionGemm reader_;
};

template <class First>
class ConvPair {
 public:
  ConvPair(const PrepareContext& c, const Window& first, First convolve, Tensor depthwise_filters)
      : first_(std::move(convolve)),
        depthwise_filters_(std::move(depthwise_filters)),
        second_(window_of(NodeView(second_of_pair(c.node())), first.output, spatial_part(c.shape(kSecondFilters))),
                c.output_shape()[1]),
        first_epilogue_(c.has_input(kFusedBias) ? kFusedBias : -1, fused_activation_of(c.node())),
        second_epilogue_(c.has_input(kSecondBias) ? kSecondBias : -1, fused_activation_of(second_of_pair(c.node()))),
        height_(first.output[0]),
        width_(first.output[1]),
        row_floats_(width_ * c.output_shape()[1]),
        result_row_floats_(second_.width() * c.output_shape()[1]),
        band_rows_(band_rows_for(height_, row_floats_, second_.rows_per_window())),
        shares_(c.shape(0)[0] * second_.height(),
                second_.work_per_row() + width_ * element_count(c.shape(1)) / kMultiplyAddsPerOperation) {}

  size_t scratch_bytes() const { return band_offset(shares_.size()); }

  void run(const RunContext& r) const {
    const GemmRows rows = first_.read(r);
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      for (int64_t height = second_.height(); begin < end; begin = (begin / height + 1) * height) {
        const int64_t image = begin / height;
        run_rows(r, rows.from(image * height_ * width_, 0), begin % height, std::min(height, end - image * height),
                 reinterpret_cast<float*>(r.scratch() + band_offset(share)), image * height * result_row_floats_);
      }
    });
  }

 private:
  /// After each band comes a row of the result, for one that is to be rounded to bfloat16.
  size_t band_offset(int64_t share) const {
    return aligned_size(first_.scratch_bytes()) +
           share * aligned_size((band_rows_ * row_floats_ + result_row_floats_) * sizeof(float));
  }

  /// Computes rows of the image of the result that starts at the element `start`.
  void run_rows(const RunContext& r, const GemmRows& windows, int64_t begin, int64_t end, float* band,
                int64_t start) const {
    const int64_t row_size = result_row_floats_;
    const bool gives_bf16 = r.output().dtype() == DType::bf16;
    Epilogue first_epilogue = first_epilogue_.for_run(r);
    // On whole rows of the band, the activation runs faster than panel by panel.
    const std::optional<simd::UnaryFunction> first_activation = std::exchange(first_epilogue.activation, std::nullopt);
    const Epilogue second_epilogue = second_epilogue_.for_run(r);
    // The band holds these rows of the image in between.
    int64_t top = 0, bottom = 0;
    for (int64_t row = begin; row < end; ++row) {
      if (second_.end_of_read(row) > bottom) {
        const int64_t first = second_.first_read(row), kept = std::max<int64_t>(0, bottom - first);
        if (kept > 0) std::memmove(band, band + (first - top) * row_floats_, kept * row_floats_ * sizeof(float));
        top = first;
        bottom = std::min(top + band_rows_, second_.end_of_read(end - 1));
        const int64_t count = bottom - top - kept;
        float* fresh = band + kept * row_floats_;
        first_epilogue.result = {fresh, row_floats_ / width_};
        multiply_on_this_thread(first_.gemm(windows.from((top + kept) * width_, 0), count * width_, first_epilogue));
        if (first_activation) simd::apply(*first_activation, fresh, fresh, count * row_floats_);
      }
      float* written = gives_bf16 ? band + band_rows_ * row_floats_ : r.out() + start + row * row_size;
      second_.slide(row, band, top, depthwise_filters_.values<float>().data(), written, second_epilogue.stages());
      if (second_epilogue.activation) simd::apply(*second_epilogue.activation, written, written, row_size);
      if (gives_bf16) simd::to_16_bits(DType::bf16, written, r.out<uint16_t>() + start + row * row_size, row_size);
    }
  }

  First first_;
  Tensor depthwise_filters_;
  ChannelwiseWindow second_;
  EpiloguePlan first_epilogue_, second_epilogue_;
  int64_t height_, width_, row_floats_, result_row_floats_, band_rows_;
  Shares shares_;
};

template <class First>
Kernel make_pair_with(const KernelRequest& request) {
  const Layout layout = image_layout(request);
  const auto prepare =
      [layout, first = std::make_shared<const typename First::Filters>(First::pack(*request.constant(1))),
       second = filters_by_tap(*request.constant(kSecondFilters))](const PrepareContext& c) -> Prepared {
    const Window window = window_of(c, spatial_part(c.shape(0)), spatial_part(c.shape(1)));
    if (element_count(window.output) == 0) return {.refusal = "takes no empty image"};
    const auto pair =
        std::make_shared<const ConvPair<First>>(c, window, First(first, c.shape(0), layout, window), second);
    return {.run = [pair](const RunContext& r) { pair->run(r); }, .scratch_bytes = pair->scratch_bytes()};
  };
  return {.prepare = prepare, .input_layouts = {layout}, .output_layout = kConvLayout};
}

}  // namespace

Kernel make_conv_pair(const KernelRequest& request) {
  return (request.type(0).dtype == DType::bf16 ? make_pair_with<Bf16Conv> : make_pair_with<Float32Conv>)(request);
}

}  // namespace twinrun::cpu
