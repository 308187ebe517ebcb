#include "strides.h"

namespace twinrun::gpu {

Strides Strides::dense(const Sizes& sizes) {
  Strides result{sizes, Sizes(sizes.size())};
  for (size_t axis = 0; axis < sizes.size(); ++axis) result.steps[axis] = product(sizes, axis + 1);
  return result;
}

Strides Strides::permuted(const Sizes& permutation) const {
  Strides result = *this;
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    const int64_t from = from_front(permutation[axis], static_cast<int>(rank()));
    result.sizes[axis] = sizes[from];
    result.steps[axis] = steps[from];
  }
  return result;
}

Strides Strides::broadcast_to(const Sizes& wider) const {
  Strides result{wider, Sizes(wider.size()), offset};
  for (size_t back = 1; back <= std::min(wider.size(), rank()); ++back)
    result.steps[wider.size() - back] = sizes[rank() - back] == 1 ? 0 : steps[rank() - back];
  return result;
}

std::optional<Strides> Strides::reshaped(const Sizes& other) const {
  if (product(other) == 0) return dense(other);
  Strides runs = joined(), result{other, Sizes(other.size()), offset};
  // Each new axis must take a whole factor of the innermost run that is left.
  for (size_t axis = other.size(); axis-- > 0;) {
    if (other[axis] == 1) continue;
    if (runs.sizes.back() % other[axis] != 0) return std::nullopt;
    result.steps[axis] = runs.steps.back();
    runs.steps.back() *= other[axis];
    if ((runs.sizes.back() /= other[axis]) == 1) runs = runs.axes(0, runs.rank() - 1);
  }
  return result;
}

Strides Strides::axes(size_t first, size_t last) const {
  const auto part = [&](const Sizes& all) {
    const std::span kept = std::span(all).subspan(first, last - first);
    return Sizes(kept.begin(), kept.end());
  };
  return {part(sizes), part(steps)};
}

Strides Strides::joined() const {
  Strides result{.offset = offset};
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (result.rank() > 0 && result.steps.back() == steps[axis] * sizes[axis]) {
      result.sizes.back() *= sizes[axis];
      result.steps.back() = steps[axis];
    } else {
      result.sizes.push_back(sizes[axis]);
      result.steps.push_back(steps[axis]);
    }
  }
  return result;
}

int64_t product(const Sizes& sizes, size_t first, size_t last) {
  int64_t count = 1;
  for (size_t axis = first; axis < std::min(last, sizes.size()); ++axis) count *= sizes[axis];
  return count;
}

Sizes along_channels(int64_t channels, int rank) {
  Sizes sizes(std::max(rank - 1, 1), 1);
  sizes[0] = channels;
  return sizes;
}

}  // namespace twinrun::gpu
