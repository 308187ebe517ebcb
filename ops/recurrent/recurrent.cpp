#include "ops/recurrent/recurrent.h"
#include "ops/common/op.h"

#include <algorithm>
#include <array>
#include <optional>

namespace twinrun {
namespace {

struct NamedFunction {
  std::string_view name;
  GateFunction function;
  /// The defaults of the parameters that it has.
  std::optional<float> alpha, beta;
};

constexpr auto kFunctions = std::to_array<NamedFunction>({
    {"Relu", GateFunction::relu},
    {"Tanh", GateFunction::tanh},
    {"Sigmoid", GateFunction::sigmoid},
    {"Affine", GateFunction::affine, 1.0F, 0.0F},
    {"LeakyRelu", GateFunction::leaky_relu, 0.01F},
    {"ThresholdedRelu", GateFunction::thresholded_relu, 1.0F},
    {"ScaledTanh", GateFunction::scaled_tanh, 1.0F, 1.0F},
    {"HardSigmoid", GateFunction::hard_sigmoid, 0.2F, 0.5F},
    {"Elu", GateFunction::elu, 1.0F},
    {"Softsign", GateFunction::softsign},
    {"Softplus", GateFunction::softplus},
});

/// Only a function that has the parameter takes a value from its list.
class ParameterList {
 public:
  explicit ParameterList(std::span<const double> values) : values_(values) {}
  double take(std::optional<float> fallback) {
    if (!fallback) return 0;
    return next_ < values_.size() ? values_[next_++] : *fallback;
  }

 private:
  std::span<const double> values_;
  size_t next_ = 0;
};

std::vector<GateActivation> listed_activations(const NodeView& node) {
  ParameterList alphas(node.floats_attr("activation_alpha")), betas(node.floats_attr("activation_beta"));
  std::vector<GateActivation> activations;
  for (const std::string& name : node.strings_attr("activations")) {
    const auto known =
        std::ranges::find(kFunctions, lowercase(name), [](const NamedFunction& f) { return lowercase(f.name); });
    if (known == kFunctions.end()) node.fail("activations holds '{}', which is no function of a recurrent cell", name);
    activations.push_back({known->function, alphas.take(known->alpha), betas.take(known->beta)});
  }
  return activations;
}

}  // namespace

double activated(const GateActivation& f, double x) {
  switch (f.function) {
    case GateFunction::relu: return max_or_nan(x, 0);
    case GateFunction::tanh: return std::tanh(x);
    case GateFunction::sigmoid: return 1 / (1 + std::exp(-x));
    case GateFunction::affine: return f.alpha * x + f.beta;
    case GateFunction::leaky_relu: return x < 0 ? f.alpha * x : x;
    case GateFunction::thresholded_relu: return x <= f.alpha ? 0 : x;
    case GateFunction::scaled_tanh: return f.alpha * std::tanh(f.beta * x);
    case GateFunction::hard_sigmoid: return std::clamp(f.alpha * x + f.beta, 0.0, 1.0);
    case GateFunction::elu: return x < 0 ? f.alpha * std::expm1(x) : x;
    case GateFunction::softsign: return x / (1 + std::abs(x));
    case GateFunction::softplus: break;
  }
  return max_or_nan(x, 0) + std::log1p(std::exp(-std::abs(x)));
}

Cell cell_of(const NodeView& node) {
  if (node.node().is("RNN")) return Cell::rnn;
  return node.node().is("GRU") ? Cell::gru : Cell::lstm;
}

int64_t gate_count(Cell cell) {
  if (cell == Cell::rnn) return 1;
  return cell == Cell::gru ? 3 : 4;
}

int64_t direction_count(const NodeView& node) {
  return node.choice_attr("direction", {"forward", "reverse", "bidirectional"}) == 2 ? 2 : 1;
}

std::vector<GateFunction> default_gate_functions(Cell cell) {
  if (cell == Cell::rnn) return {GateFunction::tanh};
  if (cell == Cell::gru) return {GateFunction::sigmoid, GateFunction::tanh};
  return {GateFunction::sigmoid, GateFunction::tanh, GateFunction::tanh};
}

std::vector<std::vector<GateActivation>> gate_activations(const NodeView& node) {
  const std::vector<GateFunction> defaults = default_gate_functions(cell_of(node));
  const std::vector<GateActivation> listed = listed_activations(node);
  std::vector<std::vector<GateActivation>> activations(direction_count(node));
  const size_t needed = activations.size() * defaults.size();
  // The standard's own default for RNN lists two functions, whatever the direction.
  const bool has_spare = cell_of(node) == Cell::rnn && listed.size() == 2;
  if (!listed.empty() && listed.size() != needed && !has_spare) {
    node.fail("activations lists {} functions; expected {}", listed.size(), needed);
  }
  for (size_t i = 0; i < needed; ++i) {
    activations[i / defaults.size()].push_back(listed.empty() ? GateActivation{defaults[i % defaults.size()]}
                                                              : listed[i]);
  }
  return activations;
}

RecurrentLayout recurrent_layout(const ShapeContext& c) {
  const Shape x = c.shape(RecurrentInput::x);
  const bool is_batch_first = c.flag_attr("layout");
  return {.steps = x[is_batch_first ? 1 : 0],
          .batch = x[is_batch_first ? 0 : 1],
          .input = x[2],
          .hidden = c.shape(RecurrentInput::r)[2],
          .directions = direction_count(c),
          .is_batch_first = is_batch_first,
          .is_reversed = c.string_attr("direction", "") == "reverse"};
}

void check_sequence_length(const NodeView& node, int64_t length, int64_t steps) {
  if (length < 0 || length > steps) node.fail("sequence_lens holds {}; expected 0 to {}", length, steps);
}

}  // namespace twinrun
