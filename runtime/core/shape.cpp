#include "runtime/core/shape.h"

#include "runtime/core/dtype.h"
#include "runtime/core/text.h"
#include "runtime/core/watch.h"
#include "twinrun/error.h"

namespace twinrun {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw ModelError(message("the size {} + {} is too large", a, b));
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw ModelError(message("the size {} x {} is too large", a, b));
  return product;
}

int64_t element_count(std::span<const int64_t> sizes) {
  // Empty axes are set aside, so that no stride of an empty tensor can overflow either.
  int64_t count = 1;
  bool empty = false;
  for (int64_t size : sizes) {
    if (size < 0) throw ModelError(message("the shape [{}] has a negative size", join(sizes)));
    empty = empty || size == 0;
    if (size > 0) count = checked_multiply(count, size);
  }
  return empty ? 0 : count;
}

size_t storage_bytes(DType dtype, const Shape& shape) {
  return ceil_div(checked_multiply(element_count(shape), bit_width(dtype)), 8);
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  Shape strides(to.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    const int64_t size = from[from.size() - back];
    if (size != 1) strides[to.size() - back] = stride;
    stride *= size;
  }
  return strides;
}

Shape unravel(int64_t position, const Shape& shape) {
  Shape index(shape.size(), 0);
  for (size_t axis = shape.size(); axis-- > 0 && position > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

bool next_index(Shape& index, const Shape& shape) {
  // The interpreter's longest loops all come by here.
  thread_local uint16_t calls = 0;
  if (++calls == 0) check_limits();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

AxisSplit split_at(const Shape& shape, int axis) {
  return {element_count(shape, 0, axis), shape[axis], element_count(shape, axis + 1, shape.size())};
}

}  // namespace twinrun
