#include "runtime/graph/reference_context.h"

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/watch.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/kernel_room.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

ReferenceContext::ReferenceContext(const Node& node, std::span<const Type* const> inputs, RunServices* services)
    : ShapeContext(node, inputs), all_inputs_(inputs), services_(services), results_(node.outputs.size()) {}

Tensor& ReferenceContext::output(int index) {
  Value& result = results_.at(index);
  if (!result.is_tensor()) result = Tensor(output_type(index).dtype, output_shape(index));
  return result.tensor();
}

void ReferenceContext::store(int index, std::span<const double> values) {
  if (has_output(index)) twinrun::store(output(index), values);
}

void ReferenceContext::store(int index, std::span<const int64_t> values) {
  if (has_output(index)) twinrun::store(output(index), values);
}

void ReferenceContext::set_output(int index, Value value) {
  if (has_output(index)) results_[index] = std::move(value);
}

RunServices& ReferenceContext::services() const {
  if (services_ == nullptr) fail("cannot be evaluated outside a run");
  return *services_;
}

std::vector<Value> ReferenceContext::run_subgraph(std::string_view attribute, std::vector<Value> inputs) const {
  const Graph& subgraph = graph_attr(attribute);
  const size_t expected = subgraph.inputs().size() - node().capture_count;
  if (inputs.size() != expected) fail("its {} takes {} inputs, but is given {}", attribute, expected, inputs.size());
  for (const Type* captured : all_inputs_.last(node().capture_count)) inputs.push_back(captured->value);
  return services().run_subgraph(subgraph, inputs);
}

uint64_t ReferenceContext::random_seed() const { return services().next_seed(node()); }

std::vector<Value> ReferenceContext::take_results() {
  for (int index = 0; index < output_count(); ++index) {
    const std::optional<Shape> promised = has_output(index) ? output_type(index).shape() : std::nullopt;
    if (!promised) continue;
    // Plans trust the rule when they lay out memory, so a kernel that disagrees with it must not go unnoticed.
    const Tensor& made = results_[index].kind() == Value::Kind::none ? output(index) : results_[index].tensor();
    if (made.shape() != *promised || made.dtype() != output_type(index).dtype) {
      fail("output {} is {}, but should be {}", index, Type::of(made), output_type(index));
    }
  }
  return std::move(results_);
}

std::vector<Value> evaluate(const Node& node, std::span<const Value* const> inputs, RunServices* services) {
  std::vector<Type> types(inputs.size());
  std::vector<const Type*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    types[i] = Type::of(*inputs[i]);
    pointers[i] = &types[i];
  }
  ReferenceContext context(node, pointers, services);
  context.infer();
  try {
    check_limits();
    require_room_for_kernel(context);
    node.def->reference(context);
    return context.take_results();
  } catch (const NotYetKnown&) {
    context.fail("an input that it needs is an empty optional");
  } catch (...) {
    rethrow_at(node);
  }
}

}  // namespace twinrun
