// Facts about element types.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "twinrun/tensor.h"

namespace twinrun {

inline constexpr int kDTypeCount = static_cast<int>(DType::i2) + 1;

class TypeSet {
 public:
  constexpr TypeSet(std::initializer_list<DType> members) {
    for (DType member : members) mask_ |= 1U << static_cast<int>(member);
  }
  constexpr bool contains(DType dtype) const { return ((mask_ >> static_cast<int>(dtype)) & 1U) != 0; }
  constexpr bool contains(TypeSet other) const { return (mask_ & other.mask_) == other.mask_; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.mask_ |= mask_;
    return other;
  }

 private:
  uint32_t mask_ = 0;
};

inline constexpr TypeSet kFloats{DType::f16, DType::bf16, DType::f32, DType::f64};
inline constexpr TypeSet kSignedIntegers{DType::i8, DType::i16, DType::i32, DType::i64};
inline constexpr TypeSet kUnsignedIntegers{DType::u8, DType::u16, DType::u32, DType::u64};
inline constexpr TypeSet kIntegers = kSignedIntegers | kUnsignedIntegers;
inline constexpr TypeSet kNumbers = kFloats | kIntegers;
inline constexpr TypeSet kBool{DType::boolean};
inline constexpr TypeSet kString{DType::string};
inline constexpr TypeSet kIndices{DType::i32, DType::i64};
inline constexpr TypeSet kTinyFloats{DType::f8e4m3fn,   DType::f8e4m3fnuz, DType::f8e5m2,
                                     DType::f8e5m2fnuz, DType::f8e8m0,     DType::f4e2m1};
inline constexpr TypeSet kTinyIntegers{DType::i4, DType::u4, DType::i2, DType::u2};
inline constexpr TypeSet kComplex{DType::c64, DType::c128};
inline constexpr TypeSet kAllTypes = kNumbers | kBool | kString | kTinyFloats | kTinyIntegers | kComplex;

/// Lists the members, with whole families by name: "floats, int32, int64".
std::string to_text(TypeSet types);

constexpr bool is_float(DType dtype) { return (kFloats | kTinyFloats).contains(dtype); }
constexpr bool is_integer(DType dtype) { return (kIntegers | kTinyIntegers).contains(dtype); }
constexpr bool is_unsigned(DType dtype) { return (kUnsignedIntegers | TypeSet{DType::u4, DType::u2}).contains(dtype); }

int bit_width(DType dtype);
/// Bytes in one element; 0 for strings and packed types, which cannot be moved as plain bytes.
size_t byte_width(DType dtype);

/// The range of an integer type or bool. That of uint64 ends at INT64_MAX.
int64_t lowest_integer(DType dtype);
int64_t highest_integer(DType dtype);

/// The type with this ONNX number, or `undefined`.
DType dtype_from_number(int64_t number);

}  // namespace twinrun
