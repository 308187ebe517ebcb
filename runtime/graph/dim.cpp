#include "runtime/graph/dim.h"

#include <algorithm>
#include <iterator>

#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

struct Dim::Symbol {
  std::string name;
  // For the result of a broadcast, the sizes that went into it. It lets a rewrite see that a residual cannot widen.
  Dims absorbed;
};

namespace {
constexpr size_t kMostAbsorbed = 32;
}

Dim::Dim(int64_t factor, Symbols symbols) : factor_(factor) {
  if (factor != 0 && !symbols.empty()) symbols_ = std::make_shared<const Symbols>(std::move(symbols));
}

Dim Dim::symbol(std::string name) { return {1, {std::make_shared<const Symbol>(std::move(name), Dims{})}}; }

const Dim::Symbols& Dim::symbols() const {
  static const Symbols none;
  return symbols_ ? *symbols_ : none;
}

const Dim::Symbol* Dim::as_symbol() const {
  return factor_ == 1 && symbols().size() == 1 ? symbols()[0].get() : nullptr;
}

std::string Dim::name() const { return as_symbol() != nullptr ? as_symbol()->name : ""; }

bool Dim::operator==(const Dim& other) const {
  return factor_ == other.factor_ && (symbols_ == other.symbols_ || symbols() == other.symbols());
}

bool Dim::absorbs(const Dim& other) const {
  if (*this == other || other == 1) return true;
  const Symbol* own = as_symbol();
  return own != nullptr && std::ranges::find(own->absorbed, other) != own->absorbed.end();
}

Dim operator*(const Dim& a, const Dim& b) {
  Dim::Symbols symbols;
  std::ranges::merge(a.symbols(), b.symbols(), std::back_inserter(symbols));
  if (symbols.size() > kMostAbsorbed) return Dim::symbol();
  return {checked_multiply(a.factor_, b.factor_), std::move(symbols)};
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  if (a.symbols() != b.symbols()) return Dim::symbol();
  return {checked_add(a.factor_, b.factor_), a.symbols()};
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator/(const Dim& a, const Dim& b) {
  if (b == 0) throw ModelError("a size is divided by zero");
  if (b == -1) return a * -1;
  if (a.is_number() && b.is_number()) return a.factor_ / b.factor_;
  if (b.factor_ < 0 || a.factor_ % b.factor_ != 0 || !std::ranges::includes(a.symbols(), b.symbols())) {
    return Dim::symbol();
  }
  Dim::Symbols rest;
  std::ranges::set_difference(a.symbols(), b.symbols(), std::back_inserter(rest));
  return {a.factor_ / b.factor_, std::move(rest)};
}

std::optional<Dim> broadcast(const Dim& a, const Dim& b) {
  if (a.absorbs(b)) return a;
  if (b.absorbs(a)) return b;
  if (a.conflicts_with(b)) return std::nullopt;
  if (a.is_number()) return a;
  if (b.is_number()) return b;
  Dims absorbed{a, b};
  for (const Dim::Symbol* part : {a.as_symbol(), b.as_symbol()}) {
    if (part != nullptr) absorbed.insert(absorbed.end(), part->absorbed.begin(), part->absorbed.end());
  }
  if (absorbed.size() > kMostAbsorbed) return Dim::symbol();
  return Dim(1, {std::make_shared<const Dim::Symbol>("", std::move(absorbed))});
}

std::string to_text(const Dim& dim) {
  std::vector<std::string> parts;
  if (dim.is_number() || dim.factor_ != 1) parts.push_back(std::to_string(dim.factor_));
  for (const auto& symbol : dim.symbols()) {
    if (symbol->name.empty()) return "?";
    parts.push_back(symbol->name);
  }
  return join(parts, "*");
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::optional<Shape> to_shape(const Dims& dims) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim& dim : dims) {
    if (!dim.is_number()) return std::nullopt;
    shape.push_back(dim.number());
  }
  return shape;
}

Dims unknown_dims(size_t rank) {
  Dims dims(rank);
  for (Dim& dim : dims) dim = Dim::symbol();
  return dims;
}

std::optional<Dims> broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::optional<Dim> dim = broadcast(a[a.size() - back], b[b.size() - back]);
    if (!dim) return std::nullopt;
    result[result.size() - back] = *dim;
  }
  return result;
}

bool broadcasts_into(const Dims& from, const Dims& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Dim& small, const Dim& large) { return large.absorbs(small); });
}

}  // namespace twinrun
