// DFT and STFT. Each lane of a vector transforms a line or a frame of its own. It works in float64, so that a bin
// far below the loudest one is still right.
#include <numbers>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/signal/fourier_simd.h"
#include "backends/cpu/simd/rows.h"
#include "ops/signal/spectrum.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

/// A pass costs as much as its factor, and a longer line's vectors would take too much memory.
constexpr int64_t kLargestFactor = 61, kLongest = 1 << 16;

int64_t lanes_of_doubles() { return simd::lanes() / 2; }

std::optional<Shape> small_factors_of(int64_t length) {
  Shape factors;
  for (; length % 4 == 0; length /= 4) factors.push_back(4);
  for (int64_t factor = 2; factor <= kLargestFactor; ++factor) {
    for (; length % factor == 0; length /= factor) factors.push_back(factor);
  }
  return length == 1 ? std::optional(factors) : std::nullopt;
}

/// Line i starts at the sample `i / per_group × group_stride + i % per_group × line_stride`.
struct Lines {
  int64_t per_group, group_stride, line_stride;
  int64_t samples, sample_stride;
  /// The floats in a sample.
  int64_t parts = 2;

  int64_t first_float(int64_t line) const {
    return (line / per_group * group_stride + line % per_group * line_stride) * parts;
  }
};

struct Transform {
  int64_t count, length;
  Lines from, to;
  bool is_inverse = false, has_window = false;
};

/// A line is cut, or padded with zeros.
void read_lines(const Transform& t, const RunContext& r, int64_t first, int64_t count, double* samples) {
  const int64_t lanes = lanes_of_doubles(), step = t.from.sample_stride * t.from.parts;
  const double scale = t.is_inverse ? 1 / static_cast<double>(t.length) : 1;
  const float* window = t.has_window ? r.in(kStftWindow) : nullptr;
  std::fill_n(samples, 2 * lanes * t.length, 0.0);
  for (int64_t lane = 0; lane < count; ++lane) {
    for (int64_t part = 0; part < t.from.parts; ++part) {
      const float* x = r.in(0) + t.from.first_float(first + lane) + part;
      for (int64_t i = 0, end = std::min(t.length, t.from.samples); i < end; ++i)
        samples[(2 * i + part) * lanes + lane] = x[i * step] * (window != nullptr ? window[i] : scale);
    }
  }
}

void write_lines(const Lines& to, const double* samples, int64_t first, int64_t count, float* result) {
  for (int64_t lane = 0, lanes = lanes_of_doubles(); lane < count; ++lane) {
    float* y = result + to.first_float(first + lane);
    for (int64_t i = 0; i < to.samples; ++i, y += 2 * to.sample_stride) {
      y[0] = static_cast<float>(samples[2 * i * lanes + lane]);
      y[1] = static_cast<float>(samples[(2 * i + 1) * lanes + lane]);
    }
  }
}

Prepared prepare_transform(const Transform& t) {
  const std::optional<Shape> factors = t.length <= kLongest ? small_factors_of(t.length) : std::nullopt;
  if (!factors) return {.refusal = "takes no length that is very long or has a large prime factor"};
  std::vector<std::complex<double>> roots(t.length);
  const double angle = (t.is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(t.length);
  for (int64_t i = 0; i < t.length; ++i) roots[i] = std::polar(1.0, angle * static_cast<double>(i));
  const int64_t lanes = lanes_of_doubles(), numbers = 2 * lanes * t.length;
  const Shares shares(ceil_div(t.count, lanes), 4 * numbers);
  const auto run = [=, factors = *factors, roots = std::move(roots)](const RunContext& r) {
    shares.for_each([&](int64_t share, int64_t begin, int64_t end) {
      double* samples = r.scratch<double>() + 2 * share * numbers;
      for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
        const int64_t count = std::min(lanes, t.count - first);
        read_lines(t, r, first, count, samples);
        write_lines(t.to, simd::transform_lanes(factors, roots, samples, samples + numbers), first, count, r.out());
      }
    });
  };
  return {.run = run, .scratch_bytes = shares.size() * 2 * numbers * sizeof(double)};
}

Prepared prepare_dft(const PrepareContext& c) {
  const bool is_inverse = c.flag_attr("inverse");
  if (is_inverse && c.flag_attr("onesided")) return {.refusal = "gives no real signal"};
  const Shape x = c.shape(0), y = c.output_shape();
  const int axis = dft_axis(c);
  const int64_t inner = element_count(x, axis + 1, x.size() - 1);
  return prepare_transform({.count = element_count(x, 0, axis) * inner,
                            .length = dft_length(c, axis).number(),
                            .from = {inner, x[axis] * inner, 1, x[axis], inner, x.back()},
                            .to = {inner, y[axis] * inner, 1, y[axis], inner},
                            .is_inverse = is_inverse});
}

Prepared prepare_stft(const PrepareContext& c) {
  const Shape x = c.shape(0), y = c.output_shape();
  const int64_t length = stft_length(c).number(), frames = y[1], bins = y[2];
  return prepare_transform({.count = y[0] * frames,
                            .length = length,
                            .from = {frames, x[1], c.int_scalar(kStftStep), length, 1, x.size() == 3 ? x[2] : 1},
                            .to = {frames, frames * bins, bins, bins, 1},
                            .has_window = c.has_input(kStftWindow)});
}

}  // namespace

void add_fourier_kernels(KernelTable& table) {
  table.add({"DFT"}, "fourier.highway", kFloat32, prepare_dft);
  table.add({"STFT"}, "fourier.highway", kFloat32, prepare_stft);
}

}  // namespace twinrun::cpu
