// Values that carry a bound for each element.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/graph/ball.h"
#include "twinrun/value.h"

namespace twinrun {

/// How a discrete result can differ between right implementations.
enum class Tipping : uint8_t { none, edge, tie };

/// What is known of how a value's errors depend on each other.
struct Spread {
  /// The most sums that lie on a path to the value. Errors that have come through different numbers of them are taken
  /// to be independent, and so are those of the elements of one value that has come through any.
  int sums = 0;
  /// A discrete result upstream may have tipped. Such errors reach their bounds, so they only ever add up linearly.
  bool has_jumps = false;
  /// For the result of a matmul: what its rounding adds to an addend, per unit, if the sum starts from that addend.
  double addend_roundings = 0;

  bool is_independent() const { return sums > 0 && !has_jumps; }
};

struct Bounded {
  /// What the reference gives.
  Value value;
  /// Of the same structure, in `radius_type`. Nothing, if the value is exact.
  /// An infinity with a finite radius has overflowed, which it need not have done in a wider type.
  Value radii;
  /// Not even its shape is certain.
  bool is_unknown = false;
  Spread spread;
  /// Something upstream was inexact, so even an exact 0 may have either sign.
  bool follows_rounding = false;
  Tipping tipping = Tipping::none;
  /// If it is set, this decides whether an element that differs from the reference is right.
  std::function<bool(const Tensor& got, int64_t position)> admits;

  bool has_certain_zeros() const { return is_exact() && !follows_rounding; }
  bool is_exact() const { return !is_unknown && radii.kind() == Value::Kind::none; }
};

constexpr DType radius_type(DType dtype) { return dtype == DType::f64 ? DType::f64 : DType::f32; }

/// The same structure, with `change` applied to each tensor; in a map, to its values.
Value with_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& change);
/// Radii for `value`, all the same.
Value uniform_radii(const Value& value, double radius);

/// Reads a bounded tensor's elements.
class Balls {
 public:
  explicit Balls(const Bounded& bounded) : Balls(bounded, bounded.value.tensor().shape()) {}
  /// As if it had been broadcast to `shape`.
  Balls(const Bounded& bounded, const Shape& shape);

  bool is_exact() const { return radii_.data() == nullptr; }
  int64_t size() const { return size_; }

  double mid(int64_t position) const { return at(values_, position * step_); }
  /// An overflow has a finite one here.
  double radius(int64_t position) const { return is_exact() ? 0 : at(radii_, position * step_); }
  Ball operator[](int64_t position) const {
    const Ball ball{mid(position), radius(position)};
    return ball.radius > 0 && !std::isfinite(ball.mid) ? Ball{ball.mid, kOpen} : ball;
  }
  /// Calls `visit(mids, radii)` with arrays of float or double, for loops that must be fast. `radii` may be null.
  /// Neither is repeated where one element has been broadcast.
  template <class Visit>
  void visit(const Visit& visit) const {
    if (values_.dtype() == DType::f32)
      return visit(static_cast<const float*>(values_.data()), static_cast<const float*>(radii_.data()));
    visit(static_cast<const double*>(values_.data()), static_cast<const double*>(radii_.data()));
  }
  /// Copies a run of elements, and returns whether all are finite.
  bool read(int64_t first, int64_t count, double* mids, double* radii) const;

 private:
  static double at(const Tensor& tensor, int64_t i) {
    return tensor.dtype() == DType::f32 ? static_cast<const float*>(tensor.data())[i]
                                        : static_cast<const double*>(tensor.data())[i];
  }

  Tensor values_, radii_;
  int64_t size_, step_ = 1;
};

/// Writes the elements of a floating-point result, rounding each midpoint once. Threads may share it.
class BallWriter {
 public:
  BallWriter(DType dtype, const Shape& shape);

  void set(int64_t position, const Ball& ball) {
    double radius = ball.radius < kOpen ? ball.radius * kOutward : kOpen;
    if (std::abs(ball.mid) > largest_ && std::isfinite(ball.mid))
      radius = std::abs(ball.mid) - radius > largest_ ? 1 : kOpen;
    if (values_.dtype() == DType::f32) {
      static_cast<float*>(values_.data())[position] = static_cast<float>(ball.mid);
      static_cast<float*>(radii_.data())[position] = static_cast<float>(radius);
    } else {
      set_slowly(position, ball.mid, radius);
    }
  }

  /// The same for a run of elements. Returns whether all are finite.
  bool set(int64_t first, std::span<const double> mids, std::span<const double> radii);

  const Tensor& values() const { return values_; }
  const Tensor& radii() const { return radii_; }

 private:
  /// A radius must not shrink as it is stored, since a result can lie right at its end, such as the limit of a Clip.
  static constexpr double kOutward = 1 + 0x1p-23;

  void set_slowly(int64_t position, double mid, double radius);

  Tensor values_, radii_;
  double largest_;
};

}  // namespace twinrun
