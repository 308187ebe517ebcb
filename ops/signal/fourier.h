#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace twinrun {

using Signal = std::vector<std::complex<double>>;

/// The discrete Fourier transform of one length, in O(n log n) for every n above 0.
class FourierTransform {
 public:
  explicit FourierTransform(size_t length);

  /// `x` is cut, or padded with zeros, to the transform's length.
  Signal forward(Signal x) const;
  Signal inverse(Signal x) const;

 private:
  void transform_power_of_two(Signal& x) const;

  size_t length_;
  Signal roots_;
  /// Bluestein's method, which writes any other length as a convolution of a length that is a power of two.
  Signal chirp_, chirp_spectrum_;
};

}  // namespace twinrun
