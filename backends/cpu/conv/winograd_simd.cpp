#include "backends/cpu/conv/winograd_simd.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// F(4, 3) evaluates at 0, ±kNear, ±kFar and infinity. These are exact in binary, and round less than 1 and 2 do.
constexpr float kNear = 0.625F, kFar = 1.5F;
constexpr float kNear2 = kNear * kNear, kFar2 = kFar * kFar;

/// One dimension of each transform. `in(i)` gives a vector, and `out(i, v)` takes one.
template <int Side>
struct Line;

template <>
struct Line<4> {
  template <class In, class Out>
  static HWY_INLINE void filter(const In& in, const Out& out) {
    const Vector g0 = in(0), g1 = in(1), g2 = in(2);
    out(0, hn::Mul(g0, splat(1 / (kNear2 * kFar2))));
    const auto pair = [&](int first, float point, float other) HWY_ATTR {
      const Vector even = hn::MulAdd(g2, splat(point * point), g0),
                   norm = splat(0.5F / (point * point * (point * point - other * other)));
      out(first, hn::Mul(hn::MulAdd(g1, splat(point), even), norm));
      out(first + 1, hn::Mul(hn::NegMulAdd(g1, splat(point), even), norm));
    };
    pair(1, kNear, kFar);
    pair(3, kFar, kNear);
    out(5, g2);
  }

  template <class In, class Out>
  static HWY_INLINE void input(const In& in, const Out& out) {
    const Vector d0 = in(0), d1 = in(1), d2 = in(2), d3 = in(3), d4 = in(4), d5 = in(5);
    const Vector product = splat(kNear2 * kFar2), sum = splat(kNear2 + kFar2);
    out(0, hn::MulAdd(d0, product, hn::NegMulAdd(d2, sum, d4)));
    const Vector near_even = hn::NegMulAdd(d2, splat(kFar2), d4), near_odd = hn::NegMulAdd(d1, splat(kFar2), d3);
    out(1, hn::MulAdd(near_odd, splat(kNear), near_even));
    out(2, hn::NegMulAdd(near_odd, splat(kNear), near_even));
    const Vector far_even = hn::NegMulAdd(d2, splat(kNear2), d4), far_odd = hn::NegMulAdd(d1, splat(kNear2), d3);
    out(3, hn::MulAdd(far_odd, splat(kFar), far_even));
    out(4, hn::NegMulAdd(far_odd, splat(kFar), far_even));
    out(5, hn::MulAdd(d1, product, hn::NegMulAdd(d3, sum, d5)));
  }

  template <class In, class Out>
  static HWY_INLINE void output(const In& in, const Out& out) {
    const Vector m1 = in(1), m2 = in(2), m3 = in(3), m4 = in(4);
    const Vector near_even = hn::Add(m1, m2), near_odd = hn::Sub(m1, m2), far_even = hn::Add(m3, m4),
                 far_odd = hn::Sub(m3, m4);
    out(0, hn::Add(hn::Add(in(0), near_even), far_even));
    out(1, hn::MulAdd(near_odd, splat(kNear), hn::Mul(far_odd, splat(kFar))));
    out(2, hn::MulAdd(near_even, splat(kNear2), hn::Mul(far_even, splat(kFar2))));
    out(3, hn::MulAdd(near_odd, splat(kNear2 * kNear), hn::MulAdd(far_odd, splat(kFar2 * kFar), in(5))));
  }
};

/// At 0, ±1 and infinity.
template <>
struct Line<2> {
  template <class In, class Out>
  static HWY_INLINE void filter(const In& in, const Out& out) {
    const Vector even = hn::Add(in(0), in(2));
    out(0, in(0));
    out(1, hn::Mul(hn::Add(even, in(1)), splat(0.5F)));
    out(2, hn::Mul(hn::Sub(even, in(1)), splat(0.5F)));
    out(3, in(2));
  }

  template <class In, class Out>
  static HWY_INLINE void input(const In& in, const Out& out) {
    const Vector d1 = in(1), d2 = in(2);
    out(0, hn::Sub(in(0), d2));
    out(1, hn::Add(d2, d1));
    out(2, hn::Sub(d2, d1));
    out(3, hn::Sub(in(3), d1));
  }

  template <class In, class Out>
  static HWY_INLINE void output(const In& in, const Out& out) {
    const Vector m1 = in(1), m2 = in(2);
    out(0, hn::Add(hn::Add(in(0), m1), m2));
    out(1, hn::Add(hn::Sub(m1, m2), in(3)));
  }
};

/// Applies `line` down the columns of a square of side From, then along the first `rows` rows of the result.
template <int From, int To, class Transform, class In, class Out>
HWY_INLINE void both_ways(const Transform& line, const In& in, const Out& out, int64_t rows = To) {
  Vector half[To][From];
  for (int x = 0; x < From; ++x)
    line([&](int y) TWINRUN_INLINED { return in(y * From + x); },
         [&](int y, Vector v) TWINRUN_INLINED { half[y][x] = v; });
  for (int y = 0; y < rows; ++y)
    line([&](int x) TWINRUN_INLINED { return half[y][x]; }, [&](int x, Vector v) TWINRUN_INLINED { out(y, x, v); });
}

template <int Side>
void filters_of(const float* taps, int64_t count, float* points, int64_t stride) {
  for (Whole part{0}; part.at < count; part.at += kLanes) {
    both_ways<3, Side + 2>([](const auto& in, const auto& out) TWINRUN_INLINED { Line<Side>::filter(in, out); },
                           [&](int tap) TWINRUN_INLINED { return part.load(taps + tap * count); },
                           [&](int y, int x, Vector v)
                               TWINRUN_INLINED { part.store(v, points + (y * (Side + 2) + x) * stride); });
  }
}

template <int Side>
void input_of(const float* const* pixels, int64_t channels, float* points, int64_t stride) {
  for_each_vector(channels, [=](auto part) TWINRUN_INLINED {
    both_ways<Side + 2, Side + 2>([](const auto& in, const auto& out) TWINRUN_INLINED { Line<Side>::input(in, out); },
                                  [&](int pixel) TWINRUN_INLINED { return part.load(pixels[pixel]); },
                                  [&](int y, int x, Vector v) TWINRUN_INLINED {
                                    Whole{part.at}.store(v, points + (y * (Side + 2) + x) * stride);
                                  });
  });
}

/// Magnitudes are compared by their bits, where NaN is the largest.
using Magnitudes = hn::Vec<decltype(kInts)>;
HWY_INLINE Magnitudes magnitudes_of(Vector v) { return hn::BitCast(kInts, hn::Abs(v)); }

template <class Part>
HWY_INLINE Vector with_epilogue(Vector sum, const Epilogue::Stages& stages, Part part) {
  if (stages.bias != nullptr) sum = hn::Add(sum, part.load(stages.bias));
  if (stages.addend != nullptr) sum = hn::Add(sum, part.load(stages.addend));
  return clamp(sum, splat(stages.low), splat(stages.high));
}

/// Calls `take(y, x, sums)` for each output that lies inside the image.
template <int Side, class Part, class Take>
HWY_INLINE void for_each_output(const float* points, int64_t stride, const OutputTile& tile, Part part,
                                const Take& take) {
  both_ways<Side + 2, Side>([](const auto& in, const auto& out) TWINRUN_INLINED { Line<Side>::output(in, out); },
                            [&](int point) TWINRUN_INLINED { return part.load(points + point * stride, 0); },
                            [&](int y, int x, Vector v) TWINRUN_INLINED {
                              if (x < tile.width) take(y, x, v);
                            },
                            tile.height);
}

template <int Side, class Part>
HWY_NOINLINE void mark_drowned(const float* points, int64_t stride, const OutputTile& tile, Part part, Vector floor,
                               TileChannels& drowned) {
  for_each_output<Side>(points, stride, tile, part, [&](int y, int x, Vector v) TWINRUN_INLINED {
    uint64_t bits = 0;
    hn::StoreMaskBits(kFloats, hn::Lt(hn::Abs(v), floor), reinterpret_cast<uint8_t*>(&bits));
    drowned[y * 4 + x] |= bits << part.at;
  });
}

template <int Side>
TileSums output_of(const float* points, int64_t stride, const OutputTile& given, float limit, TileChannels& drowned) {
  const OutputTile tile = given;  // A copy stays in registers.
  TileSums verdict = TileSums::fine;
  for_each_vector(tile.channels, [&](auto part) TWINRUN_INLINED {
    Magnitudes least = magnitudes_of(splat(INFINITY)), most = hn::Zero(kInts);
    for_each_output<Side>(points, stride, tile, part, [&](int y, int x, Vector v) TWINRUN_INLINED {
      const int64_t pixel = y * tile.image_width + x;
      least = hn::Min(least, magnitudes_of(v));
      most = hn::Max(most, magnitudes_of(v));
      part.store(with_epilogue(v, tile.epilogue.from(pixel, 0), part), tile.first_pixel + pixel * tile.pixel_stride);
    });
    if (!hn::AllFalse(kInts, hn::Gt(most, magnitudes_of(splat(limit))))) verdict = TileSums::beyond_limit;
    // A pixel may meet only taps that are zero, and so show in no sum. Unless it is a corner, one of these has it.
    constexpr int kRow = Side + 2;
    for (const int point : {1, kRow, kRow + 1, 2 * kRow - 1, (kRow - 1) * kRow + 1})
      most = hn::Max(most, magnitudes_of(part.load(points + point * stride, 0)));
    const Vector floor = hn::Mul(hn::BitCast(kFloats, most), splat(1 / kMostSumRatio));
    if (HWY_LIKELY(hn::AllFalse(kFloats, hn::Lt(hn::BitCast(kFloats, least), floor)))) return;
    mark_drowned<Side>(points, stride, given, part, floor, drowned);
    verdict = std::max(verdict, TileSums::some_drowned);
  });
  return verdict;
}

template <int Count>
HWY_INLINE float largest_magnitude(const float* const* pixels, int64_t channels) {
  Magnitudes most = hn::Zero(kInts);
  for_each_vector(channels, [&](auto part) TWINRUN_INLINED {
    HWY_UNROLL(36) for (int i = 0; i < Count; ++i) most = hn::Max(most, magnitudes_of(part.load(pixels[i], 0)));
  });
  return std::bit_cast<float>(hn::ReduceMax(kInts, most));
}

uint16_t small_windows(const float* const* pixels, int64_t channels, int64_t height, int64_t width, float ratio) {
  const float largest = largest_magnitude<36>(pixels, channels);
  const auto is_small = [&](int64_t y, int64_t x)
                            HWY_ATTR { return largest_magnitude<1>(pixels + y * 6 + x, channels) * ratio < largest; };
  // Every window holds one of the four pixels in the middle, so those settle nearly every tile.
  bool is_even = true;
  for (int64_t y = 2; y <= std::max<int64_t>(2, height - 1); ++y) {
    for (int64_t x = 2; x <= std::max<int64_t>(2, width - 1); ++x) is_even = is_even && !is_small(y, x);
  }
  if (is_even) return 0;

  uint64_t small_pixels = 0;
  for (int i = 0; i < 36; ++i) small_pixels |= static_cast<uint64_t>(is_small(i / 6, i % 6)) << i;
  constexpr uint64_t kWindow = 0b000111'000111'000111;
  uint16_t small = 0;
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      if ((small_pixels >> (y * 6 + x) & kWindow) == kWindow) small |= 1U << (y * 4 + x);
    }
  }
  return small;
}

bool window_of_pixels(const float* const* pixels, int64_t channels, float* window) {
  if (largest_magnitude<9>(pixels, channels) == 0) return false;
  for (int tap = 0; tap < 9; ++tap) {
    const float* pixel = pixels[tap];
    HWY_UNROLL(4) for (int64_t channel = 0; channel < channels; ++channel) window[channel * 9 + tap] = pixel[channel];
  }
  return true;
}

float dot_product(const float* a, const float* b, int64_t count) {
  return sum_in_fixed_order(
      count, [&](Vector sum, auto part) TWINRUN_INLINED { return hn::MulAdd(part.load(a, 0), part.load(b, 0), sum); });
}

void filters_to_points(int side, const float* taps, int64_t count, float* points, int64_t stride) {
  (side == 4 ? filters_of<4> : filters_of<2>)(taps, count, points, stride);
}

void input_to_points(int side, const float* const* pixels, int64_t channels, float* points, int64_t stride) {
  (side == 4 ? input_of<4> : input_of<2>)(pixels, channels, points, stride);
}

TileSums points_to_output(int side, const float* points, int64_t stride, const OutputTile& tile, float limit,
                          TileChannels& drowned) {
  return (side == 4 ? output_of<4> : output_of<2>)(points, stride, tile, limit, drowned);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(filters_to_points);
HWY_EXPORT(input_to_points);
HWY_EXPORT(points_to_output);
HWY_EXPORT(small_windows);
HWY_EXPORT(window_of_pixels);
HWY_EXPORT(dot_product);

void transform_filters(int side, const float* taps, int64_t count, float* points, int64_t point_stride) {
  HWY_DYNAMIC_DISPATCH(filters_to_points)(side, taps, count, points, point_stride);
}

void transform_input(int side, const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  HWY_DYNAMIC_DISPATCH(input_to_points)(side, pixels, channels, points, point_stride);
}

TileSums transform_output(int side, const float* points, int64_t point_stride, const OutputTile& tile, float limit,
                          TileChannels& drowned) {
  return HWY_DYNAMIC_DISPATCH(points_to_output)(side, points, point_stride, tile, limit, drowned);
}

uint16_t find_small_windows(const float* const* pixels, int64_t channels, int64_t height, int64_t width, float ratio) {
  return HWY_DYNAMIC_DISPATCH(small_windows)(pixels, channels, height, width, ratio);
}

bool gather_window(const float* const* pixels, int64_t channels, float* window) {
  return HWY_DYNAMIC_DISPATCH(window_of_pixels)(pixels, channels, window);
}

float dot(const float* a, const float* b, int64_t count) { return HWY_DYNAMIC_DISPATCH(dot_product)(a, b, count); }

}  // namespace twinrun::cpu::simd
#endif
