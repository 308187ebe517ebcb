// Sizes that may be known only at run time.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

/// A number, or a number times some symbols. Arithmetic that leaves this form gives a fresh symbol.
class Dim {
 public:
  Dim(int64_t number = 0) : factor_(number) {}
  /// A new symbol, equal only to its own copies.
  static Dim symbol(std::string name = {});

  bool is_number() const { return symbols_ == nullptr; }
  /// Only for a Dim that `is_number()`.
  int64_t number() const { return factor_; }
  /// The name that the model gave this size, or nothing.
  std::string name() const;

  /// True when the two are certainly equal. Two that are not may still turn out equal in a run.
  bool operator==(const Dim& other) const;
  /// True when the two are certainly unequal.
  bool conflicts_with(const Dim& other) const { return is_number() && other.is_number() && factor_ != other.factor_; }
  /// True when broadcasting `other` against this certainly gives this.
  bool absorbs(const Dim& other) const;

  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  /// Truncates. Throws ModelError for a divisor of 0.
  friend Dim operator/(const Dim& a, const Dim& b);
  /// Nothing if the two conflict.
  friend std::optional<Dim> broadcast(const Dim& a, const Dim& b);
  friend std::string to_text(const Dim& dim);

 private:
  struct Symbol;
  using Symbols = std::vector<std::shared_ptr<const Symbol>>;  // Sorted.
  Dim(int64_t factor, Symbols symbols);
  const Symbols& symbols() const;
  const Symbol* as_symbol() const;

  int64_t factor_;
  std::shared_ptr<const Symbols> symbols_;
};

using Dims = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
/// Nothing unless every size is a number.
std::optional<Shape> to_shape(const Dims& dims);
/// `rank` fresh symbols.
Dims unknown_dims(size_t rank);
/// NumPy's broadcast, or nothing if the shapes conflict.
std::optional<Dims> broadcast(const Dims& a, const Dims& b);
/// True when `from` certainly broadcasts to `to` without widening it.
bool broadcasts_into(const Dims& from, const Dims& to);

}  // namespace twinrun
