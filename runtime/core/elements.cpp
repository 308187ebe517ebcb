#include "runtime/core/elements.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/core/dtype.h"
#include "runtime/core/minifloat.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr double kTwoTo63 = 0x1p63;

template <class T>
const T* begin_of(const Tensor& tensor) {
  return static_cast<const T*>(tensor.data());
}
template <class T>
T* begin_of(Tensor& tensor) {
  return static_cast<T*>(tensor.data());
}

void require_numeric(DType dtype) {
  if ((kString | kComplex).contains(dtype)) throw ModelError(message("expected real numbers, but got {}", dtype));
}

void require_count(const Tensor& tensor, size_t count) {
  if (count != static_cast<size_t>(tensor.size())) {
    throw Error(message("{} values do not fill a tensor of shape {}", count, tensor.shape()));
  }
}

int64_t truncated(double value) {
  if (std::isnan(value)) return 0;
  if (value >= kTwoTo63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::max(value, -kTwoTo63));
}

uint64_t truncated_unsigned(double value) {
  if (value >= 2 * kTwoTo63) return std::numeric_limits<uint64_t>::max();
  return value >= kTwoTo63 ? static_cast<uint64_t>(value) : truncated(value);
}

}  // namespace

uint64_t get_bits(const Tensor& tensor, int64_t position) {
  switch (const int width = bit_width(tensor.dtype())) {
    case 8: return begin_of<uint8_t>(tensor)[position];
    case 16: return begin_of<uint16_t>(tensor)[position];
    case 32: return begin_of<uint32_t>(tensor)[position];
    case 64: return begin_of<uint64_t>(tensor)[position];
    case 2:
    case 4: return (begin_of<uint8_t>(tensor)[position * width / 8] >> (position * width % 8)) & ((1U << width) - 1);
    default: throw ModelError(message("{} has no bit pattern of up to 64 bits", tensor.dtype()));
  }
}

void set_bits(Tensor& tensor, int64_t position, uint64_t bits) {
  switch (const int width = bit_width(tensor.dtype())) {
    case 8: begin_of<uint8_t>(tensor)[position] = bits; break;
    case 16: begin_of<uint16_t>(tensor)[position] = bits; break;
    case 32: begin_of<uint32_t>(tensor)[position] = bits; break;
    case 64: begin_of<uint64_t>(tensor)[position] = bits; break;
    case 2:
    case 4: {
      uint8_t& byte = begin_of<uint8_t>(tensor)[position * width / 8];
      const int64_t shift = position * width % 8;
      const uint64_t mask = ((1U << width) - 1) << shift;
      byte = (byte & ~mask) | ((bits << shift) & mask);
      break;
    }
    default: throw ModelError(message("{} has no bit pattern of up to 64 bits", tensor.dtype()));
  }
}

double get_double(const Tensor& tensor, int64_t position) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::f32) return begin_of<float>(tensor)[position];
  if (dtype == DType::f64) return begin_of<double>(tensor)[position];
  if (dtype == DType::u64) return static_cast<double>(get_bits(tensor, position));
  if (is_float(dtype)) return decode_minifloat(dtype, get_bits(tensor, position));
  return static_cast<double>(get_int(tensor, position));
}

int64_t get_int(const Tensor& tensor, int64_t position) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::i64) return begin_of<int64_t>(tensor)[position];
  if (is_float(dtype)) return truncated(get_double(tensor, position));
  require_numeric(dtype);
  const uint64_t bits = get_bits(tensor, position);
  if (dtype == DType::boolean) return bits != 0 ? 1 : 0;
  const int spare = is_unsigned(dtype) ? 0 : 64 - bit_width(dtype);
  return static_cast<int64_t>(bits << spare) >> spare;
}

void set_double(Tensor& tensor, int64_t position, double value) {
  switch (const DType dtype = tensor.dtype()) {
    case DType::f32: begin_of<float>(tensor)[position] = static_cast<float>(value); break;
    case DType::f64: begin_of<double>(tensor)[position] = value; break;
    case DType::boolean: set_bits(tensor, position, value != 0 ? 1 : 0); break;
    case DType::u64: set_bits(tensor, position, truncated_unsigned(value)); break;
    default:
      require_numeric(dtype);
      set_bits(tensor, position, is_float(dtype) ? encode_minifloat(dtype, value) : truncated(value));
  }
}

void set_int(Tensor& tensor, int64_t position, int64_t value) {
  if (is_integer(tensor.dtype())) {
    set_bits(tensor, position, value);
  } else if (tensor.dtype() == DType::f32) {
    begin_of<float>(tensor)[position] = static_cast<float>(value);
  } else {
    set_double(tensor, position, static_cast<double>(value));
  }
}

std::vector<double> to_doubles(const Tensor& tensor) {
  if (tensor.dtype() == DType::f32) return {begin_of<float>(tensor), begin_of<float>(tensor) + tensor.size()};
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = get_double(tensor, i);
  return values;
}

std::vector<int64_t> to_ints(const Tensor& tensor) {
  std::vector<int64_t> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = get_int(tensor, i);
  return values;
}

void store(Tensor& tensor, std::span<const double> values) {
  require_count(tensor, values.size());
  if (tensor.dtype() == DType::f32) {
    std::ranges::copy(values, begin_of<float>(tensor));
    return;
  }
  for (int64_t i = 0; i < tensor.size(); ++i) set_double(tensor, i, values[i]);
}

void store(Tensor& tensor, std::span<const int64_t> values) {
  require_count(tensor, values.size());
  for (int64_t i = 0; i < tensor.size(); ++i) set_int(tensor, i, values[i]);
}

Tensor tensor_from(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor tensor = TensorStorage::uninitialized(dtype, std::move(shape));
  store(tensor, values);
  return tensor;
}

Tensor tensor_from_ints(DType dtype, Shape shape, const std::vector<int64_t>& values) {
  Tensor tensor = TensorStorage::uninitialized(dtype, std::move(shape));
  store(tensor, values);
  return tensor;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = TensorStorage::uninitialized(dtype, tensor.shape());
  const bool through_double = is_float(tensor.dtype()) || (tensor.dtype() == DType::u64 && is_float(dtype));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (through_double) {
      set_double(result, i, get_double(tensor, i));
    } else {
      set_int(result, i, get_int(tensor, i));
    }
  }
  return result;
}

void copy_elements(Tensor& to, int64_t to_position, const Tensor& from, int64_t from_position, int64_t count) {
  if (to.dtype() != from.dtype()) throw ModelError(message("expected {}, but got {}", to.dtype(), from.dtype()));
  if (count == 0) return;
  if (const size_t width = byte_width(from.dtype()); width > 0) {
    std::memcpy(begin_of<char>(to) + to_position * width, begin_of<char>(from) + from_position * width, count * width);
  } else if (from.dtype() == DType::string) {
    std::copy_n(begin_of<std::string>(from) + from_position, count, begin_of<std::string>(to) + to_position);
  } else {
    for (int64_t i = 0; i < count; ++i) set_bits(to, to_position + i, get_bits(from, from_position + i));
  }
}

void copy_strided(Tensor& to, const Shape& shape, const Tensor& from, int64_t offset, const Shape& strides) {
  if (element_count(shape) == 0) return;
  const int64_t length = shape.empty() ? 1 : shape.back();
  const int64_t step = shape.empty() ? 1 : strides.back();
  const Shape rows(shape.begin(), shape.end() - (shape.empty() ? 0 : 1));
  const bool floats = to.dtype() == DType::f32 && from.dtype() == DType::f32;
  Shape index(rows.size(), 0);
  int64_t written = 0;
  do {
    int64_t start = offset;
    for (size_t axis = 0; axis < rows.size(); ++axis) start += index[axis] * strides[axis];
    if (step == 1) {
      copy_elements(to, written, from, start, length);
    } else if (floats) {
      for (int64_t i = 0; i < length; ++i) begin_of<float>(to)[written + i] = begin_of<float>(from)[start + i * step];
    } else {
      for (int64_t i = 0; i < length; ++i) copy_elements(to, written + i, from, start + i * step);
    }
    written += length;
  } while (next_index(index, rows));
}

Tensor transposed(const Tensor& tensor, const std::vector<int64_t>& permutation) {
  const Shape own_strides = strides_of(tensor.shape());
  Shape shape, strides;
  for (int64_t axis : permutation) {
    shape.push_back(tensor.shape().at(axis));
    strides.push_back(own_strides[axis]);
  }
  Tensor result = TensorStorage::uninitialized(tensor.dtype(), shape);
  copy_strided(result, shape, tensor, 0, strides);
  return result;
}

Tensor broadcast_to(const Tensor& tensor, const Shape& shape) {
  const Shape& own = tensor.shape();
  const auto fits = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  if (own.size() > shape.size() || !std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits)) {
    throw ModelError(message("the shape {} does not broadcast to {}", own, shape));
  }
  if (tensor.size() == element_count(shape)) return tensor.reshaped(shape);
  Tensor result = TensorStorage::uninitialized(tensor.dtype(), shape);
  copy_strided(result, shape, tensor, 0, broadcast_strides(own, shape));
  return result;
}

}  // namespace twinrun
