#include "tools/verify/compare.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <type_traits>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "runtime/core/threads.h"
#include "runtime/graph/error_context.h"
#include "runtime/graph/type.h"

namespace twinrun {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

/// A complex tensor as pairs of reals.
Tensor as_reals(const Tensor& tensor) {
  if (!kComplex.contains(tensor.dtype())) return tensor;
  Shape shape = tensor.shape();
  shape.push_back(2);
  return Tensor::borrow(tensor.dtype() == DType::c64 ? DType::f32 : DType::f64, shape, tensor.data());
}

/// Sums of squares are in a type whose range holds the square of any element.
struct AnyElements {
  using Sum = long double;
  static double at(const Tensor& tensor, int64_t i) { return get_double(tensor, i); }
};

struct Float32Elements {
  using Sum = double;
  static double at(const Tensor& tensor, int64_t i) { return static_cast<const float*>(tensor.data())[i]; }
};

template <class Elements>
double finite_rms(const Tensor& tensor, bool ignores_masks) {
  typename Elements::Sum squares = 0, count = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const typename Elements::Sum x = Elements::at(tensor, i);
    if (!std::isfinite(x) || (ignores_masks && x <= kLargestMask)) continue;
    squares += x * x;
    ++count;
  }
  return count > 0 ? static_cast<double>(std::sqrt(squares / count)) : 0;
}

double integer_distance(const Tensor& a, const Tensor& b, int64_t i) {
  const auto widened = [i](const Tensor& tensor) {
    return tensor.dtype() == DType::u64 ? __int128{get_bits(tensor, i)} : __int128{get_int(tensor, i)};
  };
  return std::abs(static_cast<double>(widened(a) - widened(b)));
}

template <class Sum>
struct Squares {
  Sum expected = 0, error = 0;
};

/// Adds up float32 elements for as long as they are finite, within the tolerance, and no further off than `largest`.
/// Returns how many. Nearly all are such, and by itself this loop keeps its sums in registers.
[[gnu::noinline]] int64_t add_unremarkable(std::span<const float> expected, const float* got, double rtol, double atol,
                                           double largest, Squares<double>& total) {
  largest = std::min(largest, std::numeric_limits<double>::max());
  Squares<double> squares = total;
  int64_t i = 0;
  for (; i < std::ssize(expected); ++i) {
    const double a = expected[i], error = std::abs(a - got[i]);
    if (!(error <= largest && error <= atol + rtol * std::abs(a))) break;
    squares.expected += a * a;
    squares.error += error * error;
  }
  total = squares;
  return i;
}

class Comparer {
 public:
  explicit Comparer(const Tolerance& tolerance) : tolerance_(tolerance) {}

  Comparison run(const Value& expected, const Value& got) {
    add(expected, got, {});
    if (squares_.error > 0)
      result_.relative_rms_error = static_cast<double>(std::sqrt(squares_.error / squares_.expected));
    if (tolerance_.rms > 0 && is_float(expected.dtype()) && result_.non_finite_failures == 0 &&
        result_.relative_rms_error <= tolerance_.rms) {
      result_.failures = 0;
      result_.worst_failure = {};
    }
    return result_;
  }

 private:
  void add(const Value& expected, const Value& got, const Shape& path) {
    const bool both_tensors = expected.is_tensor() && got.is_tensor();
    if (expected.kind() != got.kind() ||
        (both_tensors && (expected.dtype() != got.dtype() || expected.tensor().shape() != got.tensor().shape()))) {
      return note_mismatch(message("expected {}, got {}", Type::of(expected), Type::of(got)), path);
    }
    if (both_tensors) {
      if (expected.dtype() == DType::string) return add_strings(expected.tensor(), got.tensor(), path);
      if (expected.dtype() == DType::f32) return add_numbers<Float32Elements>(expected.tensor(), got.tensor(), path);
      return add_numbers<AnyElements>(as_reals(expected.tensor()), as_reals(got.tensor()), path);
    }
    if (expected.kind() == Value::Kind::map) {
      add(expected.map_keys(), got.map_keys(), path);
      return add(expected.map_values(), got.map_values(), path);
    }
    if (expected.kind() != Value::Kind::sequence) return;
    if (expected.items().size() != got.items().size()) {
      return note_mismatch(message("expected {} items, got {}", expected.items().size(), got.items().size()), path);
    }
    for (int64_t i = 0; i < std::ssize(got.items()); ++i) add(expected.items()[i], got.items()[i], joined(path, {i}));
  }

  void add_strings(const Tensor& expected, const Tensor& got, const Shape& path) {
    result_.elements += got.size();
    for (int64_t i = 0; i < got.size(); ++i) {
      const std::string &a = expected.values<std::string>()[i], &b = got.values<std::string>()[i];
      if (a == b) continue;
      ++result_.failures;
      note_mismatch(message("expected '{}', got '{}'", a, b), joined(path, unravel(i, got.shape())));
    }
  }

  template <class Elements>
  void add_numbers(const Tensor& expected, const Tensor& got, const Shape& path) {
    const bool floats = is_float(expected.dtype());
    const double rtol = floats ? tolerance_.rtol : 0;
    const double atol =
        tolerance_.atol ? *tolerance_.atol : rtol * finite_rms<Elements>(expected, tolerance_.ignores_masks);
    result_.rtol = std::max(result_.rtol, rtol);
    result_.atol = std::max(result_.atol, atol);
    using Sum = typename Elements::Sum;
    Squares<Sum> squares;
    for (int64_t i = 0; i < got.size(); ++i) {
      if constexpr (std::is_same_v<Elements, Float32Elements>) {
        const int64_t count = i == 0 ? 0
                                     : add_unremarkable(expected.values<float>().subspan(i), &got.values<float>()[i],
                                                        rtol, atol, result_.largest.error, squares);
        result_.elements += count;
        if ((i += count) == got.size()) break;
      }
      const double a = Elements::at(expected, i), b = Elements::at(got, i);
      const double error = floats ? float_distance(a, b) : integer_distance(expected, got, i);
      const auto here = [&] { return ElementError{joined(path, unravel(i, got.shape())), a, b, error}; };
      if (result_.elements++ == 0 || error > result_.largest.error) result_.largest = here();
      const bool finite = std::isfinite(a) && std::isfinite(b);
      if (finite) {
        squares.expected += static_cast<Sum>(a) * a;
        squares.error += static_cast<Sum>(error) * error;
      }
      const double excess = finite ? error - (atol + rtol * std::abs(a)) : error;
      if (excess <= 0) continue;
      ++result_.failures;
      if (!finite) ++result_.non_finite_failures;
      if (excess > worst_excess_) {
        worst_excess_ = excess;
        result_.worst_failure = here();
      }
    }
    squares_.expected += squares.expected;
    squares_.error += squares.error;
  }

  void note_mismatch(const std::string& text, const Shape& path) {
    if (result_.mismatch.empty()) result_.mismatch = path.empty() ? text : message("at {}: {}", path, text);
    result_.largest = {.at = path, .error = kInfinite};
  }

  static Shape joined(Shape path, const Shape& rest) {
    path.insert(path.end(), rest.begin(), rest.end());
    return path;
  }

  Tolerance tolerance_;
  Comparison result_;
  Squares<long double> squares_;
  double worst_excess_ = 0;
};

double atol_of(const Survey& s, int64_t elements, const Tolerance& tolerance) {
  const double mean_square = tolerance.ignores_masks ? s.unmasked_squares / std::max(s.unmasked, 1.0)
                                                     : s.squares / static_cast<double>(elements);
  return tolerance.atol.value_or(tolerance.rtol * std::sqrt(mean_square));
}

size_t digest_of_bytes(std::string_view bytes) {
  constexpr int64_t kPiece = 1 << 17;
  const std::hash<std::string_view> hash;
  if (std::ssize(bytes) <= kPiece) return hash(bytes);
  std::vector<size_t> digests(ceil_div(std::ssize(bytes), kPiece));
  parallel_for(std::ssize(digests), kPiece / 8, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) digests[piece] = hash(bytes.substr(piece * kPiece, kPiece));
  });
  return std::accumulate(digests.begin(), digests.end(), size_t{0}, combined);
}

}  // namespace

bool have_same_bits(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Value::Kind::none: return true;
    case Value::Kind::sequence: return std::ranges::equal(a.items(), b.items(), have_same_bits);
    case Value::Kind::map:
      return have_same_bits(a.map_keys(), b.map_keys()) && have_same_bits(a.map_values(), b.map_values());
    case Value::Kind::tensor: break;
  }
  const Tensor &x = a.tensor(), &y = b.tensor();
  if (x.dtype() != y.dtype() || x.shape() != y.shape()) return false;
  if (x.data() == y.data()) return true;
  return x.dtype() == DType::string ? std::ranges::equal(x.values<std::string>(), y.values<std::string>())
                                    : bytes_of(x) == bytes_of(y);
}

size_t digest_of(const Value& value) {
  size_t digest = value.kind() == Value::Kind::map ? digest_of(value.map_keys()) : 0;
  const auto add = [&](std::string_view bytes) { digest = combined(digest, digest_of_bytes(bytes)); };
  with_tensors(value, [&](const Tensor& tensor) {
    for (const int64_t size : tensor.shape()) digest = combined(digest, size);
    if (tensor.dtype() != DType::string) add(bytes_of(tensor));
    if (tensor.dtype() == DType::string) std::ranges::for_each(tensor.values<std::string>(), add);
    return tensor;
  });
  return digest;
}

std::string Comparison::summary() const {
  if (!mismatch.empty() || failures == 0) return mismatch;
  const std::string special =
      non_finite_failures > 0 ? message(", {} of them in a NaN or an infinity", non_finite_failures) : "";
  const std::string limit = rtol > 0 ? message("rtol {}, atol {}", rtol, atol) : message("its bound is {}", atol);
  return message("{} of {} elements differ{}; at {}, expected {} but got {}, off by {} ({})", failures, elements,
                 special, worst_failure.at, worst_failure.expected, worst_failure.got, worst_failure.error, limit);
}

Comparison compare(const Value& expected, const Value& got, const Tolerance& tolerance) {
  const std::optional<Survey> surveyed =
      expected.is_tensor() && got.is_tensor() ? survey(expected.tensor(), got.tensor()) : std::nullopt;
  if (!surveyed) return Comparer(tolerance).run(expected, got);
  Tolerance settled = tolerance;
  settled.atol = atol_of(*surveyed, got.tensor().size(), tolerance);
  const std::optional<Comparison> quick = compare(expected.tensor(), got.tensor(), *surveyed, settled);
  return quick ? *quick : Comparer(settled).run(expected, got);
}

std::optional<Comparison> compare(const Tensor& expected, const Tensor& got, const Survey& s,
                                  const Tolerance& tolerance) {
  const double atol = atol_of(s, got.size(), tolerance);
  const double a = get_double(expected, s.at), b = get_double(got, s.at);
  if (std::abs(a - b) > atol) return std::nullopt;
  return Comparison{.elements = got.size(),
                    .largest = {unravel(s.at, got.shape()), a, b, std::abs(a - b)},
                    .relative_rms_error = s.error_squares > 0 ? std::sqrt(s.error_squares / s.squares) : 0,
                    .rtol = tolerance.rtol,
                    .atol = atol};
}

}  // namespace twinrun
