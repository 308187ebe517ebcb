#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace twinrun {

/// Element types, numbered as in ONNX. The 4-bit and 2-bit types are packed, first element in the lowest bits.
enum class DType : uint8_t {
  undefined = 0,
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  string = 8,  ///< Elements are std::string.
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  c64 = 14,
  c128 = 15,
  bf16 = 16,
  f8e4m3fn = 17,
  f8e4m3fnuz = 18,
  f8e5m2 = 19,
  f8e5m2fnuz = 20,
  u4 = 21,
  i4 = 22,
  f4e2m1 = 23,
  f8e8m0 = 24,
  u2 = 25,
  i2 = 26,
};

/// The name that NumPy gives the type, such as "float32".
std::string_view name_of(DType dtype);

/// The element type of a C++ type.
template <class T>
inline constexpr DType dtype_of = DType::undefined;
// clang-format off
template <> inline constexpr DType dtype_of<float> = DType::f32;
template <> inline constexpr DType dtype_of<double> = DType::f64;
template <> inline constexpr DType dtype_of<int8_t> = DType::i8;
template <> inline constexpr DType dtype_of<int16_t> = DType::i16;
template <> inline constexpr DType dtype_of<int32_t> = DType::i32;
template <> inline constexpr DType dtype_of<int64_t> = DType::i64;
template <> inline constexpr DType dtype_of<uint8_t> = DType::u8;
template <> inline constexpr DType dtype_of<uint16_t> = DType::u16;
template <> inline constexpr DType dtype_of<uint32_t> = DType::u32;
template <> inline constexpr DType dtype_of<uint64_t> = DType::u64;
template <> inline constexpr DType dtype_of<bool> = DType::boolean;
template <> inline constexpr DType dtype_of<std::string> = DType::string;
// clang-format on

using Shape = std::vector<int64_t>;

/// A dense, row-major array. Copies of a Tensor share their elements; `clone` makes separate ones.
class Tensor {
 public:
  Tensor() = default;

  /// A tensor of zeros, or of empty strings.
  Tensor(DType dtype, Shape shape);

  /// A tensor that holds a copy of `values`.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>, std::move(shape));
    tensor.require_size(values.size());
    std::copy(values.begin(), values.end(), tensor.values<T>().begin());
    return tensor;
  }

  /// Uses the caller's memory without a copy. Either that memory outlives the tensor, or `owner` keeps it alive.
  /// A run never writes to its inputs.
  static Tensor borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t byte_size() const;

  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements. Throws UsageError unless T is the tensor's type.
  template <class T>
  std::span<T> values() {
    require_dtype(dtype_of<T>);
    return {static_cast<T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    require_dtype(dtype_of<T>);
    return {static_cast<const T*>(data_), static_cast<size_t>(size_)};
  }

  /// The same elements, shared, under another shape.
  Tensor reshaped(Shape shape) const;
  Tensor clone() const;

 private:
  friend struct TensorStorage;
  void require_dtype(DType wanted) const;
  void require_size(size_t count) const;

  DType dtype_ = DType::undefined;
  Shape shape_;
  int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace twinrun
#pragma GCC visibility pop
