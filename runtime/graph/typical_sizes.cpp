#include "runtime/graph/typical_sizes.h"

#include <algorithm>
#include <cmath>

#include "runtime/core/shape.h"

namespace twinrun {
namespace {

/// Among fewer, the median is too often an element whose terms have cancelled.
constexpr size_t kFewestInSlice = 5;

void add_magnitudes(std::span<const double> values, std::vector<double>& magnitudes) {
  for (const double x : values) {
    if (x != 0 && std::isfinite(x)) magnitudes.push_back(std::abs(x));
  }
}

double lower_median(std::vector<double>& values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

std::vector<double> typical_sizes(std::span<const double> values, const Shape& shape) {
  std::vector<double> magnitudes;
  add_magnitudes(values, magnitudes);
  std::vector<double> sizes(values.size(), lower_median(magnitudes));
  for (size_t axis = 0; axis < shape.size() && !values.empty(); ++axis) {
    const int64_t length = shape[axis], inner = element_count(shape, axis + 1, shape.size());
    for (int64_t index = 0; index < length && length > 1; ++index) {
      magnitudes.clear();
      for (int64_t first = index * inner; first < std::ssize(values); first += length * inner)
        add_magnitudes(values.subspan(first, inner), magnitudes);
      if (magnitudes.size() < kFewestInSlice) continue;
      const double median = lower_median(magnitudes);
      for (int64_t first = index * inner; first < std::ssize(values); first += length * inner) {
        for (double& size : std::span(sizes).subspan(first, inner)) size = std::min(size, median);
      }
    }
  }
  return sizes;
}

}  // namespace twinrun
