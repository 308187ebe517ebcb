#include "tools/fuzz/dice.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun::fuzzing {

Dice::Dice(uint64_t seed, uint64_t stream)
    : engine_([&] {
        std::seed_seq seeds{seed, seed >> 32, stream, stream >> 32};
        return decltype(engine_)(seeds);
      }()) {}

int64_t Dice::size() {
  if (chance(0.01)) return 0;
  if (chance(0.65)) return between(1, 7);
  return pick<int64_t>({8, 16, 16, 32, 48, 64, 128}) + between(-1, 1);
}

Shape Dice::shape(int64_t rank, int64_t most_elements) {
  Shape sizes(rank);
  for (int64_t& each : sizes) each = size();
  // Now and then one is large enough to be split between threads.
  if (chance(0.03)) most_elements *= 20;
  while (element_count(sizes) > most_elements) {
    int64_t& chosen = sizes[between(0, rank - 1)];
    chosen = (chosen + 2) / 3;
  }
  return sizes;
}

Shape Dice::numbers(int64_t count, int64_t low, int64_t high) {
  Shape values(count);
  for (int64_t& value : values) value = between(low, high);
  return values;
}

Shape Dice::permutation(int64_t count) {
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

DType Dice::float_type() { return chance(0.88) ? DType::f32 : pick({DType::f64, DType::f64, DType::f16, DType::bf16}); }

DType Dice::number_type() {
  if (chance(0.75)) return float_type();
  return pick({DType::i64, DType::i64, DType::i32, DType::i32, DType::i16, DType::i8, DType::u8, DType::u16, DType::u32,
               DType::u64});
}

DType Dice::any_type() { return chance(0.85) ? number_type() : dtype_from_number(between(1, kDTypeCount - 1)); }

Tensor Dice::uniform_tensor(DType dtype, const Shape& shape, double low, double high) {
  Tensor result(dtype, shape);
  for (int64_t i = 0; i < result.size(); ++i)
    set_double(result, i, is_float(dtype) ? uniform(low, high) : std::floor(uniform(low, high + 1)));
  return result;
}

Tensor Dice::tensor(DType dtype, const Shape& shape, bool specials) {
  if (dtype == DType::string) {
    Tensor words(dtype, shape);
    for (std::string& word : words.values<std::string>())
      word.assign(between(0, 20), static_cast<char>(between('a', 'z')));
    return words;
  }
  if (kComplex.contains(dtype)) {
    const Tensor parts = tensor(dtype == DType::c64 ? DType::f32 : DType::f64, {element_count(shape), 2}, specials);
    return Tensor::borrow(dtype, shape, parts.data()).clone();
  }
  if (dtype == DType::boolean) return uniform_tensor(dtype, shape, 0, 1);
  const double reach = is_float(dtype) ? pick({1.0, 1.0, 1.0, 3.0, 3.0, 0.01, 30.0}) : 9;
  Tensor result = uniform_tensor(dtype, shape, is_unsigned(dtype) ? 0 : -reach, reach);
  // Halves make ties, and lie on the edges of rounding.
  const bool halves = is_float(dtype) && chance(0.1);
  for (int64_t i = 0; halves && i < result.size(); ++i) set_double(result, i, static_cast<double>(between(-4, 4)) / 2);
  for (int64_t left = specials && result.size() > 0 ? between(1, 3) : 0; left > 0; --left) {
    const int64_t position = between(0, result.size() - 1);
    if (is_float(dtype)) {
      set_double(result, position, pick<double>({NAN, NAN, HUGE_VAL, -HUGE_VAL, -0.0, 0, 1e-40, 1e4, -100}));
    } else {
      set_int(result, position, pick<int64_t>({lowest_integer(dtype), highest_integer(dtype), 0, -1}));
    }
  }
  return result;
}

}  // namespace twinrun::fuzzing
