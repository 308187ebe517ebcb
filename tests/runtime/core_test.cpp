// The arithmetic under everything else: narrow floats, packed integers, and the arena.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/minifloat.h"
#include "runtime/core/storage.h"
#include "runtime/execution/arena_planner.h"

namespace twinrun {
namespace {

/// From IEEE 754 and ONNX's descriptions of the float8 and float4 types.
struct FloatFacts {
  DType dtype;
  double smallest, largest;
  int nans;
  double overflow;
};

class Minifloat : public testing::TestWithParam<FloatFacts> {
 protected:
  static double decode(uint32_t bits) { return decode_minifloat(GetParam().dtype, bits); }
  static uint32_t encode(double value, bool saturate = false) {
    return encode_minifloat(GetParam().dtype, value, saturate);
  }
};

INSTANTIATE_TEST_SUITE_P(Of, Minifloat,
                         testing::Values(FloatFacts{DType::f16, 0x1p-24, 65504, 2046, INFINITY},
                                         FloatFacts{DType::bf16, 0x1p-133, 0x1.fep127, 254, INFINITY},
                                         FloatFacts{DType::f8e5m2, 0x1p-16, 57344, 6, INFINITY},
                                         FloatFacts{DType::f8e5m2fnuz, 0x1p-17, 57344, 1, NAN},
                                         FloatFacts{DType::f8e4m3fn, 0x1p-9, 448, 2, NAN},
                                         FloatFacts{DType::f8e4m3fnuz, 0x1p-10, 240, 1, NAN},
                                         FloatFacts{DType::f4e2m1, 0.5, 6, 0, 6}),
                         [](const auto& test) { return std::string(name_of(test.param.dtype)); });

TEST_P(Minifloat, RoundTripsEveryPattern) {
  int nans = 0;
  for (uint32_t bits = 0; bits < 1U << bit_width(GetParam().dtype); ++bits) {
    const double value = decode(bits);
    if (std::isnan(value)) ++nans;
    ASSERT_TRUE(std::isnan(value) ? std::isnan(decode(encode(value))) : encode(value) == bits) << bits;
  }
  EXPECT_EQ(nans, GetParam().nans);
  EXPECT_EQ(decode(1), GetParam().smallest);
  EXPECT_EQ(largest_of(GetParam().dtype), GetParam().largest);
}

TEST_P(Minifloat, RoundsToNearestWithTiesToEven) {
  for (uint32_t below = 0; decode(below) < GetParam().largest; ++below) {
    const double tie = (decode(below) + decode(below + 1)) / 2;
    ASSERT_EQ(encode(tie), below + below % 2);
    ASSERT_EQ(decode(encode(-tie)), -decode(below + below % 2));
    // These two would land on the tie if they were first rounded to float32.
    ASSERT_EQ(encode(std::nextafter(tie, 0.0)), below);
    ASSERT_EQ(encode(std::nextafter(tie, HUGE_VAL)), below + 1);
  }
}

TEST_P(Minifloat, OverflowsOrSaturates) {
  for (double huge : {2 * GetParam().largest, 1e300, HUGE_VAL}) {
    const double overflow = decode(encode(huge));
    EXPECT_TRUE(std::isnan(GetParam().overflow) ? std::isnan(overflow) : overflow == GetParam().overflow) << huge;
    EXPECT_EQ(decode(encode(-huge, /*saturate=*/true)), -GetParam().largest);
  }
}

TEST(BFloat16, IsTheUpperHalfOfFloat32) {
  for (uint32_t bits = 0; bits <= 0x7f80; ++bits) {
    ASSERT_EQ(decode_minifloat(DType::bf16, bits), std::bit_cast<float>(bits << 16));
  }
}

TEST(Float8E8M0, HoldsThePowersOfTwoAndRoundsTiesUp) {
  for (uint32_t bits = 0; bits < 255; ++bits) {
    const double power = std::ldexp(1.0, static_cast<int>(bits) - 127);
    ASSERT_EQ(decode_minifloat(DType::f8e8m0, bits), power);
    ASSERT_EQ(encode_minifloat(DType::f8e8m0, power), bits);
    ASSERT_EQ(encode_minifloat(DType::f8e8m0, 1.49 * power), bits);
    ASSERT_EQ(encode_minifloat(DType::f8e8m0, 1.5 * power), bits + 1);
  }
  EXPECT_TRUE(std::isnan(decode_minifloat(DType::f8e8m0, 255)));
}

TEST(PackedIntegers, PutTheFirstElementInTheLowestBits) {
  const Tensor nibbles = tensor_from_ints(DType::i4, {3}, {-8, 7, -1});
  ASSERT_EQ(nibbles.byte_size(), 2U);
  EXPECT_EQ(std::string(static_cast<const char*>(nibbles.data()), 2), "\x78\x0f");
  EXPECT_EQ(to_ints(nibbles), (std::vector<int64_t>{-8, 7, -1}));
  EXPECT_EQ(*static_cast<const uint8_t*>(tensor_from_ints(DType::u2, {4}, {0, 1, 2, 3}).data()), 0b11100100);
}

std::vector<Lifetime> random_lifetimes(std::mt19937& engine) {
  const auto below = [&](unsigned limit) { return static_cast<int>(engine() % limit); };
  std::vector<Lifetime> blocks(below(60));
  int step = 0;
  for (Lifetime& block : blocks) {
    step += below(2);
    block = {static_cast<size_t>(below(1U << below(14))), step, step + below(1U << below(5))};
  }
  return blocks;
}

TEST(ArenaPlanner, NeverOverlapsBlocksThatAreAliveTogether) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 engine(seed);
    const std::vector<Lifetime> blocks = random_lifetimes(engine);
    const auto [offsets, bytes] = plan_arena(blocks);
    size_t peak = 0;
    for (size_t i = 0; i < blocks.size(); ++i) {
      ASSERT_EQ(offsets[i] % kAlignment, 0U) << "seed " << seed;
      ASSERT_LE(offsets[i] + blocks[i].bytes, bytes) << "seed " << seed;
      size_t alive = aligned_size(blocks[i].bytes);
      for (size_t j = 0; j < i; ++j) {
        if (blocks[j].last_step < blocks[i].first_step) continue;
        alive += aligned_size(blocks[j].bytes);
        ASSERT_GE(std::max(offsets[i], offsets[j]),
                  std::min(offsets[i] + blocks[i].bytes, offsets[j] + blocks[j].bytes))
            << "seed " << seed << ", blocks " << j << " and " << i;
      }
      peak = std::max(peak, alive);
    }
    ASSERT_LE(bytes, 2 * peak) << "seed " << seed;
  }
}

TEST(ArenaPlanner, RunsAChainInTwoBuffers) {
  std::vector<Lifetime> chain(100);
  for (int step = 0; step < 100; ++step) chain[step] = {1024, step, step + 1};
  EXPECT_EQ(plan_arena(chain).bytes, 2048U);
}

TEST(ArenaPlanner, JoinsFreedNeighbours) {
  const std::vector<Lifetime> blocks{{64, 0, 0}, {64, 0, 1}, {64, 0, 0}, {64, 0, 2}, {192, 2, 2}};
  EXPECT_EQ(plan_arena(blocks).bytes, 256U);
}

}  // namespace
}  // namespace twinrun
