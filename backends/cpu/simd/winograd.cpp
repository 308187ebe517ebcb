#include "backends/cpu/simd/winograd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"  // NOLINT(bugprone-suspicious-include)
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

#define TWINRUN_INLINED HWY_ATTR __attribute__((always_inline))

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

template <int Side>
bool output_of(const float* points, int64_t stride, const OutputTile& given, float limit) {
  const OutputTile tile = given;  // A copy stays in registers.
  auto is_within = hn::Not(hn::MaskFalse(kFloats));
  for_each_vector(tile.channels, [&](auto part) TWINRUN_INLINED {
    both_ways<Side + 2, Side>([](const auto& in, const auto& out) TWINRUN_INLINED { Line<Side>::output(in, out); },
                              [&](int point) TWINRUN_INLINED { return part.load(points + point * stride); },
                              [&](int y, int x, Vector v) TWINRUN_INLINED {
                                if (x >= tile.width) return;
                                const int64_t pixel = y * tile.image_width + x;
                                is_within = hn::And(is_within, hn::Le(hn::Abs(part.zero_spare(v)), splat(limit)));
                                part.store(finished(v, tile.finish.from(pixel, 0), part),
                                           tile.first_pixel + pixel * tile.pixel_stride);
                              },
                              tile.height);
  });
  return hn::AllTrue(kFloats, is_within);
}

#undef TWINRUN_INLINED

void filters_to_points(int side, const float* taps, int64_t count, float* points, int64_t stride) {
  (side == 4 ? filters_of<4> : filters_of<2>)(taps, count, points, stride);
}

void input_to_points(int side, const float* const* pixels, int64_t channels, float* points, int64_t stride) {
  (side == 4 ? input_of<4> : input_of<2>)(pixels, channels, points, stride);
}

bool points_to_output(int side, const float* points, int64_t stride, const OutputTile& tile, float limit) {
  return (side == 4 ? output_of<4> : output_of<2>)(points, stride, tile, limit);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(filters_to_points);
HWY_EXPORT(input_to_points);
HWY_EXPORT(points_to_output);

void transform_filters(int side, const float* taps, int64_t count, float* points, int64_t point_stride) {
  HWY_DYNAMIC_DISPATCH(filters_to_points)(side, taps, count, points, point_stride);
}

void transform_input(int side, const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  HWY_DYNAMIC_DISPATCH(input_to_points)(side, pixels, channels, points, point_stride);
}

bool transform_output(int side, const float* points, int64_t point_stride, const OutputTile& tile, float limit) {
  return HWY_DYNAMIC_DISPATCH(points_to_output)(side, points, point_stride, tile, limit);
}

}  // namespace twinrun::cpu::simd
#endif
