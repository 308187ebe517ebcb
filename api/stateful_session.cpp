#include "twinrun/stateful_session.h"

#include <algorithm>

#include "api/impl.h"
#include "api/model_access.h"
#include "api/ports.h"
#include "api/registry.h"
#include "api/session_access.h"
#include "runtime/core/forks.h"
#include "runtime/core/storage.h"
#include "runtime/execution/device.h"
#include "runtime/execution/late_step.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

Feedback checked_feedback(const Model& model, const std::string& output_name, const std::string& input_name) {
  const Feedback feedback{find_input(model.inputs(), input_name), find_output(model.outputs(), output_name)};
  const Port &input = model.inputs()[feedback.input], &output = model.outputs()[feedback.output];
  const bool ranks_differ = input.shape && output.shape && input.shape->size() != output.shape->size();
  if (input.kind != Value::Kind::tensor || ranks_differ ||
      (output.dtype != DType::undefined && output.dtype != input.dtype))
    throw UsageError(message("cannot bind '{}', which is {}, to '{}', which is {}", output_name, type_text(output),
                             input_name, type_text(input)));
  return feedback;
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

Shape first_shape_of(const Model& model, const Feedback& feedback) {
  const Wire* past = graph_of(model).inputs()[feedback.input];
  const Type& present = graph_of(model).outputs()[feedback.output].wire->type;
  const std::optional<CacheAppend> append = cache_append_of(graph_of(model), feedback);
  Shape shape;
  for (int axis = 0; axis < past->type.rank(); ++axis) {
    // Exporters may give a cache's head size only a name, but the graph tells that of its output.
    Dim size = (*past->type.dims)[axis];
    if (!size.is_number() && present.rank() == past->type.rank()) size = (*present.dims)[axis];
    const bool is_open = !(*past->type.dims)[axis].is_number();
    shape.push_back(is_open && append && append->axis == axis ? 0 : size.is_number() ? size.number() : -1);
  }
  for (const Node* reader : past->consumers) {
    if (reader->attribute("least_length") != nullptr && std::ssize(shape) > kTokenAxis && shape[kTokenAxis] < 0)
      shape[kTokenAxis] = NodeView(*reader).int_attr("least_length");
  }
  return shape;
}

struct StatefulSession::Impl {
  const Port& port_of(size_t state) const { return session->inputs()[feedback[state].input]; }

  size_t find(std::string_view input) const {
    for (size_t state = 0; state < feedback.size(); ++state) {
      if (port_of(state).name == input) return state;
    }
    throw UsageError(message("no output is bound to '{}'", input));
  }

  Tensor first_state(size_t state, std::span<const Value> given) const {
    const Port& port = port_of(state);
    if (!port.shape) throw UsageError(message("the input '{}' has no known rank; give it a state", port.name));
    Shape shape = first_shapes[state];
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = size_of_symbol((*port.shape)[axis].symbol, inputs, given);
    }
    const Tensor zeros(port.dtype, shape);
    return feedback[state].placement.device != nullptr ? from_plain(zeros, feedback[state].placement) : zeros;
  }

  SessionOptions options;
  /// One of each for each state. A size is -1 where the given inputs must tell it.
  std::vector<Feedback> feedback;
  std::vector<Shape> first_shapes;
  /// Those that are not bound, and where the session has each of them.
  std::vector<Port> inputs, outputs;
  std::vector<size_t> input_places, output_places;
  std::optional<Session> session;
};

StatefulSession::StatefulSession(Model model, const Bindings& bindings, const SessionOptions& options)
    : states_(bindings.size()) {
  const ForkHold hold;
  const auto impl = std::make_shared<Impl>(options);
  for (const auto& [output, input] : bindings) {
    Feedback feedback = checked_feedback(model, output, input);
    if (std::ranges::count(impl->feedback, feedback.input, &Feedback::input) > 0)
      throw UsageError(message("two outputs are bound to '{}'", input));
    const std::optional<CacheAppend> append = cache_append_of(graph_of(model), feedback);
    if (append && first_backend(options)->make_append(append->axis))
      feedback.placement.layout = with_outermost(append->axis);
    const Type& present = graph_of(model).outputs()[feedback.output].wire->type;
    if (present.is_tensor() && present.dtype != DType::undefined && present.dtype != DType::string)
      feedback.placement.device = first_backend(options)->device();
    impl->feedback.push_back(feedback);
    impl->first_shapes.push_back(first_shape_of(model, feedback));
  }
  const auto list_unbound = [&](const std::vector<Port>& all, size_t Feedback::* place, std::vector<Port>& ports,
                                std::vector<size_t>& places) {
    for (size_t i = 0; i < all.size(); ++i) {
      if (std::ranges::count(impl->feedback, i, place) == 0) ports.push_back(all[places.emplace_back(i)]);
    }
  };
  list_unbound(model.inputs(), &Feedback::input, impl->inputs, impl->input_places);
  list_unbound(model.outputs(), &Feedback::output, impl->outputs, impl->output_places);
  impl->session = compile_session(std::move(model), options, {.feedback = impl->feedback});
  impl_ = impl;
}

const std::vector<Port>& StatefulSession::inputs() const { return impl_->inputs; }
const std::vector<Port>& StatefulSession::outputs() const { return impl_->outputs; }
const std::vector<std::string>& StatefulSession::notices() const { return impl_->session->notices(); }

std::vector<Value> StatefulSession::run(const Inputs& inputs) { return Internals::run(*this, inputs, nullptr, {}); }

std::vector<Value> run_and_keep(StatefulSession& session, const Inputs& inputs, WholeRun& whole) {
  return Internals::run(session, inputs, &whole, {});
}

std::vector<Value> run_session(StatefulSession& session, const Inputs& inputs, const RunTerms& terms) {
  return Internals::run(session, inputs, nullptr, terms);
}

std::vector<Value> Internals::run(StatefulSession& session, const Inputs& inputs, WholeRun* whole,
                                  const RunTerms& terms) {
  const ForkHold hold;
  const StatefulSession::Impl& impl = *session.impl_;
  const std::vector<Value> given = in_order(impl.inputs, inputs);
  check_inputs(impl.inputs, given);
  std::vector<Value> fed(impl.session->inputs().size()), results(impl.session->outputs().size());
  for (size_t i = 0; i < given.size(); ++i) fed[impl.input_places[i]] = given[i];
  for (size_t i = 0; i < impl.feedback.size(); ++i)
    fed[impl.feedback[i].input] = session.states_[i].is_tensor() ? session.states_[i] : impl.first_state(i, given);
  check_inputs(impl.session->inputs(), fed);
  const uint64_t number = of(*impl.session).run(fed, results, terms, /*for_caller=*/false);

  std::vector<Value> outputs, states;
  outputs.reserve(impl.outputs.size());
  states.reserve(impl.feedback.size());
  for (const size_t place : impl.output_places)
    outputs.push_back(with_copies(results[place], TensorStorage::is_shared));
  for (const Feedback& bound : impl.feedback) states.push_back(with_copies(results[bound.output], is_shared_state));
  if (whole != nullptr) {
    for (const auto& [input, output, placement] : impl.feedback) {
      fed[input] = to_plain(fed[input], placement);
      results[output] = to_plain(results[output], placement);
    }
    *whole = {std::move(fed), std::move(results), impl.options, impl.feedback, number};
  }
  session.states_ = std::move(states);
  return outputs;
}

Tensor StatefulSession::state(std::string_view input) const {
  const size_t index = impl_->find(input);
  if (!states_[index].is_tensor()) throw UsageError(message("'{}' has no state before the first run", input));
  return to_plain(states_[index], impl_->feedback[index].placement).tensor().clone();
}

void StatefulSession::set_state(std::string_view input, const Tensor& value) {
  const size_t index = impl_->find(input);
  check_inputs({impl_->port_of(index)}, std::vector<Value>{value});
  const Placement placement = impl_->feedback[index].placement;
  states_[index] = from_plain(value.clone(), placement);
  // Another thread may be the one that runs next.
  if (placement.device != nullptr) placement.device->wait();
}

void StatefulSession::reset() { std::ranges::fill(states_, Value()); }

}  // namespace twinrun
