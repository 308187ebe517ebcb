#include "backends/cpu/narrow/packed_blocks.h"
#include "ops/fused/narrow.h"
#include "runtime/core/shape.h"

#include <algorithm>
#include <cstring>

namespace twinrun::cpu {

PackedBlocks::PackedBlocks(const KernelRequest& request)
    : depth(request.int_attr("K")),
      columns(request.int_attr("N")),
      block_size(request.int_attr("block_size")),
      blocks(ceil_div(depth, block_size)),
      bits_(static_cast<int>(request.int_attr("bits"))) {
  const std::vector<float> zero_points = signed_zero_points(request.constant(kBlockZeroPoints));
  has_zero_points_ = std::ranges::any_of(zero_points, [](float zero) { return zero != 0; });
  const int64_t rows = blocks * simd::BlockPanel{nullptr, 1, block_size, bits_, has_zero_points_}.block_floats();
  packed_ = std::make_unique<const PackedMatrix>(
      rows, columns, [&](const Panel& panel, float* packed) { fill(request, zero_points, panel, packed); });
}

std::vector<float> PackedBlocks::signed_zero_points(const Tensor* stored) const {
  std::vector<float> centred(stored != nullptr ? columns * blocks : 0);
  const int64_t per_byte = 8 / bits_, row_bytes = ceil_div(blocks, per_byte), middle = 1 << (bits_ - 1);
  for (int64_t i = 0; i < std::ssize(centred); ++i) {
    const int64_t block = i % blocks;
    centred[i] = stored->dtype() == DType::f32
                     ? stored->values<float>()[i]
                     : static_cast<float>((stored->values<uint8_t>()[i / blocks * row_bytes + block / per_byte] >>
                                           (block % per_byte * bits_)) %
                                          (2 * middle));
    centred[i] -= static_cast<float>(middle);
  }
  return centred;
}

void PackedBlocks::fill(const KernelRequest& request, std::span<const float> zero_points, const Panel& panel,
                        float* packed) const {
  const simd::BlockPanel shape{packed, panel.stride, block_size, bits_, has_zero_points_};
  std::fill_n(packed, blocks * shape.block_floats(), 0.0F);
  const uint8_t* fields = request.constant(1)->values<uint8_t>().data();
  const std::span<const float> scales = request.constant(kBlockScales)->values<float>();
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t lane = 0; lane < panel.columns; ++lane) {
      const int64_t stored = (panel.first_column + lane) * blocks + block;
      float* next = packed + block * shape.block_floats() + lane;
      *next = scales[stored];
      if (has_zero_points_) *(next += panel.stride) = zero_points[stored];
      for (int64_t word = 0; word < shape.words(); ++word) {
        uint32_t bits = 0;
        std::memcpy(&bits, fields + (stored * shape.words() + word) * sizeof(bits), sizeof(bits));
        bits ^= bits_ == 4 ? 0x88888888U : 0x80808080U;
        std::memcpy(next += panel.stride, &bits, sizeof(bits));
      }
    }
  }
}

}  // namespace twinrun::cpu
