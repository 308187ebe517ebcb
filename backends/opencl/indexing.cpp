#include "indexing.h"

#include <limits>

namespace twinrun::opencl {

const std::string kIndexing = R"(
typedef struct { int count, rank, size[8]; } Space;
typedef struct { int offset, stride[8]; } View;

int place(Space space, View view, int i) {
  int at = view.offset;
  for (int axis = space.rank - 1; axis > 0; i /= space.size[axis--]) at += i % space.size[axis] * view.stride[axis];
  return at + i * view.stride[0];
}

int broadcast(Space space, uint repeated, int i) {
  if (repeated == 0) return i;
  if (repeated + 1 == 1u << space.rank) return 0;
  int at = 0;
  for (int axis = space.rank - 1, step = 1; axis >= 0; i /= space.size[axis--]) {
    if (repeated >> axis & 1) continue;
    at += i % space.size[axis] * step;
    step *= space.size[axis];
  }
  return at;
}

float larger(float a, float b) { return a > b || isnan(a) ? a : b; }
float smaller(float a, float b) { return a < b || isnan(a) ? a : b; }
)";

std::pair<Space, std::vector<View>> walk(const Sizes& sizes, const std::vector<Strided>& operands) {
  Space space{.count = narrow(product(sizes))};
  std::vector<View> views(operands.size());
  for (size_t axis = 0; axis < sizes.size() && space.count > 0; ++axis) {
    if (sizes[axis] == 1) continue;
    bool joins = space.rank > 0;
    for (size_t i = 0; joins && i < views.size(); ++i)
      joins = views[i].stride[space.rank - 1] == operands[i].strides[axis] * sizes[axis];
    require(joins || space.rank < kMostRank, "a tensor has too many axes");
    if (!joins) space.size[space.rank++] = 1;
    space.size[space.rank - 1] *= narrow(sizes[axis]);
    for (size_t i = 0; i < views.size(); ++i) views[i].stride[space.rank - 1] = narrow(operands[i].strides[axis]);
  }
  for (size_t i = 0; i < views.size() && space.count > 0; ++i) views[i].offset = narrow(operands[i].offset);
  return {space, views};
}

std::pair<Space, std::vector<cl_uint>> broadcast(const Sizes& sizes, const std::vector<Sizes>& operands) {
  std::vector<Strided> strided;
  strided.reserve(operands.size());
  for (const Sizes& operand : operands) strided.push_back({nullptr, broadcast_strides(operand, sizes.size())});
  const auto [space, views] = walk(sizes, strided);
  std::vector<cl_uint> repeated(views.size());
  for (size_t i = 0; i < views.size(); ++i) {
    for (int axis = 0; axis < space.rank; ++axis) repeated[i] |= (views[i].stride[axis] == 0 ? 1U : 0U) << axis;
  }
  return {space, repeated};
}

cl_int narrow(int64_t number) {
  require(std::abs(number) < std::numeric_limits<cl_int>::max() / 2, "a tensor has 2^30 elements or more");
  return static_cast<cl_int>(number);
}

int64_t product(const Sizes& sizes, size_t first, size_t last) {
  int64_t count = 1;
  for (size_t axis = first; axis < std::min(last, sizes.size()); ++axis) count *= sizes[axis];
  return count;
}

Sizes strides_of(const Sizes& sizes) {
  Sizes strides(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) strides[axis] = product(sizes, axis + 1);
  return strides;
}

Sizes broadcast_strides(const Sizes& sizes, size_t rank) {
  Sizes strides(rank);
  for (size_t back = 1; back <= std::min(rank, sizes.size()); ++back)
    strides[rank - back] = sizes[sizes.size() - back] == 1 ? 0 : product(sizes, sizes.size() - back + 1);
  return strides;
}

Sizes along_channels(int64_t channels, int rank) {
  Sizes sizes(std::max(rank - 1, 1), 1);
  sizes[0] = channels;
  return sizes;
}

}  // namespace twinrun::opencl
