// 3×3 convolution by Winograd's method: tiles are transformed, multiplied point by point, and transformed back.
// Rounding errors spread over a tile, so the few outputs that they could drown are computed directly.
#include "backends/common/filter_recipe.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/conv/winograd_simd.h"
#include "backends/cpu/elementwise/unary_function.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/low_precision/half_panels.h"
#include "backends/cpu/machine.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <functional>

namespace twinrun::cpu {
namespace {

/// Tiles go through all three stages in blocks of about this many, so that their points stay in the cache.
constexpr int64_t kBlockTiles = 30;
/// Keeps the points of one tile out of each other's cache sets.
constexpr int64_t kStagger = 16;
constexpr int64_t kMostPoints = 36;
/// An output is computed directly if its input tile holds a value that is this many times as large as any in its
/// window.
constexpr float kMostPixelRatio = 16;

/// A panel's rows go point by point, and within a point channel by channel.
PackedMatrix transformed_filters(const Tensor& filters, int side) {
  const int64_t channels = filters.shape()[1], points = (side + 2) * (side + 2);
  const simd::MatrixView stored{filters.values<float>().data(), 1, channels * 9};
  const PanelLayout layout(float32_micro_kernel(), points * channels, filters.shape()[0]);
  return {layout, [&](int64_t index, Word* words) {
            const Panel panel = layout[index];
            auto* packed = reinterpret_cast<float*>(words);
            constexpr int64_t kAtOnce = 16;
            alignas(kAlignment) std::array<float, kAtOnce * 9 * kMostPanelWidth> taps;
            for (int64_t channel = 0; channel < channels; ++channel) {
              if (channel % kAtOnce == 0)
                simd::pack_panel(stored.from(channel * 9, panel.first_column),
                                 std::min(kAtOnce, channels - channel) * 9, panel.columns, taps.data(), panel.stride);
              simd::transform_filters(side, &taps[channel % kAtOnce * 9 * panel.stride], panel.stride,
                                      packed + channel * panel.stride, channels * panel.stride);
            }
          }};
}

/// Rounding errors spread over a tile, in proportion to its largest sum. That is harmless unless the sum is near
/// overflow, or an activation then squeezes it into a range beside which those errors are large.
float largest_safe_sum(const Node& node) {
  constexpr float kNearOverflow = 1e30F, kMostSqueeze = 100;
  const std::optional<simd::UnaryFunction> f = fused_activation_of(node);
  if (!f) return kNearOverflow;
  if (f->kind == simd::Unary::clip)
    return std::min(kNearOverflow, kMostSqueeze * std::max(std::abs(f->alpha), std::abs(f->beta)));
  const bool is_bounded =
      f->kind == simd::Unary::sigmoid || f->kind == simd::Unary::hard_sigmoid || f->kind == simd::Unary::tanh;
  return is_bounded ? kMostSqueeze : kNearOverflow;
}

/// The growth is fitted to errors measured against float64, with a margin of about 1.5. The transforms round as often
/// for a filter with few weights as for a full one, so the emptiest filter decides.
ErrorPattern error_pattern_of(const Tensor& filters, int side) {
  const int64_t k = filters.shape()[1] * 9;
  int64_t fewest = k;
  for (int64_t start = 0; start < filters.size(); start += k) {
    const int64_t weights = k - std::ranges::count(filters.values<float>().subspan(start, k), 0.0F);
    if (weights > 0) fewest = std::min(fewest, weights);
  }
  const auto terms = static_cast<double>(fewest);
  const double growth = (1.5 + 15 / std::sqrt(terms)) * std::sqrt(std::min(static_cast<double>(k) / terms, 9.0));
  if (side == 4) return {.reach = 2, .most_ratio = kMostPixelRatio, .growth = growth};
  // No pixel outside the window counts, but a reach of 0 would promise a plain sum.
  return {.reach = 1, .growth = std::max(1.0, growth / 6)};
}

/// The recipe serves the outputs that are summed directly.
struct TransformedFilters : PackedMatrix {
  TransformedFilters(const Tensor& filters, int side)
      : PackedMatrix(transformed_filters(filters, side)), recipe(FilterRecipe::of(filters)) {}

  /// `window` is in the order of a stored filter, and `buffer` is as long.
  float dot(const float* window, int64_t filter, float* buffer) const {
    const Tensor& stored = recipe.stored;
    const int64_t k = stored.size() / columns;
    const bool is_wide = stored.dtype() == DType::f32;
    if (!is_wide)
      simd::from_16_bits(stored.dtype(), static_cast<const uint16_t*>(stored.data()) + filter * k, buffer, k);
    const float* weights = is_wide ? &stored.values<float>()[filter * k] : buffer;
    return static_cast<float>(simd::dot(window, weights, k) * recipe.factors[filter]);
  }

  FilterRecipe recipe;
};

class Winograd {
 public:
  Winograd(const PrepareContext& c, int side, std::shared_ptr<const TransformedFilters> filters)
      : side_(side),
        filters_(std::move(filters)),
        image_(c.shape(0)),
        window_(window_of(c, spatial_part(image_), {3, 3})),
        plan_(conv_epilogue(c)),
        limit_(largest_safe_sum(c.node())),
        down_(ceil_div(window_.output[0], side)),
        across_(ceil_div(window_.output[1], side)),
        tiles_(image_[0] * down_ * across_),
        blocks_(ceil_div(tiles_, kBlockTiles)),
        shares_(blocks_ * filters_->count(), ceil_div(tiles_, blocks_) * filters_->rows * 8),
        row_length_(ceil_div(image_[1], simd::lanes()) * simd::lanes()),
        input_stride_(ceil_div(tiles_, blocks_) * row_length_ + kStagger),
        product_stride_(ceil_div(tiles_, blocks_) * kernel_.panel_width + kStagger),
        zeros_(image_[1]) {}

  size_t scratch_bytes() const { return work_bytes() + image_[0]; }

  void run(const RunContext& r) const {
    const Epilogue epilogue = plan_.for_run(r);
    // For each image, whether a sum was beyond the limit.
    auto* const unsafe = r.scratch<uint8_t>() + work_bytes();
    std::fill_n(unsafe, image_[0], 0);
    shares_.for_each([&](int64_t share, int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      float *inputs = r.scratch<float>() + share * share_floats(), *products = inputs + points() * input_stride_;
      SmallWindows small_windows{};
      for (int64_t task = begin, panels = filters_->count(); task < end; ++task) {
        const int64_t block = task / panels, first = tiles_ * block / blocks_,
                      count = tiles_ * (block + 1) / blocks_ - first;
        if (task == begin || task % panels == 0) read_tiles(r.in(0), first, count, inputs, small_windows);
        const Panel panel = (*filters_)[task % panels];
        multiply_points(inputs, count, panel, products);
        write_tiles(products, first, count, panel, small_windows, epilogue, r);
      }
    });
    if (std::any_of(unsafe, unsafe + image_[0], std::identity()))
      redo_directly({unsafe, static_cast<size_t>(image_[0])}, epilogue, r);
    plan_.after_kernel(r);
  }

 private:
  struct Corner {
    int64_t image, y, x;
  };
  /// For each tile of a block, what `simd::find_small_windows` gives.
  using SmallWindows = std::array<uint16_t, kBlockTiles>;

  int64_t points() const { return (side_ + 2) * (side_ + 2); }
  /// The transformed inputs, their products, one window and one filter.
  int64_t share_floats() const { return points() * (input_stride_ + product_stride_) + 18 * row_length_; }
  size_t work_bytes() const { return shares_.size() * share_floats() * sizeof(float); }
  Corner corner_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * side_, tile % across_ * side_};
  }

  /// Only the marked images, so that the others keep the bits that they have alone.
  void redo_directly(std::span<const uint8_t> marked, const Epilogue& epilogue, const RunContext& r) const {
    if (std::ranges::all_of(marked, std::identity())) r.report_kernel("conv.direct");
    const WindowRows windows(image_, kConvLayout, window_);
    const std::shared_ptr<std::byte> padded = allocate_bytes(windows.scratch_bytes());
    const GemmRows rows = windows.of(r.in(0), padded.get());
    const PackedMatrix filters = pack_filters(filters_->recipe.make());
    for (int64_t image = 0, pixels = element_count(window_.output); image < image_[0]; ++image) {
      if (marked[image] == 0) continue;
      multiply({.kernel = kernel_,
                .m = pixels,
                .a = rows.from(image * pixels, 0),
                .panels = filters,
                .b = filters.data(),
                .epilogue = epilogue.from(image * pixels, 0)});
    }
  }

  /// The square of input pixels that starts with the window of the output at `corner`, row by row.
  void find_pixels(const float* x, const Corner& corner, int64_t side, const float** pixels) const {
    const int64_t channels = image_[1], height = image_[2], width = image_[3];
    const int64_t top = corner.y - window_.pads_begin[0], left = corner.x - window_.pads_begin[1];
    for (int64_t row = top; row < top + side; ++row) {
      for (int64_t column = left; column < left + side; ++column) {
        const bool is_inside = row >= 0 && row < height && column >= 0 && column < width;
        *pixels++ = is_inside ? x + ((corner.image * height + row) * width + column) * channels : zeros_.data();
      }
    }
  }

  void read_tiles(const float* x, int64_t first, int64_t count, float* inputs, SmallWindows& small_windows) const {
    for (int64_t tile = 0; tile < count; ++tile) {
      const Corner corner = corner_of(first + tile);
      std::array<const float*, kMostPoints> pixels;
      find_pixels(x, corner, side_ + 2, pixels.data());
      simd::transform_input(side_, pixels.data(), image_[1], inputs + tile * row_length_, input_stride_);
      if (side_ == 2) continue;  // Each of its outputs is made from its own window alone.
      small_windows[tile] =
          simd::find_small_windows(pixels.data(), image_[1], std::min<int64_t>(side_, window_.output[0] - corner.y),
                                   std::min<int64_t>(side_, window_.output[1] - corner.x), kMostPixelRatio);
    }
  }

  /// Computes the marked channels of a tile's outputs again, each as one sum over its window.
  void sum_directly(const Corner& corner, const simd::TileChannels& marked, const simd::OutputTile& output,
                    const Panel& panel, float* window, const RunContext& r) const {
    for (int64_t at = 0; at < std::ssize(marked); ++at) {
      if (marked[at] == 0) continue;
      std::array<const float*, 9> pixels;
      find_pixels(r.in(0), {corner.image, corner.y + at / 4, corner.x + at % 4}, 3, pixels.data());
      const bool has_data = simd::gather_window(pixels.data(), image_[1], window);
      const int64_t pixel = at / 4 * output.image_width + at % 4;
      const Epilogue::Stages stages = output.epilogue.from(pixel, 0);
      for (uint64_t left = marked[at]; left != 0; left &= left - 1) {
        const int channel = std::countr_zero(left);
        float sum = has_data ? filters_->dot(window, panel.first_column + channel, window + 9 * row_length_) : 0;
        if (stages.bias != nullptr) sum += stages.bias[channel];
        if (stages.addend != nullptr) sum += stages.addend[channel];
        output.first_pixel[pixel * output.pixel_stride + channel] = std::min(std::max(sum, stages.low), stages.high);
      }
    }
  }

  void multiply_points(const float* inputs, int64_t count, const Panel& panel, float* products) const {
    for (int64_t point = 0, channels = image_[1]; point < points(); ++point) {
      GemmBlock block{.m = count,
                      .n = panel.stride,
                      .k = channels,
                      .a = {as_words(inputs + point * input_stride_), row_length_},
                      .b = filters_->data() + panel.offset + point * channels * panel.stride,
                      .b_stride = panel.stride,
                      .accumulators = as_words(products + point * product_stride_)};
      multiply_panel(kernel_, block, {.shares = 1});
    }
  }

  void write_tiles(float* products, int64_t first, int64_t count, const Panel& panel, const SmallWindows& small_windows,
                   const Epilogue& epilogue, const RunContext& r) const {
    const int64_t height = window_.output[0], width = window_.output[1], filters = filters_->columns;
    const Epilogue::Stages stages = epilogue.stages();
    simd::TileChannels marked{};
    for (int64_t tile = 0; tile < count; ++tile) {
      const auto [image, y, x] = corner_of(first + tile);
      const int64_t pixel = (image * height + y) * width + x;
      const simd::OutputTile output{r.out() + pixel * filters + panel.first_column,
                                    std::min<int64_t>(side_, height - y),
                                    std::min<int64_t>(side_, width - x),
                                    panel.columns,
                                    width,
                                    filters,
                                    stages.from(pixel, panel.first_column)};
      const simd::TileSums sums =
          simd::transform_output(side_, products + tile * panel.stride, product_stride_, output, limit_, marked);
      if (sums == simd::TileSums::beyond_limit) {
        std::atomic_ref(r.scratch<uint8_t>()[work_bytes() + image]).store(1, std::memory_order_relaxed);
        marked = {};
        continue;
      }
      if (sums == simd::TileSums::some_drowned || small_windows[tile] != 0) {
        for (unsigned small = small_windows[tile]; small != 0; small &= small - 1)
          marked[std::countr_zero(small)] = ~uint64_t{0} >> (64 - panel.columns);
        sum_directly({image, y, x}, marked, output, panel, products + points() * product_stride_, r);
        marked = {};
      }
      for (int64_t row = 0; epilogue.activation && row < output.height; ++row) {
        float* written = output.first_pixel + row * width * filters;
        simd::apply(*epilogue.activation, written, written, panel.columns, output.width, filters);
      }
    }
  }

  const MicroKernel& kernel_ = float32_micro_kernel();
  int side_;
  std::shared_ptr<const TransformedFilters> filters_;
  Shape image_;
  Window window_;
  EpiloguePlan plan_;
  float limit_;
  int64_t down_, across_, tiles_, blocks_;
  Shares shares_;
  int64_t row_length_, input_stride_, product_stride_;
  std::vector<float> zeros_;
};

// With few channels the transforms cost more than they save. With few tiles, reading the larger filters does.
bool is_large_enough(const Node& conv, int side, int64_t least_tiles) {
  constexpr int64_t kLeastChannels = 16, kMostWidthOfLargeImages = 256;
  const Shape filters = *conv.input(1)->type.shape();
  if (std::min(filters[0], filters[1]) < kLeastChannels) return false;
  const std::optional<Dims>& result = conv.output()->type.dims;
  const std::optional<Shape> size = result ? to_shape(spatial_part(*result)) : std::nullopt;
  if (!size) return side == 2 || std::min(filters[0], filters[1]) <= kMostWidthOfLargeImages;
  return ceil_div((*size)[0], side) * ceil_div((*size)[1], side) >= least_tiles;
}

}  // namespace

bool suits_winograd(const Node& conv) {
  const NodeView view(conv);
  const auto is_all_ones = [&](const char* name) {
    return std::ranges::all_of(view.ints_attr(name), [](int64_t each) { return each == 1; });
  };
  const Shape filters = conv.input(1)->type.shape().value_or(Shape{});
  return filters.size() == 4 && spatial_part(filters) == Shape{3, 3} && view.int_attr("group", 1) == 1 &&
         is_all_ones("strides") && is_all_ones("dilations");
}

// Transformed filters are float32, and so up to eight times as large as those that `conv.direct` keeps in 16 bits.
bool winograd_pays(const Node& conv, int side) {
  return is_large_enough(conv, side, stays_in_16_bits(*conv.input(1)) ? 48 : 12);
}
bool winograd_beats_bf16(const Node& conv) { return is_large_enough(conv, 4, 24); }

// The addend is not overwritten, for what must be done again directly.
Kernel make_winograd_conv(const KernelRequest& request, int side) {
  Kernel kernel = conv_layouts();
  kernel.error_pattern = error_pattern_of(*request.constant(1), side);
  kernel.packed_inputs = {1};
  kernel.prepare = [side, filters = std::make_shared<const TransformedFilters>(*request.constant(1), side)](
                       const PrepareContext& c) -> Prepared {
    const auto winograd = std::make_shared<const Winograd>(c, side, filters);
    return {.run = [winograd](const RunContext& r) { winograd->run(r); }, .scratch_bytes = winograd->scratch_bytes()};
  };
  return kernel;
}

}  // namespace twinrun::cpu
