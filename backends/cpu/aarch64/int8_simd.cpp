// The micro-kernel for bytes on `sdot`. It centres the unsigned bytes of A, and makes up for that once for each block.
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/targets.h"

// This follows targets.h.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Ints = VectorOf<int32_t>;

struct Centred : TileKernel<uint8_t, int8_t, int32_t> {
  static constexpr Fusion kFusion = Fusion::any_result;
  static HWY_INLINE void multiply_add(Ints& sum, VectorOf<uint8_t> a, VectorOf<int8_t> b) {
    sum = sdot(sum, centred(a), b);
  }
};

void run_centred(const GemmBlock& given) {
  std::array<Word, kTileVectors * kLanes> for_all_rows;
  const bool rows_differ = given.initial != nullptr && given.initial_stride != 0;
  Word* const starts = rows_differ ? given.accumulators : for_all_rows.data();
  GemmBlock block = given;
  block.initial = starts;
  block.initial_stride = rows_differ ? given.accumulator_stride : 0;
  const int64_t b_stride = (given.n + kLanes - 1) / kLanes * kLanes;
  for (int64_t at = 0; at < given.n; at += kLanes) {
    Ints error = hn::Zero(kInts);
    for (int64_t term = 0; term < given.k; ++term)
      error = add_centring_error(error, load_words<int8_t>(given.b + term * b_stride + at));
    for (int64_t row = 0; row < (rows_differ ? given.m : 1); ++row) {
      const Ints start = given.initial != nullptr ? load_words<int32_t>(given.initial + row * given.initial_stride + at)
                                                  : hn::Zero(kInts);
      store_words(hn::Sub(start, error), starts + row * block.initial_stride + at);
    }
  }
  run_tiles<Centred>(block);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace twinrun::cpu::simd {

std::optional<MicroKernel> offer_int8_sdot() {
  if (!has_byte_dots()) return std::nullopt;
  MicroKernel kernel = HWY_NAMESPACE::describe_tile_kernel<HWY_NAMESPACE::Centred>();
  kernel.run = HWY_NAMESPACE::run_centred;
  return kernel;
}

}  // namespace twinrun::cpu::simd
