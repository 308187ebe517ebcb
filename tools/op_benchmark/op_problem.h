// From the description of one operator to a model of it, and inputs for that.
#pragma once

#include <map>

#include "runtime/graph/node.h"
#include "tools/inputs/inputs.h"
#include "twinrun/op_benchmark.h"
#include "twinrun/verify.h"

namespace twinrun {

struct OpSettings {
  struct Input {
    DType dtype = DType::undefined;
    OpBenchmark::Layout layout = OpBenchmark::Layout::plain;
    bool is_constant = false;
    bool is_omitted = false;
    std::optional<ValueRange> range;
    OpBenchmark::Generator generator;
  };

  std::string op;
  AttributeValues attributes;
  size_t outputs = 0;
  DType dtype = DType::f32;
  std::map<size_t, Input> inputs;
  std::function<void(std::span<Tensor>)> constraint;
  int runs = 0;
  std::function<void(std::string_view)> before_run;
  std::string algorithm;
  SessionOptions session;
  ToleranceOverride tolerance;
};

struct OpProblem {
  Model model;
  std::vector<Value> inputs;
  /// The source node that is to be timed. Any other only presents a value in another layout.
  SourceNode subject;
};

OpProblem make_problem(const OpSettings& settings, const std::vector<Shape>& shapes);

}  // namespace twinrun
