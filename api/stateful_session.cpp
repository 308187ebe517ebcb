#include "twinrun/stateful_session.h"

#include <algorithm>

#include "api/assembly.h"
#include "api/growth.h"
#include "api/independent_dims.h"
#include "api/internals.h"
#include "api/ports.h"
#include "runtime/core/elements.h"
#include "runtime/core/forks.h"
#include "runtime/core/permutation.h"
#include "runtime/core/storage.h"
#include "runtime/execution/late_step.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

struct Binding {
  size_t input, output;
  /// As the model has it.
  Port port;
  /// From the model's axes to those of the state; empty unless it grows in place.
  Shape order;
};

Binding checked_binding(const Model& model, const std::string& output_name, const std::string& input_name) {
  const size_t input = find_input(model.inputs(), input_name);
  const auto output = std::ranges::find(model.outputs(), output_name, &Port::name);
  if (output == model.outputs().end()) throw UsageError(message("the model has no output '{}'", output_name));
  const Port& port = model.inputs()[input];
  const bool ranks_differ = port.shape && output->shape && port.shape->size() != output->shape->size();
  if (port.kind != Value::Kind::tensor || ranks_differ ||
      (output->dtype != DType::undefined && output->dtype != port.dtype))
    throw UsageError(message("cannot bind '{}', which is {}, to '{}', which is {}", output_name, type_text(*output),
                             input_name, type_text(port)));
  return {input, static_cast<size_t>(output - model.outputs().begin()), port};
}

/// The size that the given inputs have for a symbol, or 0.
int64_t size_of_symbol(const std::string& symbol, const std::vector<Port>& ports, std::span<const Value> values) {
  for (size_t i = 0; i < ports.size() && !symbol.empty(); ++i) {
    for (size_t axis = 0; ports[i].shape && values[i].is_tensor() && axis < ports[i].shape->size(); ++axis) {
      if ((*ports[i].shape)[axis].symbol == symbol) return values[i].tensor().shape()[axis];
    }
  }
  return 0;
}

}  // namespace

struct StatefulSession::Impl {
  size_t find(std::string_view input) const {
    const auto found = std::ranges::find(bindings, input, [](const Binding& binding) { return binding.port.name; });
    if (found == bindings.end()) throw UsageError(message("no output is bound to '{}'", input));
    return found - bindings.begin();
  }

  /// In the order of axes that the session takes.
  Tensor first_state(const Binding& binding, std::span<const Value> given) const {
    const Port& port = binding.port;
    if (!port.shape) throw UsageError(message("the input '{}' has no known rank; give it a state", port.name));
    Shape shape;
    for (const Dimension& dimension : *port.shape) {
      const bool grows = !binding.order.empty() && binding.order[0] == std::ssize(shape);
      shape.push_back(dimension.size >= 0 ? dimension.size
                      : grows             ? 0
                                          : size_of_symbol(dimension.symbol, inputs, given));
    }
    const Tensor zeros(port.dtype, shape);
    return binding.order.empty() ? zeros : transposed(zeros, binding.order);
  }

  std::vector<Binding> bindings;
  std::vector<Port> inputs, outputs;
  /// Where the session has each of those.
  std::vector<size_t> input_places, output_places;
  std::optional<Session> session;
  /// Makes the same session with `independent_dims`, given the conflict that calls for it.
  std::function<StatefulSession(const std::string&)> make_independent;
  /// The one that this has replaced, whose ports the caller may still refer to.
  std::shared_ptr<const Impl> replaced;
};

StatefulSession::StatefulSession(Model model, const Bindings& bindings, const SessionOptions& options)
    : states_(bindings.size()) {
  const ForkHold hold;
  const auto impl = std::make_shared<Impl>();
  const CompileHooks hooks{.precisions = precisions_for(model, options)};
  Graph graph = Internals::graph(model).clone();
  for (const auto& [output, input] : bindings) {
    Binding binding = checked_binding(model, output, input);
    if (std::ranges::count(impl->bindings, binding.input, &Binding::input) > 0)
      throw UsageError(message("two outputs are bound to '{}'", input));
    binding.order = grow_in_place(graph, binding.input, binding.output);
    impl->bindings.push_back(std::move(binding));
  }
  const auto list_unbound = [&](const std::vector<Port>& all, size_t Binding::* place, std::vector<Port>& ports,
                                std::vector<size_t>& places) {
    for (size_t i = 0; i < all.size(); ++i) {
      if (std::ranges::count(impl->bindings, i, place) == 0) ports.push_back(all[places.emplace_back(i)]);
    }
  };
  list_unbound(model.inputs(), &Binding::input, impl->inputs, impl->input_places);
  list_unbound(model.outputs(), &Binding::output, impl->outputs, impl->output_places);
  impl->make_independent = [loader = Internals::load_independent(model), bindings,
                            options](const std::string& conflict) {
    return StatefulSession(load_for_conflict(loader, conflict), bindings, options);
  };
  model = make_model(std::move(graph));
  impl->session = Internals::session(std::move(model), options, hooks);
  impl_ = impl;
}

const std::vector<Port>& StatefulSession::inputs() const { return impl_->inputs; }
const std::vector<Port>& StatefulSession::outputs() const { return impl_->outputs; }
const std::vector<std::string>& StatefulSession::notices() const { return impl_->session->notices(); }

std::vector<Value> StatefulSession::run(const Inputs& inputs) {
  const ForkHold hold;
  const Impl& impl = *impl_;
  const std::vector<Value> given = in_order(impl.inputs, inputs);
  check_inputs(impl.inputs, given);
  std::vector<Value> fed(impl.session->inputs().size()), results(impl.session->outputs().size());
  for (size_t i = 0; i < given.size(); ++i) fed[impl.input_places[i]] = given[i];
  for (size_t i = 0; i < states_.size(); ++i)
    fed[impl.bindings[i].input] = states_[i].is_tensor() ? states_[i] : impl.first_state(impl.bindings[i], given);
  if (const std::string conflict = symbol_conflict(impl.session->inputs(), fed); !conflict.empty()) {
    StatefulSession other = impl.make_independent(conflict);
    // The names still tell the sizes of first states.
    const auto named = std::make_shared<Impl>(*other.impl_);
    named->inputs = impl.inputs;
    named->replaced = impl_;
    other.impl_ = named;
    for (size_t i = 0; i < states_.size(); ++i) {
      const Port& port = named->bindings[i].port = impl.bindings[i].port;
      if (states_[i].is_tensor()) other.set_state(port.name, state(port.name));
    }
    std::vector<Value> outputs = other.run(inputs);
    *this = std::move(other);
    return outputs;
  }
  Internals::run_sharing(*impl.session, fed, results);

  // A result that is not appended may be the caller's own memory.
  std::vector<Value> outputs, states;
  outputs.reserve(impl.outputs.size());
  states.reserve(states_.size());
  for (const size_t place : impl.output_places)
    outputs.push_back(with_copies(results[place], TensorStorage::is_shared));
  for (const Binding& binding : impl.bindings)
    states.push_back(binding.order.empty() ? with_copies(results[binding.output], TensorStorage::is_shared)
                                           : results[binding.output]);
  states_ = std::move(states);
  return outputs;
}

Tensor StatefulSession::state(std::string_view input) const {
  const size_t index = impl_->find(input);
  if (!states_[index].is_tensor()) throw UsageError(message("'{}' has no state before the first run", input));
  const Shape& order = impl_->bindings[index].order;
  return (order.empty() ? states_[index].tensor() : transposed(states_[index].tensor(), inverse_of(order))).clone();
}

void StatefulSession::set_state(std::string_view input, const Tensor& value) {
  const size_t index = impl_->find(input);
  const Binding& binding = impl_->bindings[index];
  check_inputs({binding.port}, std::vector<Value>{value});
  states_[index] = (binding.order.empty() ? value : transposed(value, binding.order)).clone();
}

void StatefulSession::reset() { std::ranges::fill(states_, Value()); }

}  // namespace twinrun
