#include "backends/cpu/conv/channelwise_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/channelwise_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

template <bool IsMax>
HWY_INLINE void take_in(Vector& sum, Vector value, Vector weight) {
  sum = IsMax ? max_or_nan(sum, value) : hn::MulAdd(value, weight, sum);
}

/// For the first `pixels` of the sums' pixels, from the pixel `first` on.
template <bool IsMax, int Pixels, int Vectors, class Part>
HWY_INLINE void store_block(const PixelRun& r, int64_t first, int64_t pixels, Vector (&sums)[Pixels * Vectors],
                            Part part) {
  const auto for_each_accumulator = [&](auto* row, int64_t stride, const auto& body) TWINRUN_INLINED {
    HWY_UNROLL(8) for (int i = 0; i < Pixels; ++i, row += stride) {
      if (i >= pixels) break;
      keep_in_register(row);
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) body(sums[i * Vectors + j], row + j * kLanes);
    }
  };
  const auto add = [part](Vector& sum, const float* row) HWY_ATTR { sum = hn::Add(sum, part.load(row)); };
  if (!IsMax && r.epilogue.bias != nullptr) for_each_accumulator(r.epilogue.bias, 0, add);
  if (!IsMax && r.epilogue.addend != nullptr)
    for_each_accumulator(r.epilogue.addend + first * r.channels, r.channels, add);
  const bool clamps = !IsMax && (r.epilogue.low != -INFINITY || r.epilogue.high != INFINITY);
  for_each_accumulator(r.y + first * r.channels, r.channels, [&](Vector sum, float* row) HWY_ATTR {
    part.store(clamps ? clamp(sum, splat(r.epilogue.low), splat(r.epilogue.high)) : sum, row);
  });
}

/// Some pixels by some vectors of channels, of which `part` is the first; more than one must be whole.
template <bool IsMax, int Pixels, int Vectors, class Part>
HWY_INLINE void slide_block(const PixelRun& r, int64_t first, Part part) {
  Vector sums[Pixels * Vectors];
  HWY_UNROLL(8) for (Vector& sum : sums) sum = splat(IsMax ? -INFINITY : 0);
  for (const Tap tap : r.taps) {
    const float* x = r.x + first * r.x_step + tap.data;
    Vector weights[Vectors];
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) weights[j] = IsMax ? splat(0) : part.load(r.weights + tap.weights + j * kLanes);
    HWY_UNROLL(4) for (int i = 0; i < Pixels; ++i, x += r.x_step) {
      keep_in_register(x);
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j) take_in<IsMax>(sums[i * Vectors + j], part.load(x + j * kLanes), weights[j]);
    }
  }
  store_block<IsMax, Pixels, Vectors>(r, first, Pixels, sums, part);
}

/// Does as many blocks of this many pixels as fit, and returns the first pixel that is left.
template <bool IsMax, int Pixels, int Vectors>
HWY_NOINLINE int64_t slide_pixels(const PixelRun& given, int64_t first) {
  const PixelRun r = given;  // No store can change a copy.
  for (; first + Pixels <= r.pixels; first += Pixels) {
    int64_t at = 0;
    for (; at + Vectors * kLanes <= r.channels; at += Vectors * kLanes)
      slide_block<IsMax, Pixels, Vectors>(r, first, Whole{at});
    for (; at + kLanes <= r.channels; at += kLanes) slide_block<IsMax, Pixels, 1>(r, first, Whole{at});
    if (at < r.channels) slide_block<IsMax, Pixels, 1>(r, first, Tail{at, static_cast<size_t>(r.channels - at)});
  }
  return first;
}

/// With a row of weights they fill the 16 registers, and they divide the usual sizes of images.
constexpr int kSharingPixels = 7;

/// One vector of channels of windows that share their loads. `IsInside` promises whole blocks and no padding.
template <bool IsMax, int Width, int Stride, bool IsInside, class Part>
HWY_INLINE void share_loads(const PixelRun& r, int64_t first, Part part) {
  Vector sums[kSharingPixels];
  HWY_UNROLL(8) for (Vector& sum : sums) sum = splat(IsMax ? -INFINITY : 0);
  const int64_t begin = r.first_column - first * Stride, end = r.end_column - first * Stride;
  for (size_t t = 0; t < r.taps.size(); t += Width) {
    const Tap tap = r.taps[t];
    const float* x = r.x + first * r.x_step + tap.data;
    Vector weights[Width];
    HWY_UNROLL(8)
    for (int k = 0; k < Width; ++k) weights[k] = IsMax ? splat(0) : part.load(r.weights + tap.weights + k * r.channels);
    HWY_UNROLL(20) for (int column = 0; column < (kSharingPixels - 1) * Stride + Width; ++column, x += r.channels) {
      keep_in_register(x);
      if (!IsInside && HWY_UNLIKELY(column < begin || column >= end)) continue;
      const Vector value = part.load(x);
      HWY_UNROLL(8) for (int k = 0; k < Width; ++k) {
        if (column >= k && (column - k) % Stride == 0 && (column - k) / Stride < kSharingPixels)
          take_in<IsMax>(sums[(column - k) / Stride], value, weights[k]);
      }
    }
  }
  store_block<IsMax, kSharingPixels, 1>(r, first, IsInside ? kSharingPixels : r.pixels - first, sums, part);
}

template <bool IsMax, int Width, int Stride>
HWY_NOINLINE void slide_sharing(const PixelRun& given) {
  const PixelRun r = given;  // No store can change a copy.
  for (int64_t first = 0; first < r.pixels; first += kSharingPixels) {
    const int64_t last = first + kSharingPixels - 1;
    int64_t at = 0;
    if (last < r.pixels && first * Stride >= r.first_column && last * Stride + Width <= r.end_column) {
      for (; at + kLanes <= r.channels; at += kLanes) share_loads<IsMax, Width, Stride, true>(r, first, Whole{at});
    }
    for (; at + kLanes <= r.channels; at += kLanes) share_loads<IsMax, Width, Stride, false>(r, first, Whole{at});
    if (at < r.channels)
      share_loads<IsMax, Width, Stride, false>(r, first, Tail{at, static_cast<size_t>(r.channels - at)});
  }
}

/// The commonest depthwise filter stays in registers, and each pixel is loaded once for a row of the result.
template <int Rows, int Stride, class Part>
HWY_INLINE void stream_three_wide(const PixelRun& r, Part part) {
  Vector weights[Rows][3];
  const float* rows[Rows];
  HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
    rows[i] = r.x + r.taps[3 * i].data + part.at;
    HWY_UNROLL(4)
    for (int k = 0; k < 3; ++k) weights[i][k] = part.load(r.weights + r.taps[3 * i].weights + k * r.channels);
  }
  Part first = part;
  first.at = 0;
  const Vector bias = r.epilogue.bias != nullptr ? part.load(r.epilogue.bias) : splat(0), low = splat(r.epilogue.low),
               high = splat(r.epilogue.high);
  // The sums of the windows in which the column is the last, the middle and the first.
  Vector sums[3]{bias, bias, bias};
  int64_t at = 0;
  const auto take_column = [&](std::initializer_list<int> taps) TWINRUN_INLINED {
    HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
      const Vector value = in_register(first.load(rows[i] + at));
      HWY_UNROLL(4) for (int k : taps) sums[2 - k] = hn::MulAdd(value, weights[i][k], sums[2 - k]);
    }
  };
  const auto take_pixel = [&](const auto& exists) TWINRUN_INLINED {
    if constexpr (Stride == 2) {
      if (exists()) take_column({1});
      at += r.channels;
      sums[0] = sums[1];
      if (exists()) take_column({2, 0});
    } else {
      if (exists()) take_column({2, 1, 0});
    }
    at += r.channels;
    const Vector done = sums[0];
    sums[0] = sums[1];
    sums[1] = sums[2];
    sums[2] = bias;
    return clamp(done, low, high);
  };
  const int64_t begin = r.first_column * r.channels, end = r.end_column * r.channels;
  const auto is_inside = [&]() TWINRUN_INLINED { return at >= begin && at < end; };
  // The first steps only fill the sums.
  if constexpr (Stride == 2) at = -r.channels;
  HWY_UNROLL(2)
  for (int step = 0; step < 3 - Stride; ++step) take_pixel(is_inside);
  float* y = r.y + part.at;
  const int64_t inner = std::clamp<int64_t>((r.end_column - 3 + Stride) / Stride, 0, r.pixels);
  HWY_UNROLL(3)
  for (int64_t pixel = 0; pixel < inner; ++pixel, y += r.channels) first.store(take_pixel([] { return true; }), y);
  HWY_UNROLL(1)
  for (int64_t pixel = inner; pixel < r.pixels; ++pixel, y += r.channels) first.store(take_pixel(is_inside), y);
}

template <int Rows, int Stride>
HWY_NOINLINE void stream_channels(const PixelRun& given) {
  const PixelRun r = given;  // No store can change a copy.
  for_each_vector(r.channels, [&](auto part) TWINRUN_INLINED { stream_three_wide<Rows, Stride>(r, part); });
}

template <int Rows = 3>
bool try_streaming(const PixelRun& r) {
  if (r.taps.size() == 3 * Rows) {
    (r.x_step == r.channels ? stream_channels<Rows, 1> : stream_channels<Rows, 2>)(r);
    return true;
  }
  if constexpr (Rows > 2) return try_streaming<Rows - 1>(r);
  return false;
}

template <bool IsMax, int Width = 7>
void slide(const PixelRun& r) {
  if (r.row_taps == Width)
    return (r.x_step == r.channels ? slide_sharing<IsMax, Width, 1> : slide_sharing<IsMax, Width, 2>)(r);
  if constexpr (Width > 3) {
    slide<IsMax, Width - 2>(r);
  } else {
    const int64_t first = r.pixels >= 4 ? slide_pixels<IsMax, 4, 2>(r, 0) : 0;
    if (first < r.pixels) slide_pixels<IsMax, 1, 4>(r, first);
  }
}

void slide_along(const PixelRun& run) {
  if (run.weights == nullptr) return slide<true>(run);
  if (run.row_taps == 3 && run.first_column <= 1 && run.may_stream && try_streaming(run)) return;
  slide<false>(run);
}

void largest_bytes(const ByteWindow& w, uint8_t* y) {
  constexpr hn::Repartition<uint8_t, Floats> kBytes;
  const auto flip = hn::Set(kBytes, w.flip);
  for (int64_t first = 0; first < w.channels; first += 4 * kLanes) {
    const auto count = static_cast<size_t>(std::min(4 * kLanes, w.channels - first));
    auto peaks = hn::Zero(kBytes);
    for (size_t tap = 0; tap < w.taps.size(); tap += w.tap_step) {
      if (w.taps[tap] >= 0)
        peaks = hn::Max(peaks, hn::Xor(hn::LoadN(kBytes, w.image + w.taps[tap] * w.channels + first, count), flip));
    }
    hn::StoreN(hn::Xor(peaks, flip), kBytes, y + first, count);
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(slide_along);
HWY_EXPORT(largest_bytes);

void pool_bytes(const ByteWindow& window, uint8_t* y) { HWY_DYNAMIC_DISPATCH(largest_bytes)(window, y); }

void slide_window(const PixelRun& run) { HWY_DYNAMIC_DISPATCH(slide_along)(run); }

}  // namespace twinrun::cpu::simd
#endif
