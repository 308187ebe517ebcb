#include "tools/verify/survey.h"

#include <vector>

#include "runtime/core/shape.h"
#include "runtime/core/threads.h"
#include "runtime/graph/error_context.h"

namespace twinrun {
namespace {

constexpr int64_t kBlock = 4096;
constexpr float kUnbounded = std::numeric_limits<float>::infinity();

/// Returns a sum that is finite only if all radii are.
float survey_radii(const float* expected, const float* got, const float* radii, int64_t count, Survey& block) {
  float share = 0, reach = kUnbounded, total = 0;
#pragma omp simd reduction(max : share) reduction(min : reach) reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) {
    const float error = std::abs(expected[i] - got[i]), size = std::abs(expected[i]);
    const float own_share = error > 0 ? error / radii[i] : 0,
                own_reach = size > 0 ? (radii[i] + error) / size : kUnbounded;
    share = own_share > share ? own_share : share;
    reach = own_reach < reach ? own_reach : reach;
    total += radii[i];
  }
  block.share = share;
  block.reach = reach;
  return total;
}

Survey survey_block(const float* expected, const float* got, const float* radii, int64_t count) {
  double squares = 0, error_squares = 0;
  float largest = 0, lowest = 0, different = 0;
#pragma omp simd reduction(+ : squares, error_squares, different) reduction(max : largest) reduction(min : lowest)
  for (int64_t i = 0; i < count; ++i) {
    const float error = std::abs(expected[i] - got[i]);
    squares += static_cast<double>(expected[i]) * expected[i];
    error_squares += static_cast<double>(error) * error;
    largest = error > largest ? error : largest;
    lowest = expected[i] < lowest ? expected[i] : lowest;
    different += error > 0 ? 1.0F : 0.0F;
  }
  Survey block{squares, error_squares, squares, static_cast<double>(count), largest, 0, different};
  if (lowest <= kLargestMask) {
    block.unmasked_squares = block.unmasked = 0;
    for (int64_t i = 0; i < count; ++i) {
      block.unmasked_squares += expected[i] > kLargestMask ? static_cast<double>(expected[i]) * expected[i] : 0;
      block.unmasked += expected[i] > kLargestMask ? 1 : 0;
    }
  }
  if (radii == nullptr) {
    block.share = largest > 0 ? kOpen : 0;
    block.reach = squares > 0 ? 0 : kOpen;
  } else if (!std::isfinite(survey_radii(expected, got, radii, count, block))) {
    block.squares = kOpen;
  }
  return block;
}

}  // namespace

std::optional<Survey> survey(const Tensor& expected, const Tensor& got, const Tensor* radii) {
  if (expected.dtype() != DType::f32 || got.dtype() != DType::f32 || expected.shape() != got.shape() || got.size() == 0)
    return std::nullopt;
  const float *a = expected.values<float>().data(), *b = got.values<float>().data();
  const float* r = radii != nullptr ? radii->values<float>().data() : nullptr;
  std::vector<Survey> blocks(ceil_div(got.size(), kBlock));
  parallel_for(std::ssize(blocks), kBlock, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kBlock; first < end * kBlock; first += kBlock)
      blocks[first / kBlock] =
          survey_block(a + first, b + first, r != nullptr ? r + first : nullptr, std::min(kBlock, got.size() - first));
  });
  Survey all;
  for (int64_t first = 0; const Survey& block : blocks) {
    all.squares += block.squares;
    all.error_squares += block.error_squares;
    all.unmasked_squares += block.unmasked_squares;
    all.unmasked += block.unmasked;
    all.different += block.different;
    all.share = std::max(all.share, block.share);
    all.reach = std::min(all.reach, block.reach);
    if (block.largest_error > all.largest_error) all.at = first;
    all.largest_error = std::max(all.largest_error, block.largest_error);
    first += kBlock;
  }
  if (!std::isfinite(all.squares + all.error_squares)) return std::nullopt;
  while (std::abs(a[all.at] - b[all.at]) < all.largest_error) ++all.at;
  return all;
}

}  // namespace twinrun
