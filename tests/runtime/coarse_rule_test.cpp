#include <gtest/gtest.h>

#include "api/registry.h"
#include "runtime/core/elements.h"
#include "runtime/graph/error_context.h"

namespace twinrun {
namespace {

// CumProd has no rule of its own. Along an axis of length 1 it gives its input.
TEST(CoarseRule, ALargeColumnLoosensNoOther) {
  for (const int64_t rows : {1, 2, 8}) {
    std::vector<double> x;
    for (int64_t row = 0; row < rows; ++row) x.insert(x.end(), {0.5, 3e5});
    const Bounded y = evaluate_bounded(
        operators(), "CumProd", {{tensor_from(DType::f32, {1, rows, 2}, x)}, {tensor_from_ints(DType::i64, {}, {0})}});
    EXPECT_NEAR(get_double(y.radii.tensor(), 0), 1e-4, 1e-9);
    EXPECT_GE(get_double(y.radii.tensor(), 1), 30);
  }
}

}  // namespace
}  // namespace twinrun
