#include "runtime/core/dtype.h"

#include <array>
#include <limits>

#include "runtime/core/text.h"

namespace twinrun {
namespace {

struct Facts {
  std::string_view name;
  int bits;
};

constexpr std::array<Facts, kDTypeCount> kFacts{{
    {"undefined", 0},
    {"float32", 32},
    {"uint8", 8},
    {"int8", 8},
    {"uint16", 16},
    {"int16", 16},
    {"int32", 32},
    {"int64", 64},
    {"string", 8 * sizeof(std::string)},
    {"bool", 8},
    {"float16", 16},
    {"float64", 64},
    {"uint32", 32},
    {"uint64", 64},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"uint4", 4},
    {"int4", 4},
    {"float4_e2m1fn", 4},
    {"float8_e8m0fnu", 8},
    {"uint2", 2},
    {"int2", 2},
}};

}  // namespace

std::string_view name_of(DType dtype) { return kFacts.at(static_cast<size_t>(dtype)).name; }

int bit_width(DType dtype) { return kFacts.at(static_cast<size_t>(dtype)).bits; }

size_t byte_width(DType dtype) { return dtype == DType::string ? 0 : bit_width(dtype) / 8; }

int64_t lowest_integer(DType dtype) {
  return is_unsigned(dtype) || dtype == DType::boolean ? 0 : -highest_integer(dtype) - 1;
}

int64_t highest_integer(DType dtype) {
  if (dtype == DType::boolean) return 1;
  const int value_bits = bit_width(dtype) - (is_unsigned(dtype) ? 0 : 1);
  return value_bits >= 63 ? std::numeric_limits<int64_t>::max() : (int64_t{1} << value_bits) - 1;
}

DType dtype_from_number(int64_t number) {
  return number > 0 && number < kDTypeCount ? static_cast<DType>(number) : DType::undefined;
}

std::string to_text(TypeSet types) {
  if (types.contains(kAllTypes)) return "any type";
  std::vector<std::string_view> names;
  TypeSet named{};
  for (const auto& [family, name] : {std::pair{kFloats, "floats"},
                                     {kIntegers, "integers"},
                                     {kTinyFloats, "8- and 4-bit floats"},
                                     {kTinyIntegers, "4- and 2-bit integers"}}) {
    if (!types.contains(family)) continue;
    names.emplace_back(name);
    named = named | family;
  }
  for (int number = 1; number < kDTypeCount; ++number) {
    const DType dtype = dtype_from_number(number);
    if (types.contains(dtype) && !named.contains(dtype)) names.push_back(name_of(dtype));
  }
  return join(names);
}

}  // namespace twinrun
