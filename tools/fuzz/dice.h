#pragma once

#include <initializer_list>
#include <random>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun::fuzzing {

/// Draws that are the same with every standard library, which its distributions are not.
class Dice {
 public:
  Dice(uint64_t seed, uint64_t stream);

  /// Both bounds included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }
  bool chance(double share) { return uniform(0, 1) < share; }
  int64_t flag(double share = 0.5) { return chance(share) ? 1 : 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// Mostly small, often next to a multiple of a vector's width, and at times 0.
  int64_t size();
  /// Of at most `most_elements`.
  Shape shape(int64_t rank, int64_t most_elements = 4000);
  /// `count` numbers from `low` to `high`.
  Shape numbers(int64_t count, int64_t low, int64_t high);
  Shape permutation(int64_t count);
  /// An axis of a tensor of this rank, counted from either end.
  int64_t axis(int64_t rank) { return between(-rank, rank - 1); }
  /// Mostly float32.
  DType float_type();
  DType number_type();
  DType any_type();

  /// With `specials`, some elements are NaN, infinite, denormal, -0, or the bounds of an integer type.
  Tensor tensor(DType dtype, const Shape& shape, bool specials);
  Tensor uniform_tensor(DType dtype, const Shape& shape, double low, double high);

 private:
  std::mt19937_64 engine_;
};

}  // namespace twinrun::fuzzing
