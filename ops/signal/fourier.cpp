#include "ops/signal/fourier.h"

#include <bit>
#include <numbers>

namespace twinrun {
namespace {

/// exp(-2πi × part / whole).
std::complex<double> root_of_unity(size_t part, size_t whole) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole));
}

}  // namespace

FourierTransform::FourierTransform(size_t length) : length_(length) {
  const size_t size = std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1);
  roots_.resize(size / 2);
  for (size_t i = 0; i < roots_.size(); ++i) roots_[i] = root_of_unity(i, size);
  if (size == length) return;
  chirp_.resize(length);
  chirp_spectrum_.resize(size);
  for (size_t i = 0; i < length; ++i) {
    chirp_[i] = root_of_unity(i * i % (2 * length), 2 * length);
    chirp_spectrum_[i] = chirp_spectrum_[(size - i) % size] = std::conj(chirp_[i]);
  }
  transform_power_of_two(chirp_spectrum_);
}

void FourierTransform::transform_power_of_two(Signal& x) const {
  const size_t size = x.size();
  for (size_t i = 1, reversed = 0; i < size; ++i) {
    size_t bit = size / 2;
    for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
    reversed |= bit;
    if (i < reversed) std::swap(x[i], x[reversed]);
  }
  for (size_t half = 1; half < size; half *= 2) {
    const size_t stride = size / (2 * half);
    for (size_t start = 0; start < size; start += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        const std::complex<double> even = x[start + i], odd = x[start + half + i] * roots_[i * stride];
        x[start + i] = even + odd;
        x[start + half + i] = even - odd;
      }
    }
  }
}

Signal FourierTransform::forward(Signal x) const {
  x.resize(length_);
  if (chirp_.empty()) {
    transform_power_of_two(x);
    return x;
  }
  for (size_t i = 0; i < length_; ++i) x[i] *= chirp_[i];
  x.resize(chirp_spectrum_.size());
  transform_power_of_two(x);
  // Between two conjugations, the forward transform is the inverse one.
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::conj(x[i] * chirp_spectrum_[i]);
  transform_power_of_two(x);
  x.resize(length_);
  for (size_t i = 0; i < length_; ++i) x[i] = std::conj(x[i]) * chirp_[i] / static_cast<double>(chirp_spectrum_.size());
  return x;
}

Signal FourierTransform::inverse(Signal x) const {
  for (std::complex<double>& value : x) value = std::conj(value);
  x = forward(std::move(x));
  for (std::complex<double>& value : x) value = std::conj(value) / static_cast<double>(length_);
  return x;
}

}  // namespace twinrun
