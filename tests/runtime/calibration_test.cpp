// The ranges that tuning gives to the data of int8 layers.
#include "tools/tune/calibration.h"

#include <gtest/gtest.h>

#include "api/layers.h"
#include "api/model_access.h"
#include "api/session_access.h"
#include "support/values.h"

namespace twinrun {
namespace {

/// The largest value that each of four channels can hold, after calibration on these rows.
Floats ranges_for(const std::vector<Floats>& rows, const Floats& weights) {
  GraphBuilder g;
  const Model model = g.build({{"y", matmul(g.input("x", {1, 4}), Tensor::of({4, 1}, weights))}});
  const int layer = layers_of(graph_of(model)).front()->sources.front().id;
  std::vector<std::vector<Value>> samples;
  samples.reserve(rows.size());
  for (const Floats& row : rows) samples.push_back({Tensor::of({1, 4}, row)});
  Floats ranges = calibrate(compile_session(model, {}, {.keeps_weights = true}), {layer}, samples).at(layer).scales;
  for (float& range : ranges) range *= 255;
  return ranges;
}

// The large weight of the last channel rewards a fine scale there.
const Floats kWeights{1, 1, 1, 100};

TEST(Calibration, SamplesThatAgreeKeepTightRanges) {
  const Floats row{100, 100, 100, 1}, ranges = ranges_for({row, row, row}, kWeights);
  EXPECT_NEAR(ranges[0], 110, 0.01);
  EXPECT_GT(ranges[3], 1);
  EXPECT_LT(ranges[3], 10);
}

TEST(Calibration, AChannelThatWasQuietGetsRoomIfEachSampleIsLoudInAnother) {
  EXPECT_GT(ranges_for({{100, 1, 1, 1}, {1, 100, 1, 1}, {1, 1, 100, 1}}, kWeights)[3], 50);
}

TEST(Calibration, ASampleBeyondTheOthersWidensTheRangeByAsMuchAgain) {
  EXPECT_NEAR(ranges_for({{1, 1, 1, 1}, {2, 2, 2, 2}, {1, 1, 1, 1}}, kWeights)[0], 4, 0.01);
}

}  // namespace
}  // namespace twinrun
