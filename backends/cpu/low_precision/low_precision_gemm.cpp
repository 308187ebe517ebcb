#include "backends/cpu/low_precision/low_precision_gemm.h"

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/micro_kernels/int8.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

Shape in_words(Shape image, const WeightLayout& layout) {
  image[1] = layout.pixel_words;
  return image;
}

/// With zero points u and v, Σ (x - u)(w - v) is Σ x w - u Σ (w - v) - v Σ x. The accumulators wrap, so the terms may
/// too.
class Int8Terms final : public InitialTerms {
 public:
  /// `by_column` is all that does not depend on the row.
  Int8Terms(const WeightLayout& layout, const LowPrecisionWeights& weights, const uint32_t* by_column)
      : layout_(layout), weights_(weights), kernel_(weights.kernel()), by_column_(by_column) {}

  void set(GemmBlock& block, const Place& place) const override {
    const int64_t left = layout_.panels[place.panel].first_column;
    block.initial = as_words(by_column_ + left);
    if (!weights_.zero_points().empty()) add_zero_points(block, place, &weights_.zero_points()[left]);
    if (!weights_.excess().empty()) add_excess(block, &weights_.excess()[left / kernel_.lanes]);
  }
  bool uses_accumulators() const override { return !weights_.zero_points().empty() || !weights_.excess().empty(); }

 private:
  static void start_from_accumulators(GemmBlock& block) {
    block.initial = block.accumulators;
    block.initial_stride = block.accumulator_stride;
  }

  void add_zero_points(GemmBlock& block, const Place& place, const int32_t* zero_points) const {
    if (kernel_.takes_zero_points) {
      block.zero_points = zero_points;
      return;
    }
    if (place.is_first_panel || layout_.groups > 1) {
      GemmBlock totals{.m = block.m,
                       .n = kernel_.lanes,
                       .k = block.k,
                       .a = block.a,
                       .b = weights_.ones(layout_, place.panel),
                       .b_stride = kernel_.lanes,
                       .accumulators = place.row_memory};
      multiply_panel(kernel_, totals);
    }
    simd::start_from_row_totals(block, zero_points, place.row_memory);
    start_from_accumulators(block);
  }

  /// Multiplies by a panel's excess weights, vector by vector.
  void add_excess(GemmBlock& block, const ExcessWeights* excess) const {
    const int64_t lanes = kernel_.lanes;
    const std::span vectors(excess, block.b_stride / lanes);
    if (std::ranges::all_of(vectors, [](const ExcessWeights& each) { return each.rows.empty(); })) return;
    std::array<int64_t, kMostK> taps;
    for (int64_t left = 0; const ExcessWeights& own : vectors) {
      GemmBlock part{.m = block.m,
                     .n = lanes,
                     .a = block.a,
                     .b = own.words.data(),
                     .b_stride = lanes,
                     .accumulators = block.accumulators + left,
                     .accumulator_stride = block.accumulator_stride,
                     .initial = block.initial + left,
                     .initial_stride = block.initial_stride};
      part.a.taps = taps.data();
      // Without any excess, one pass with a K of 0 copies the initial terms.
      for (int64_t done = 0; done == 0 || done < std::ssize(own.rows); done += std::ssize(taps)) {
        part.k = std::min(std::ssize(taps), std::ssize(own.rows) - done);
        for (int64_t i = 0; i < part.k; ++i)
          taps[i] = block.a.taps != nullptr ? block.a.taps[own.rows[done + i]] : own.rows[done + i];
        weights_.excess_kernel().run(part);
        part.b += part.k * lanes;
        start_from_accumulators(part);
      }
      left += lanes;
    }
    start_from_accumulators(block);
  }

  const WeightLayout& layout_;
  const LowPrecisionWeights& weights_;
  const MicroKernel& kernel_;
  const uint32_t* by_column_;
};

void fill_column_terms(const WeightLayout& layout, const LowPrecisionWeights& weights, uint32_t zero_point,
                       const int32_t* bias, uint32_t* terms) {
  for (int64_t column = 0; column < layout.columns; ++column)
    terms[column] = (bias != nullptr ? bias[column] : 0) - zero_point * weights.totals()[column];
  std::fill(terms + layout.columns, terms + layout.panels.padded_columns(), 0);
  if (weights.pair_products().empty()) return;
  for (int64_t column = 0; column < layout.columns; ++column) terms[column] -= weights.pair_products()[column];
  // That kernel's Σ x includes the bytes that complete each pixel's last word, which are u and belong to no weight.
  const auto fillers =
      static_cast<uint32_t>(zero_point * (4 * layout.panels.rows - layout.taps * layout.group_channels));
  for (int64_t column = 0; !weights.zero_points().empty() && column < layout.columns; ++column)
    terms[column] += fillers * weights.zero_points()[column];
}

}  // namespace

LowPrecisionGemm::LowPrecisionGemm(std::shared_ptr<const WeightLayout> layout, DType dtype, const Shape& image,
                                   Layout image_layout, const Window& window)
    : layout_(std::move(layout)),
      dtype_(dtype),
      images_(image[0]),
      channels_(image[1]),
      pixels_(element_count(image, 2, image.size())),
      is_planar_(image_layout == Layout::plain && pixels_ > 1),
      terms_bytes_(aligned_size(layout_->panels.padded_columns() * sizeof(Word))),
      staged_bytes_(is_planar_ || dtype == DType::i8 || channels_ % layout_->per_word != 0
                        ? aligned_size(storage_bytes(DType::f32, in_words(image, *layout_)))
                        : 0),
      windows_(in_words(image, *layout_), Layout::channels_last, window, layout_->panel_words) {}

template <class Element>
void LowPrecisionGemm::stage(const Element* image, Element* words, Element filler) const {
  const Element flip = dtype_ == DType::i8 ? 128 : 0;
  const int64_t width = layout_->pixel_words * layout_->per_word, channels = channels_, pixels = pixels_;
  parallel_for(images_ * pixels, is_planar_ ? width : ceil_div(width, 8),
               [=, is_planar = is_planar_](int64_t begin, int64_t end) {
                 if (width != channels) std::fill(words + begin * width, words + end * width, filler);
                 const auto flipped = [flip](Element element) -> Element { return element ^ flip; };
                 if (!is_planar) {
                   const int64_t together = width == channels ? end - begin : 1;
                   for (int64_t pixel = begin; pixel < end; pixel += together)
                     std::transform(image + pixel * channels, image + (pixel + together) * channels,
                                    words + pixel * width, flipped);
                   return;
                 }
                 for (int64_t stop = 0; begin < end; begin = stop) {
                   stop = std::min(end, (begin / pixels + 1) * pixels);
                   for (int64_t channel = 0; channel < channels; ++channel) {
                     const Element* plane = image + (begin / pixels * (channels - 1) + channel) * pixels;
                     for (int64_t pixel = begin; pixel < stop; ++pixel)
                       words[pixel * width + channel] = flipped(plane[pixel]);
                   }
                 }
               });
}

GemmRows LowPrecisionGemm::read(const void* image, int64_t zero_point, std::byte* scratch) const {
  const uint32_t zero = unsigned_zero(zero_point);
  std::byte* const staged = scratch + terms_bytes_;
  if (staged_bytes_ > 0 && dtype_ == DType::bf16)
    stage(static_cast<const uint16_t*>(image), reinterpret_cast<uint16_t*>(staged), uint16_t{0});
  if (staged_bytes_ > 0 && dtype_ != DType::bf16)
    stage(static_cast<const uint8_t*>(image), reinterpret_cast<uint8_t*>(staged), static_cast<uint8_t>(zero));
  return windows_.of(staged_bytes_ > 0 ? staged : image, staged + staged_bytes_, zero * 0x01010101U);
}

void LowPrecisionGemm::multiply(const Data& data, const LowPrecisionWeights& weights, const Epilogue& epilogue,
                                std::byte* scratch) const {
  auto* const by_column = reinterpret_cast<uint32_t*>(scratch);
  const bool is_int8 = dtype_ != DType::bf16;
  if (is_int8) fill_column_terms(*layout_, weights, unsigned_zero(data.zero_point), data.bias, by_column);
  const Int8Terms terms(*layout_, weights, by_column);
  cpu::multiply({.kernel = weights.kernel(),
                 .m = windows_.count(),
                 .a = read(data.image, data.zero_point, scratch),
                 .panels = layout_->panels,
                 .b = weights.data(),
                 .epilogue = epilogue,
                 .initial = is_int8 ? &terms : nullptr,
                 .a_offsets = layout_->groups > 1 ? layout_->first_words.data() : nullptr});
}

}  // namespace twinrun::cpu
