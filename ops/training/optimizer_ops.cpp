// One step of an optimizer. The inputs are the rate, the step's number, and then groups of equal length: the tensors,
// their gradients, and each kind of state. The outputs are the same groups without the gradients.
#include <array>

#include "ops/common/op.h"
#include "ops/training/domain.h"

namespace twinrun {
namespace {

constexpr int kFirstTensor = 2;

/// Updates one element and its state, given its gradient with the regularization added.
using Update = std::function<void(double& x, double gradient, std::array<double, 2>& state)>;

int tensor_count(const ShapeContext& c, int state_count) {
  const int groups = 2 + state_count, count = (c.input_count() - kFirstTensor) / groups;
  if (kFirstTensor + count * groups != c.input_count() || c.output_count() > count * (groups - 1)) {
    c.fail("has {} inputs and {} outputs; expected 2 inputs, and for each tensor {} more and {} outputs",
           c.input_count(), c.output_count(), groups, groups - 1);
  }
  return count;
}

void optimizer_shape(ShapeContext& c, int state_count) {
  const int count = tensor_count(c, state_count);
  c.require_type(1, {DType::i64});
  for (int output = 0; output < c.output_count(); ++output) {
    c.set_dtype(output, c.type(kFirstTensor + output % count).dtype);
  }
  for (int tensor = 0; tensor < count; ++tensor) {
    c.require_type(kFirstTensor + tensor, {DType::f32, DType::f64});
    Dims dims;
    for (int input = kFirstTensor + tensor; input < c.input_count(); input += count) {
      c.require_same_type({kFirstTensor + tensor, input});
      dims = c.broadcast(dims, c.dims(input));
    }
    for (int output = tensor; output < c.output_count(); output += count) c.set_dims(output, dims);
  }
}

void optimize(ReferenceContext& c, int state_count, const Update& update) {
  const int count = tensor_count(c, state_count);
  const double decay = c.float_attr("norm_coefficient", 0);
  for (int tensor = 0; tensor < std::min(count, c.output_count()); ++tensor) {
    const auto group = [&](int number) {
      return to_doubles(broadcast_to(c.input(kFirstTensor + number * count + tensor), c.output_shape(tensor)));
    };
    std::vector<double> x = group(0);
    const std::vector<double> gradients = group(1);
    std::vector<std::vector<double>> states(state_count);
    for (int kind = 0; kind < state_count; ++kind) states[kind] = group(2 + kind);
    for (size_t i = 0; i < x.size(); ++i) {
      std::array<double, 2> state{};
      for (int kind = 0; kind < state_count; ++kind) state[kind] = states[kind][i];
      update(x[i], gradients[i] + decay * x[i], state);
      for (int kind = 0; kind < state_count; ++kind) states[kind][i] = state[kind];
    }
    c.store(tensor, x);
    for (int kind = 0; kind < state_count; ++kind) c.store((1 + kind) * count + tensor, states[kind]);
  }
}

Update adagrad(const ShapeContext& c) {
  const double rate = c.scalar(0) / (1 + c.scalar(1) * c.float_attr("decay_factor", 0));
  return [rate, epsilon = c.float_attr("epsilon", 1e-6)](double& x, double gradient, std::array<double, 2>& state) {
    double& squares = state[0];
    squares += gradient * gradient;
    x -= rate * gradient / (std::sqrt(squares) + epsilon);
  };
}

Update adam(const ShapeContext& c) {
  const double alpha = c.float_attr("alpha", 0.9), beta = c.float_attr("beta", 0.999), step = c.scalar(1);
  const double epsilon = c.float_attr("epsilon", 1e-6), kept = 1 - c.float_attr("norm_coefficient_post", 0);
  const double rate = c.scalar(0) * (step > 0 ? std::sqrt(1 - std::pow(beta, step)) / (1 - std::pow(alpha, step)) : 1);
  return [=](double& x, double gradient, std::array<double, 2>& state) {
    auto& [mean, mean_square] = state;
    mean = alpha * mean + (1 - alpha) * gradient;
    mean_square = beta * mean_square + (1 - beta) * gradient * gradient;
    x = kept * (x - rate * mean / (std::sqrt(mean_square) + epsilon));
  };
}

Update momentum(const ShapeContext& c) {
  const double rate = c.scalar(0), alpha = c.float_attr("alpha"), beta = c.scalar(1) > 0 ? c.float_attr("beta") : 1;
  const bool looks_ahead = c.choice_attr("mode", {"standard", "nesterov"}) == 1;
  return [=](double& x, double gradient, std::array<double, 2>& state) {
    double& velocity = state[0];
    velocity = alpha * velocity + beta * gradient;
    x -= rate * (looks_ahead ? gradient + alpha * velocity : velocity);
  };
}

}  // namespace

void add_optimizer_ops(OpRegistry& ops) {
  const auto add = [&](std::string_view name, std::string_view attributes, int state_count,
                       Update (*update_for)(const ShapeContext&)) {
    ops.add({.name = name,
             .domain = kTrainingDomain,
             .inputs = {kFirstTensor + 2 + state_count, kMany},
             .outputs = {1, kMany},
             .attributes = attributes,
             .types = {DType::f32, DType::f64},
             .shape = [=](ShapeContext& c) { optimizer_shape(c, state_count); },
             .reference = [=](ReferenceContext& c) { optimize(c, state_count, update_for(c)); }});
  };
  add("Adagrad", "decay_factor epsilon norm_coefficient", 1, adagrad);
  add("Adam", "alpha beta epsilon norm_coefficient norm_coefficient_post", 2, adam);
  add("Momentum", "alpha beta mode norm_coefficient", 1, momentum);
}

}  // namespace twinrun
