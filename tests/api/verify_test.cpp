#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "support/text_models.h"
#include "twinrun/twinrun.h"

namespace twinrun {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Model layer() {
  return parse_model("(float[N, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 0.1}> { sum = MatMul(x, w) y = Relu(sum) }");
}

Inputs row(float a, float b) { return {{"x", Tensor::of<float>({1, 2}, {a, b})}}; }

TEST(Verify, ReportsStepsWhenAsked) {
  EXPECT_TRUE(verify(layer(), row(1, -1)).steps.at(0).checked);
  const Verification result = verify(layer(), row(1, -1), {.steps = true});
  EXPECT_TRUE(result.ok());
  ASSERT_EQ(result.steps.size(), 1);
  EXPECT_THAT(result.steps[0].nodes, testing::UnorderedElementsAre("sum", "y"));
  EXPECT_THAT(html_report("a < b", result), HasSubstr("a &#60; b"));
  EXPECT_THAT(junit_report({{"first", result}}), HasSubstr("failures=\"0\""));
}

TEST(Verify, DumpsAValueThatFusionHides) {
  const std::vector<DumpedValue> values = dump(layer(), row(1, -1), {"su?"});
  ASSERT_EQ(values.size(), 1);
  EXPECT_TRUE(values[0].is_derived);
  EXPECT_THAT(values[0].value.tensor().values<float>(), ElementsAre(-2, 1.9F));
}

TEST(Verify, ReducesOnlyAMismatch) {
  EXPECT_THROW(reduce(layer(), row(1, -1), std::filesystem::path(testing::TempDir()) / "never-written"), UsageError);
}

TEST(Verify, TakesEachOutputAtItsWorst) {
  const auto run = [](double first, double second) {
    return Verification{
        {{.comparison = {.relative_rms_error = first}}, {.comparison = {.relative_rms_error = second}}}};
  };
  const Verification worst = worst_of({run(1e-7, 3e-7), run(2e-7, 1e-7)});
  EXPECT_EQ(worst.outputs[0].comparison.relative_rms_error, 2e-7);
  EXPECT_EQ(worst.outputs[1].comparison.relative_rms_error, 3e-7);
}

TEST(Fuzz, RunsTheGraphsThatItIsAskedFor) {
  std::vector<int64_t> seen;
  const FuzzReport report = fuzz({.first = 7, .count = 3, .progress = [&](int64_t graph) { seen.push_back(graph); }});
  EXPECT_THAT(seen, ElementsAre(7, 8, 9));
  EXPECT_THAT(report.mismatches, testing::IsEmpty());
}

}  // namespace
}  // namespace twinrun
