// How a kernel finds its elements. Shapes are arguments, so that a program serves them all.
#pragma once

#include "handles.h"

namespace twinrun::opencl {

using plugin::Sizes;

inline constexpr int kMostRank = 8;

/// The elements that a kernel goes through, and where one operand has them.
struct Space {
  cl_int count, rank;
  std::array<cl_int, kMostRank> size;
};
struct View {
  cl_int offset;
  std::array<cl_int, kMostRank> stride;
};

/// Declares both in OpenCL C, with `place(space, view, i)` and `broadcast(space, repeated, i)`.
extern const std::string kIndexing;

/// A tensor seen through strides, in elements.
struct Strided {
  void* buffer;
  Sizes strides;
  int64_t offset = 0;
};

/// Joins the axes that follow each other in every operand.
std::pair<Space, std::vector<View>> walk(const Sizes& sizes, const std::vector<Strided>& operands);

/// For operands that broadcast to `sizes`: a bit for each axis along which one is repeated.
std::pair<Space, std::vector<cl_uint>> broadcast(const Sizes& sizes, const std::vector<Sizes>& operands);

/// Throws for a number that a kernel's indices cannot hold.
cl_int narrow(int64_t number);
int64_t product(const Sizes& sizes, size_t first = 0, size_t last = SIZE_MAX);
Sizes strides_of(const Sizes& sizes);
/// Strides that read a dense tensor as if it had been broadcast to `rank` axes.
Sizes broadcast_strides(const Sizes& sizes, size_t rank);
/// The shape with which a vector broadcasts along axis 1.
Sizes along_channels(int64_t channels, int rank);

inline int64_t from_front(int64_t axis, int rank) { return axis < 0 ? axis + rank : axis; }

}  // namespace twinrun::opencl
