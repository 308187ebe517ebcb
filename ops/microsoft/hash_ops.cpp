// MurmurHash3, with which skl2onnx writes FeatureHasher.
#include <bit>

#include "ops/common/error_rules.h"
#include "ops/microsoft/microsoft.h"

namespace twinrun {
namespace {

/// The variant for 32-bit processors with a result of 32 bits.
uint32_t murmur_hash3(std::string_view bytes, uint32_t seed) {
  uint32_t hash = seed;
  for (size_t first = 0; first < bytes.size(); first += 4) {
    const std::string_view piece = bytes.substr(first, 4);
    uint32_t word = 0;
    for (size_t i = 0; i < piece.size(); ++i) word |= uint32_t{static_cast<uint8_t>(piece[i])} << (8 * i);
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (piece.size() == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ (hash >> 16)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16);
}

void hash_shape(ShapeContext& c) {
  c.set_dtype(0, c.flag_attr("positive", true) ? DType::u32 : DType::i32);
  same_shape(c);
}

void hash_reference(ReferenceContext& c) {
  const Tensor& x = c.input(0);
  const auto seed = static_cast<uint32_t>(c.int_attr("seed", 0));
  const size_t width = byte_width(x.dtype());
  Tensor& y = c.output();
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string_view bytes = x.dtype() == DType::string
                                       ? std::string_view(x.values<std::string>()[i])
                                       : std::string_view(static_cast<const char*>(x.data()) + i * width, width);
    set_bits(y, i, murmur_hash3(bytes, seed));
  }
}

}  // namespace

void add_hash_ops(OpRegistry& ops) {
  add_microsoft_op(ops, {.name = "MurmurHash3",
                         .attributes = "positive seed",
                         .types = kString | kIndices | TypeSet{DType::u32, DType::u64, DType::f32, DType::f64},
                         .shape = hash_shape,
                         .reference = hash_reference,
                         .error = is_exact});
}

}  // namespace twinrun
