#include "tools/op_benchmark/op_problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/assembly.h"
#include "api/registry.h"
#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"
#include "serializer/onnx/signature.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using Input = OpSettings::Input;

OpBenchmark::Generator uniform(DType dtype, const std::optional<ValueRange>& given) {
  const auto [low, high] = given.value_or(ValueRange{is_float(dtype) ? -1.0 : 0.0, 1});
  const double first = is_float(dtype) ? low : std::ceil(low), last = is_float(dtype) ? high : std::floor(high);
  if (!(first <= last) || !std::isfinite(last - first))
    throw UsageError(message("the range {} to {} is empty or endless for {}", low, high, dtype));
  if (is_float(dtype)) return std::uniform_real_distribution(first, last);
  return [draw = std::uniform_real_distribution(first, last + 1)](std::mt19937_64& engine) mutable {
    return std::floor(draw(engine));
  };
}

Tensor generate(DType dtype, const Shape& shape, const Input& input, std::mt19937_64& engine) {
  const OpBenchmark::Generator draw = input.generator ? input.generator : uniform(dtype, input.range);
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (dtype == DType::string) {
      tensor.values<std::string>()[i] = to_text(draw(engine));
    } else {
      set_double(tensor, i, draw(engine));
    }
  }
  return tensor;
}

/// The permutation that moves one axis, and keeps the order of the others.
Shape moving_axis(int rank, int from, int to) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return axes;
}

/// A model's inputs and outputs are always plain. A channels-last value crosses the edge with its axes in memory order,
/// through a Transpose that the backend turns into a view.
class ProblemMaker {
 public:
  ProblemMaker(const OpSettings& settings, const std::vector<Shape>& shapes)
      : settings_(settings), def_(find_operator(settings.op)), shapes_(shapes), inputs_(shapes.size()) {
    for (const auto& [index, input] : settings.inputs) {
      if (index >= shapes.size())
        throw UsageError(message("input {} has a setting, but only {} shapes are given", index, shapes.size()));
      inputs_[index] = input;
    }
  }

  OpProblem make() {
    std::vector<Tensor> tensors = generate_inputs();
    if (settings_.constraint) settings_.constraint(tensors);
    std::vector<Wire*> wires;
    wires.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) wires.push_back(add_input(i, tensors[i]));

    const SourceNode subject{node_count_++, lowercase(def_.name), std::string(def_.name)};
    const size_t count = settings_.outputs > 0 ? settings_.outputs : std::max(1, def_.outputs.least);
    for (Wire* output : add_operator(graph_, def_, wires, count, settings_.attributes, subject)) add_output(output);
    return {make_model(std::move(graph_)), std::move(values_), subject};
  }

 private:
  bool is_channels_last(size_t input) const {
    return input < inputs_.size() && inputs_[input].layout == OpBenchmark::Layout::channels_last;
  }

  std::vector<Tensor> generate_inputs() const {
    std::mt19937_64 engine(settings_.session.seed);
    std::vector<Tensor> tensors(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Input& input = inputs_[i];
      const DType dtype = input.dtype != DType::undefined ? input.dtype : default_type(i);
      if (!input.is_omitted) tensors[i] = generate(dtype, shapes_[i], input, engine);
    }
    return tensors;
  }

  /// A type that was asked for and that no input may have is kept, for the operator to refuse.
  DType default_type(size_t input) const {
    bool fits_some_input = settings_.dtype == DType::f32;
    for (size_t i = 0; i < inputs_.size(); ++i)
      fits_some_input = fits_some_input || type_for_input(def_, i, settings_.dtype) == settings_.dtype;
    return fits_some_input ? type_for_input(def_, input, settings_.dtype) : settings_.dtype;
  }

  Wire* add_input(size_t index, const Tensor& tensor) {
    if (inputs_[index].is_omitted) return nullptr;
    const std::string name = message("input_{}", index);
    if (!is_channels_last(index))
      return inputs_[index].is_constant ? graph_.add_constant(name, tensor) : add_variable(name, tensor);
    const int rank = tensor.rank();
    if (rank < 4) throw UsageError(message("input {} has rank {}, but channels-last needs 4 or more", index, rank));
    if (inputs_[index].is_constant)
      throw UsageError(message("input {} is a constant, so its kernel chooses its layout", index));
    return add_transpose(add_variable(name, transposed(tensor, moving_axis(rank, 1, rank - 1))),
                         moving_axis(rank, rank - 1, 1));
  }

  Wire* add_variable(const std::string& name, const Tensor& tensor) {
    values_.emplace_back(tensor);
    return graph_.add_input(name, Type::of(tensor).without_value());
  }

  void add_output(Wire* wire) {
    const int rank = wire->type.rank();
    if (is_channels_last(0) && rank >= 4) wire = add_transpose(wire, moving_axis(rank, 1, rank - 1));
    graph_.add_output(message("output_{}", graph_.outputs().size()), wire);
  }

  Wire* add_transpose(Wire* wire, const Shape& permutation) {
    const SourceNode source{node_count_++, "layout", "Transpose"};
    return add_operator(graph_, find_operator("Transpose"), {wire}, 1, {{"perm", permutation}}, source).front();
  }

  const OpSettings& settings_;
  const OpDef& def_;
  const std::vector<Shape>& shapes_;
  std::vector<Input> inputs_;
  Graph graph_{operators()};
  std::vector<Value> values_;
  int node_count_ = 0;
};

}  // namespace

OpProblem make_problem(const OpSettings& settings, const std::vector<Shape>& shapes) {
  return ProblemMaker(settings, shapes).make();
}

}  // namespace twinrun
