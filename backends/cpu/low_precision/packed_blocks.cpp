#include "backends/cpu/low_precision/packed_blocks.h"
#include "backends/cpu/operators/low_precision.h"
#include "runtime/core/shape.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace twinrun::cpu {

PackedBlocks::PackedBlocks(const KernelRequest& request)
    : k(request.int_attr("K")),
      columns(request.int_attr("N")),
      format{.block_size = request.int_attr("block_size"), .bits = static_cast<int>(request.int_attr("bits"))},
      blocks(ceil_div(k, format.block_size)) {
  const std::vector<float> zero_points = signed_zero_points(request.constant(kBlockZeroPoints));
  format.has_zero_points = std::ranges::any_of(zero_points, [](float zero) { return zero != 0; });
  const PanelLayout layout(float32_micro_kernel(), blocks * format.block_rows(), columns);
  packed_.emplace(layout, [&](int64_t index, Word* packed) { fill(request, zero_points, layout[index], packed); });
}

std::vector<float> PackedBlocks::signed_zero_points(const Tensor* stored) const {
  std::vector<float> centred(stored != nullptr ? columns * blocks : 0);
  const int64_t per_byte = 8 / format.bits, row_bytes = ceil_div(blocks, per_byte), middle = 1 << (format.bits - 1);
  for (int64_t i = 0; i < std::ssize(centred); ++i) {
    const int64_t block = i % blocks;
    centred[i] = stored->dtype() == DType::f32
                     ? stored->values<float>()[i]
                     : static_cast<float>((stored->values<uint8_t>()[i / blocks * row_bytes + block / per_byte] >>
                                           (block % per_byte * format.bits)) %
                                          (2 * middle));
    centred[i] -= static_cast<float>(middle);
  }
  return centred;
}

void PackedBlocks::fill(const KernelRequest& request, std::span<const float> zero_points, const Panel& panel,
                        Word* packed) const {
  const int64_t block_words = format.block_rows() * panel.stride;
  std::fill_n(packed, blocks * block_words, Word{});
  const uint8_t* fields = request.constant(1)->values<uint8_t>().data();
  const std::span<const float> scales = request.constant(kBlockScales)->values<float>();
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t lane = 0; lane < panel.columns; ++lane) {
      const int64_t stored = (panel.first_column + lane) * blocks + block;
      Word* next = packed + block * block_words + lane;
      *next = std::bit_cast<Word>(scales[stored]);
      if (format.has_zero_points) *(next += panel.stride) = std::bit_cast<Word>(zero_points[stored]);
      for (int64_t word = 0; word < format.field_rows(); ++word) {
        uint32_t bits = 0;
        std::memcpy(&bits, fields + (stored * format.field_rows() + word) * sizeof(bits), sizeof(bits));
        bits ^= format.bits == 4 ? 0x88888888U : 0x80808080U;
        *(next += panel.stride) = std::bit_cast<Word>(bits);
      }
    }
  }
}

}  // namespace twinrun::cpu
