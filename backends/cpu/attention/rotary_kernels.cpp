// RotaryEmbedding, with the angles of each token as they are or by its position.
#include "backends/cpu/attention/rotary_simd.h"
#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/kernel_table.h"
#include "ops/attention/heads.h"
#include "ops/common/op.h"

namespace twinrun::cpu {
namespace {

Prepared prepare_rotary(const PrepareContext& c) {
  enum Input : uint8_t { kData, kCosines, kSines, kPositions };
  const Shape x = *to_shape(head_dims(c, kData, "num_heads")), table = c.shape(kCosines);
  const bool has_positions = c.has_input(kPositions), has_heads = c.rank(kData) == 4;
  const int64_t length = x[2], size = x[3], pairs = table.back();
  const simd::RotaryHeads heads{x[1], has_heads ? length * size : size, size, pairs, c.flag_attr("interleaved")};
  const Shape given = has_positions ? c.shape(kPositions) : table;
  const auto run = [=, &node = c.node()](const RunContext& r) {
    parallel_for(x[0] * length, heads.count * size, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        int64_t row = token / length % given[0] * given[1] + token % given[1];
        if (has_positions) row = checked_index(NodeView(node), r.in<int64_t>(kPositions)[row], table[0]);
        const int64_t at =
            (has_heads ? token / length * heads.count * length + token % length : token * heads.count) * size;
        simd::rotate(heads, r.in(kData) + at, r.in(kCosines) + row * pairs, r.in(kSines) + row * pairs, r.out() + at);
      }
    });
  };
  return {.run = run, .shares_input = overwritable_input(c, {kData})};
}

}  // namespace

void add_rotary_kernels(KernelTable& table) {
  table.add({"RotaryEmbedding"}, "rotary.highway", kFloat32, prepare_rotary);
}

}  // namespace twinrun::cpu
