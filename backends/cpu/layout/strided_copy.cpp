#include "backends/cpu/layout/strided_copy.h"

#include <bit>
#include <cstring>
#include <span>

#include "backends/cpu/simd/rows.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

template <size_t Width>
void copy_apart(const StridedLoop& loop, std::byte* to, const std::byte* from) {
  using Element = std::array<std::byte, Width>;
  loop.for_each_block(2, [&](const StridedLoop::Offsets& at, int64_t length, int64_t rows) {
    StridedLoop::Axis inner{length, loop.steps()}, outer{rows, loop.row_strides()};
    if (constexpr int64_t kShortRun = 4; length <= kShortRun && rows > length) std::swap(inner, outer);
    const int64_t to_step = inner.strides[0], from_step = inner.strides[1];
    for (int64_t row = 0; row < outer.size; ++row) {
      Element* target = reinterpret_cast<Element*>(to) + at[0] + row * outer.strides[0];
      const Element* source = reinterpret_cast<const Element*>(from) + at[1] + row * outer.strides[1];
      if (to_step == 1 && from_step == 0) {
        std::fill_n(target, inner.size, Element(*source));
        continue;
      }
      for (int64_t i = 0; i < inner.size; ++i) target[i * to_step] = source[i * from_step];
    }
  });
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const Shape& to_strides, const Shape& from_strides, size_t width)
    : loop_(shape, {to_strides, from_strides}), given_width_(static_cast<int64_t>(width)) {
  take_short_runs_as_elements();
  const auto& axes = loop_.axes();
  const auto across = std::ranges::find(axes, 1, [](const StridedLoop::Axis& axis) { return axis.strides[1]; });
  if (width_ != sizeof(float) || loop_.steps()[0] != 1 || loop_.steps()[1] <= 1 || across == axes.end()) return;
  Shape planes, to_planes, from_planes;
  for (auto axis = axes.begin(); axis + 1 != axes.end(); ++axis) {
    if (axis == across) continue;
    planes.push_back(axis->size);
    to_planes.push_back(axis->strides[0]);
    from_planes.push_back(axis->strides[1]);
  }
  transposition_ = {StridedLoop(planes, {to_planes, from_planes}), *across};
}

void StridedCopy::take_short_runs_as_elements() {
  constexpr int64_t kMostWidth = 16;
  const auto& axes = loop_.axes();
  const int64_t length = axes.back().size;
  if (axes.size() == 1 || loop_.steps()[0] != 1 || loop_.steps()[1] != 1 || width_ * length > kMostWidth ||
      !std::has_single_bit(static_cast<uint64_t>(length)))
    return;
  Shape shape, to, from;
  for (const StridedLoop::Axis& axis : std::span(axes).first(axes.size() - 1)) {
    if (axis.strides[0] % length != 0 || axis.strides[1] % length != 0) return;
    shape.push_back(axis.size);
    to.push_back(axis.strides[0] / length);
    from.push_back(axis.strides[1] / length);
  }
  loop_ = {shape, {to, from}};
  width_ *= length;
}

bool StridedCopy::is_contiguous() const {
  return loop_.axes().size() == 1 && loop_.steps()[0] == 1 && loop_.steps()[1] == 1;
}

void StridedCopy::transpose(float* to, const float* from) const {
  // Each task takes a block small enough for the first-level cache.
  constexpr int64_t kBlock = 4096, kLeastSide = 64;
  const auto& [planes, across] = *transposition_;
  const int64_t rows = loop_.axes().back().size, from_stride = loop_.steps()[1], to_stride = across.strides[0];
  const int64_t height = std::max(kLeastSide, kBlock / across.size / 16 * 16),
                width = std::max(kLeastSide, kBlock / rows / 16 * 16);
  const int64_t down = ceil_div(rows, height), along = ceil_div(across.size, width);
  parallel_for(planes.size() * down * along, std::min(height, rows) * std::min(width, across.size),
               [&](int64_t begin, int64_t end) {
                 for (int64_t task = begin; task < end; ++task) {
                   const StridedLoop::Offsets at = planes.offsets_of(task / down / along);
                   const int64_t row = task % down * height, column = task / down % along * width;
                   simd::transpose(from + at[1] + row * from_stride + column, from_stride,
                                   to + at[0] + column * to_stride + row, to_stride, std::min(height, rows - row),
                                   std::min(width, across.size - column));
                 }
               });
}

void StridedCopy::operator()(void* to, const void* from, int64_t to_offset, int64_t from_offset) const {
  if (loop_.size() == 0) return;
  std::byte* target = static_cast<std::byte*>(to) + to_offset * given_width_;
  const std::byte* source = static_cast<const std::byte*>(from) + from_offset * given_width_;
  if (transposition_) return transpose(reinterpret_cast<float*>(target), reinterpret_cast<const float*>(source));
  if (loop_.steps()[0] == 1 && loop_.steps()[1] == 1) {
    constexpr int64_t kShortRun = 256;
    if (width_ == sizeof(float) && loop_.axes().back().size <= kShortRun) {
      return loop_.for_each_block(1, [&](const StridedLoop::Offsets& at, int64_t length, int64_t rows) {
        simd::copy_rows(reinterpret_cast<const float*>(source) + at[1], loop_.row_strides()[1],
                        reinterpret_cast<float*>(target) + at[0], loop_.row_strides()[0], rows, length);
      });
    }
    return loop_.for_each_run(1, [&](const StridedLoop::Offsets& at, int64_t length) {
      std::memcpy(target + at[0] * width_, source + at[1] * width_, length * width_);
    });
  }
  switch (width_) {
    case 1: return copy_apart<1>(loop_, target, source);
    case 2: return copy_apart<2>(loop_, target, source);
    case 4: return copy_apart<4>(loop_, target, source);
    case 8: return copy_apart<8>(loop_, target, source);
    default: return copy_apart<16>(loop_, target, source);
  }
}

}  // namespace twinrun::cpu
