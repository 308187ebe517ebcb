// A caller's buffer for an output may be one of the run's inputs too.
#pragma once

#include <span>
#include <vector>

#include "runtime/execution/plan.h"

namespace twinrun {

bool overlap(const Tensor& a, const Tensor& b);

class Overlaps {
 public:
  explicit Overlaps(const Plan& plan);

  /// `outputs` with new memory in place of each buffer that the run must not write before its end; empty if none.
  std::vector<Value> apart_from_inputs(std::span<const Value> outputs, std::span<const Value> inputs) const;
  /// Whether the step may write its result over its input, for `outputs` that are apart in that sense.
  bool may_overwrite(const Step& step, std::span<const Value> outputs, std::span<const Value> inputs) const;

 private:
  /// A step that makes an output of the plan from an input whose elements no other step reads.
  struct Update {
    const Step* step;
    size_t input, output;

    bool is_in_place(std::span<const Value> outputs, std::span<const Value> inputs) const;
  };
  std::vector<Update> updates_;
};

}  // namespace twinrun
