#include "backends/cpu/narrow/word_product.h"
#include "backends/cpu/simd/paired_bytes.h"
#include "runtime/core/storage.h"

#include <algorithm>
#include <array>
#include <bit>

namespace twinrun::cpu {

namespace {

/// The sums of this many rows of a panel fill a quarter of the first-level cache.
constexpr int64_t kChunkRows = 8 * simd::kTileRows;

/// A larger result is fetched ahead: a panel touches one line of each of its rows, which the processor does not
/// foresee.
constexpr int64_t kNearBytes = 128 << 10;

Shape in_words(Shape image, const WordLayout& layout) {
  image[1] = layout.pixel_words;
  return image;
}

template <class Byte>
simd::ColdRows cold_part(const simd::TypedRows<Byte>& rows, int64_t top, const Panel& panel) {
  if (rows.data == nullptr) return {};
  return {rows_from(rows, top, panel.first_column).data, rows.stride,
          panel.columns * static_cast<int64_t>(byte_width(rows.dtype))};
}

/// For any depth. Meanwhile it fetches the given share of the panel that follows, or of the next piece of this one.
void multiply_deep(simd::WordProduct product, int64_t share, int64_t shares) {
  const auto cold = std::exchange(product.cold, {});
  const simd::NarrowFinish* finish = std::exchange(product.finish, nullptr);
  for (int64_t left = product.depth, pieces = ceil_div(left, simd::kMostPanelDepth); pieces > 0; --pieces) {
    product.depth = left / pieces;
    const int64_t size = product.depth * product.width;
    if (shares > 0) product.upcoming = {product.b + size + size * share / shares, size / shares};
    if (pieces == 1) std::tie(product.cold, product.finish) = std::pair(cold, finish);
    simd::multiply_words(product);
    left -= product.depth;
    product.a = product.a.from(0, product.depth);
    product.b += size;
    product.initial = product.sums;
    product.initial_stride = product.width;
  }
}

/// Makes the product of a panel's excess weights, vector by vector, the initial sums of `whole`.
void start_from_excess(const ExcessWeights* excess, simd::WordProduct& whole) {
  const int64_t lanes = simd::lanes();
  const std::span vectors(excess, whole.width / lanes);
  if (std::ranges::all_of(vectors, [](const ExcessWeights& each) { return each.rows.empty(); })) return;
  std::array<int64_t, simd::kMostPanelDepth> taps;
  for (int64_t left = 0; const ExcessWeights& own : vectors) {
    simd::WordProduct part{whole.kind,        whole.rows,          lanes, 0, whole.a, own.words.data(),
                           whole.sums + left, whole.initial + left};
    part.a.taps = taps.data();
    part.sums_stride = whole.width;
    // Without any excess, one pass of no depth copies the initial sums.
    for (int64_t done = 0; done == 0 || done < std::ssize(own.rows); done += std::ssize(taps)) {
      part.depth = std::min(std::ssize(taps), std::ssize(own.rows) - done);
      for (int64_t i = 0; i < part.depth; ++i)
        taps[i] = whole.a.taps != nullptr ? whole.a.taps[own.rows[done + i]] : own.rows[done + i];
      simd::multiply_words(part);
      part.b += part.depth * lanes;
      part.initial = part.sums;
      part.initial_stride = whole.width;
    }
    left += lanes;
  }
  whole.initial = whole.sums;
  whole.initial_stride = whole.width;
}

/// What the sums of a panel start from.
void fill_initial(const WordProduct::Data& data, const PackedWords& weights, const Panel& panel, float* initial) {
  if (weights.totals().empty()) return;
  for (int64_t i = 0, column = panel.first_column; i < panel.columns; ++i, ++column) {
    const uint32_t bias = data.bias != nullptr ? data.bias[column] : 0,
                   pairs = weights.pair_products().empty() ? 0 : weights.pair_products()[column];
    initial[i] = std::bit_cast<float>(bias - pairs - data.zero_point * weights.totals()[column]);
  }
}

}  // namespace

WordProduct::WordProduct(std::shared_ptr<const WordLayout> layout, DType dtype, const Shape& image, Layout image_layout,
                         const Window& window)
    : layout_(std::move(layout)),
      dtype_(dtype),
      images_(image[0]),
      channels_(image[1]),
      pixels_(element_count(image, 2, image.size())),
      is_planar_(image_layout == Layout::plain && pixels_ > 1),
      staged_bytes_(is_planar_ || dtype == DType::i8 || channels_ % layout_->per_word != 0
                        ? aligned_size(storage_bytes(DType::f32, in_words(image, *layout_)))
                        : 0),
      windows_(in_words(image, *layout_), Layout::channels_last, window, layout_->panel_words) {}

template <class Element>
void WordProduct::stage(const Element* image, Element* words, Element filler) const {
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

WordProduct::Data WordProduct::read(const void* image, int64_t zero_point, std::byte* scratch) const {
  const auto zero = static_cast<uint32_t>(zero_point + (dtype_ == DType::i8 ? 128 : 0));
  if (staged_bytes_ > 0 && dtype_ == DType::bf16)
    stage(static_cast<const uint16_t*>(image), reinterpret_cast<uint16_t*>(scratch), uint16_t{0});
  if (staged_bytes_ > 0 && dtype_ != DType::bf16)
    stage(static_cast<const uint8_t*>(image), reinterpret_cast<uint8_t*>(scratch), static_cast<uint8_t>(zero));
  return {windows_.of(static_cast<const float*>(staged_bytes_ > 0 ? scratch : image),
                      reinterpret_cast<float*>(scratch + staged_bytes_), zero * 0x01010101U),
          zero};
}

void WordProduct::multiply(const Data& data, const PackedWords& weights, const SumsTaker& taker) const {
  for_each_part(windows_.count(), layout_->panels, layout_->depth(),
                [&](const ProductPart& part) { multiply_part(data, weights, part, taker); });
}

void WordProduct::multiply_paired_part(const Data& data, const PackedWords& weights, const ProductPart& part,
                                       const SumsTaker& taker) const {
  // Four of the longest rows, which stay in the second-level cache while every panel passes them.
  constexpr int64_t kWidenedWords = 4 * 2 * kMostPairedDepth;
  const int64_t depth = layout_->depth(), block_rows = std::min(kChunkRows, kWidenedWords / (2 * depth) / 4 * 4);
  alignas(kAlignment) std::array<int32_t, kWidenedWords + simd::kMostPanelWidth> widened;
  alignas(kAlignment) std::array<float, kChunkRows * simd::kMostPanelWidth> sums;
  alignas(kAlignment) std::array<float, simd::kMostPanelWidth> initial{};
  std::array<simd::RowTerms, kChunkRows> terms;
  for (int64_t top = part.top; top < part.bottom && part.first_panel < part.last_panel; top += block_rows) {
    const int64_t rows = std::min(block_rows, part.bottom - top);
    simd::widen_rows(data.rows.from(top, 0), rows, depth, windows_.run_length(), widened.data(), terms.data());
    // The bytes that complete a pixel's last word are the zero point, in the padding too, and belong to no weight.
    for (simd::RowTerms& row : std::span(terms).first(rows))
      row.total -= static_cast<int32_t>(data.zero_point * (4 * depth - layout_->taps * channels_));
    for (int64_t index = part.first_panel; index < part.last_panel; ++index) {
      const Panel& panel = layout_->panels[index];
      fill_initial(data, weights, panel, initial.data());
      simd::multiply_paired(
          {.rows = rows,
           .width = panel.stride,
           .depth = depth,
           .a = widened.data(),
           .terms = terms.data(),
           .b = weights.data() + panel.offset,
           .initial = initial.data(),
           .zero_points = weights.zero_points().empty() ? nullptr : &weights.zero_points()[panel.first_column],
           .sums = sums.data()});
      const simd::Sums raw{sums.data(), rows, panel.columns, panel.stride};
      if (const std::optional<simd::NarrowFinish> finish = taker.finish_for(raw, top, panel.first_column))
        simd::finish(raw, *finish);
      taker.take(raw, top, panel.first_column);
    }
  }
}

// With zero points u and v, Σ (x - u)(w - v) is Σ x w - u Σ (w - v) - v Σ x. The sums wrap, so the terms may too.
void WordProduct::multiply_part(const Data& data, const PackedWords& weights, const ProductPart& part,
                                const SumsTaker& taker) const {
  if (!weights.pair_products().empty()) return multiply_paired_part(data, weights, part, taker);
  static constexpr std::array<float, simd::kMostPanelWidth> kZeros{};
  const WordLayout& layout = *layout_;
  const int64_t depth = layout.depth();
  const bool is_cold = windows_.count() * taker.result.stride >= kNearBytes;
  // A panel that goes in pieces is read once for the whole block.
  const int64_t chunk_rows = depth > simd::kMostPanelDepth ? kBlockRows : kChunkRows;
  alignas(kAlignment) std::array<float, kBlockRows * simd::kMostPanelWidth> sums;
  alignas(kAlignment) std::array<float, kBlockRows * simd::kMostPanelWidth / 4> row_totals;
  alignas(kAlignment) std::array<float, simd::kMostPanelWidth> initial{};

  for_each_row_block(part.top, part.bottom, kBlockRows, [&](int64_t block_top, int64_t block_rows) {
    for (int64_t index = part.first_panel; index < part.last_panel; ++index) {
      const Panel& panel = layout.panels[index];
      simd::Rows rows = data.rows;
      rows.data += layout.first_words[index];
      fill_initial(data, weights, panel, initial.data());
      if (!weights.zero_points().empty() && (index == part.first_panel || layout.groups > 1)) {
        multiply_deep({weights.kind(), block_rows, simd::lanes(), depth, rows.from(block_top, 0),
                       weights.ones(layout, index), row_totals.data(), kZeros.data()},
                      0, 0);
      }

      int64_t chunk = 0;
      for_each_row_block(block_top, block_top + block_rows, chunk_rows, [&](int64_t top, int64_t count) {
        simd::WordProduct product{
            weights.kind(), count,         panel.stride, depth, rows.from(top, 0), weights.data() + panel.offset,
            sums.data(),    initial.data()};
        if (is_cold)
          product.cold = {cold_part(taker.result, top, panel), taker.addend.data != taker.result.data
                                                                   ? cold_part(taker.addend, top, panel)
                                                                   : simd::ColdRows{}};
        const simd::Sums raw{sums.data(), count, panel.columns, panel.stride};
        const std::optional<simd::NarrowFinish> finish = taker.finish_for(raw, top, panel.first_column);
        if (finish && weights.zero_points().empty()) product.finish = &*finish;
        product.columns = panel.columns;
        if (!weights.excess().empty())
          start_from_excess(&weights.excess()[panel.first_column / simd::lanes()], product);
        multiply_deep(product, chunk++, ceil_div(block_rows, chunk_rows));
        if (!weights.zero_points().empty()) {
          simd::subtract_multiples(sums.data(), count, panel.stride, &weights.zero_points()[panel.first_column],
                                   &row_totals[(top - block_top) * simd::lanes()]);
          if (finish) simd::finish(raw, *finish);
        }
        taker.take(raw, top, panel.first_column);
      });
    }
  });
}

}  // namespace twinrun::cpu
