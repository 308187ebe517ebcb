#include "serializer/onnx/tensor_proto.h"

#include <charconv>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "serializer/bools.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

void require_count(int64_t actual, int64_t expected, std::string_view unit, DType dtype, const Shape& shape) {
  if (actual != expected)
    throw ModelError(message("{}{} needs {} {}, but it has {}", dtype, shape, expected, unit, actual));
}

size_t parse_size(const std::string& key, const std::string& text) {
  size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw ModelError(message("the {} of its external data is '{}', which is no size", key, text));
  }
  return size;
}

/// For a field whose entries have the very bytes of the elements.
template <class Field>
Tensor copy_field(const Field& field, DType dtype, const Shape& shape) {
  require_count(field.size(), storage_bytes(dtype, shape) / sizeof(field[0]), "values", dtype, shape);
  return Tensor::borrow(dtype, shape, field.data()).clone();
}

/// For a field whose entries are wider than the elements. Packed types have one byte in each entry.
template <class Field>
Tensor narrow_field(const Field& field, DType dtype, const Shape& shape) {
  const bool packed = bit_width(dtype) < 8;
  const int64_t count = packed ? static_cast<int64_t>(storage_bytes(dtype, shape)) : element_count(shape);
  require_count(field.size(), count, "values", dtype, shape);
  Tensor tensor(dtype, shape);
  Tensor units = packed ? Tensor::borrow(DType::u8, {count}, tensor.data()) : tensor;
  for (int i = 0; i < field.size(); ++i) set_bits(units, i, field[i]);
  return tensor;
}

Tensor take_unnamed(onnx::TensorProto& proto, const ExternalData& external) {
  const DType dtype = dtype_from_number(proto.data_type());
  if (dtype == DType::undefined)
    throw ModelError(message("its element type, number {}, is unknown", proto.data_type()));
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (dtype == DType::string) {
    require_count(proto.string_data_size(), element_count(shape), "values", dtype, shape);
    return Tensor::of(shape, std::vector<std::string>(proto.string_data().begin(), proto.string_data().end()));
  }
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return external.read(location_of(proto), dtype, shape);
  if (!proto.raw_data().empty()) {
    require_count(std::ssize(proto.raw_data()), storage_bytes(dtype, shape), "bytes", dtype, shape);
    const std::shared_ptr<const std::string> bytes(proto.release_raw_data());
    return Tensor::borrow(dtype, shape, bytes->data(), bytes);
  }
  switch (dtype) {
    case DType::f32:
    case DType::c64: return copy_field(proto.float_data(), dtype, shape);
    case DType::f64:
    case DType::c128: return copy_field(proto.double_data(), dtype, shape);
    case DType::i64: return copy_field(proto.int64_data(), dtype, shape);
    case DType::u32:
    case DType::u64: return narrow_field(proto.uint64_data(), dtype, shape);
    default: return narrow_field(proto.int32_data(), dtype, shape);
  }
}

}  // namespace

ExternalLocation location_of(const onnx::TensorProto& proto) {
  ExternalLocation location;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location.file = entry.value();
    if (entry.key() == "offset") location.offset = parse_size(entry.key(), entry.value());
    if (entry.key() == "length") location.length = parse_size(entry.key(), entry.value());
  }
  return location;
}

Tensor take_tensor(onnx::TensorProto& proto, const ExternalData& external) {
  try {
    return with_valid_bools(take_unnamed(proto, external));
  } catch (const FileError& error) {
    throw FileError(message("tensor '{}': {}", proto.name(), error.what()));
  } catch (const StoppedError&) {
    throw;
  } catch (const Error& error) {
    throw ModelError(message("tensor '{}': {}", proto.name(), error.what()));
  }
}

Tensor take_tensor(onnx::SparseTensorProto& proto, const ExternalData& external) {
  const Tensor values = take_tensor(*proto.mutable_values(), external);
  const Tensor indices = take_tensor(*proto.mutable_indices(), external);
  Tensor dense(values.dtype(), Shape(proto.dims().begin(), proto.dims().end()));
  // Indices are either positions, or rows of coordinates.
  const Shape bounds = indices.rank() == 2 ? dense.shape() : Shape{dense.size()};
  const auto fail = [&] {
    throw ModelError(
        message("sparse tensor '{}': its indices do not fit its values or its shape", proto.values().name()));
  };
  if (indices.size() != values.size() * std::ssize(bounds)) fail();
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (int64_t bound : bounds) {
      const int64_t index = get_int(indices, next++);
      if (index < 0 || index >= bound) fail();
      position = position * bound + index;
    }
    copy_elements(dense, position, values, i);
  }
  return dense;
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  for (int64_t size : tensor.shape()) proto.add_dims(size);
  if (tensor.dtype() == DType::string) {
    for (const std::string& text : tensor.values<std::string>()) proto.add_string_data(text);
  } else {
    proto.set_raw_data(std::string(static_cast<const char*>(tensor.data()), tensor.byte_size()));
  }
}

}  // namespace twinrun
