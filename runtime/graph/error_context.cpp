#include "runtime/graph/error_context.h"

#include <unordered_map>

#include "runtime/core/elements.h"
#include "runtime/core/watch.h"
#include "runtime/graph/kernel_room.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/typical_sizes.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// How much an operator without a rule is taken to magnify its inputs' relative errors.
constexpr double kCoarseGain = 8;

bool is_zero(const Value& radii) {
  bool found = false;
  with_tensors(radii, [&](const Tensor& tensor) {
    const std::span bytes(static_cast<const char*>(tensor.data()), tensor.byte_size());
    found = found || std::ranges::any_of(bytes, [](char byte) { return byte != 0; });
    return tensor;
  });
  return !found;
}

/// Of the finite elements, masks apart; but infinite for radii of which one is.
double rms_of(const Value& value, bool is_radii = false) {
  long double squares = 0, count = 0;
  with_tensors(value, [&](const Tensor& tensor) {
    if ((kString | kComplex).contains(tensor.dtype())) return tensor;
    for (const long double x : to_doubles(tensor)) {
      if (!is_radii && (!std::isfinite(x) || x <= kLargestMask)) continue;
      squares += x * x;
      ++count;
    }
    return tensor;
  });
  return count > 0 ? static_cast<double>(std::sqrt(squares / count)) : 0;
}

void widen_to(Bounded& bound, const Bounded& other) {
  if (!bound.radii.is_tensor() || !other.radii.is_tensor()) return;
  std::vector<double> radii = to_doubles(bound.radii.tensor());
  std::ranges::transform(radii, to_doubles(other.radii.tensor()), radii.begin(),
                         [](double own, double least) { return std::isfinite(least) ? std::max(own, least) : own; });
  bound.radii = tensor_from(bound.radii.dtype(), bound.radii.tensor().shape(), radii);
}

void use_expansion(ErrorContext& c) {
  std::vector<Bounded> parts;
  try {
    parts = c.bound_nodes([](Expansion& e) { return expand(e); });
  } catch (const ModelError&) {
    return c.use_coarse_rule();
  }
  // Expansions of 16-bit floats work in float32, which is more than an implementation need do. But none can be asked
  // to do better, as where a mask of -10,000 swallows a whole row's scores.
  if (const Rounding rounding = c.rounding(); rounding.unit > rounding.working_unit) {
    c.use_coarse_rule();
    for (int i = 0; i < c.output_count(); ++i) widen_to(c.bound(i), parts[i]);
    return;
  }
  // The values stay the reference kernel's, so that they test the expansion too.
  c.run_reference();
  for (int i = 0; i < c.output_count(); ++i) c.bound(i) = std::move(parts[i]);
}

void apply_rule(ErrorContext& c) {
  const OpDef& def = *c.node().def;
  if (std::ranges::any_of(c.bounded_inputs(), [](const Bounded* x) { return x != nullptr && x->is_unknown; }))
    return c.give_up();
  if (def.error) return def.error(c);
  if (def.reads_only_shapes) return c.run_reference();
  if (def.is_view) return move_bounds(c, [](int input) { return input == 0; });
  if (def.expand) return use_expansion(c);
  c.use_coarse_rule();
}

using WireValues = std::unordered_map<const Wire*, Bounded>;

std::vector<Bounded> run_nodes(const Graph& graph, WireValues values, std::span<const Wire* const> targets,
                               ErrorSetting setting) {
  setting.observed = nullptr;
  std::unordered_map<const Wire*, size_t> reads;
  const auto value_of = [&](const Wire* wire) -> const Bounded* {
    if (wire == nullptr) return nullptr;
    const auto [entry, is_constant] = values.try_emplace(wire);
    if (is_constant) entry->second.value = wire->type.value;
    return &entry->second;
  };
  for (const Node& node : graph.nodes()) {
    std::vector<const Bounded*> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), value_of);
    std::vector<Bounded> results = evaluate_bounded(node, inputs, setting);
    for (size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] != nullptr) values[node.outputs[i]] = std::move(results[i]);
    }
    for (const Wire* input : node.inputs) {
      if (input != nullptr && ++reads[input] == input->consumers.size() && std::ranges::count(targets, input) == 0)
        values.erase(input);
    }
  }
  std::vector<Bounded> results;
  for (const Wire* target : targets) results.push_back(target != nullptr ? *value_of(target) : Bounded{});
  return results;
}

}  // namespace

ErrorContext::ErrorContext(const Node& node, std::span<const Type* const> types, BoundedInputs inputs,
                           const ErrorSetting& setting)
    : ReferenceContext(node, types, setting.services), inputs_(inputs), setting_(setting) {
  Spread spread;
  for (const Bounded* input : inputs) {
    if (input == nullptr || input->is_exact()) continue;
    spread = {std::max(spread.sums, input->spread.sums), spread.has_jumps || input->spread.has_jumps};
  }
  bounds_.assign(node.outputs.size(), {.spread = spread});
}

bool ErrorContext::is_exact_from(int first) const {
  return std::ranges::all_of(inputs_.subspan(std::min<size_t>(first, inputs_.size())),
                             [](const Bounded* input) { return input == nullptr || input->is_exact(); });
}

std::vector<Value> ErrorContext::evaluate_with(const std::vector<Value>& inputs) const {
  std::vector<const Value*> values(inputs_.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (inputs_[i] == nullptr) continue;
    values[i] = i < inputs.size() && inputs[i].kind() != Value::Kind::none ? &inputs[i] : &inputs_[i]->value;
  }
  return evaluate(node(), values, setting_.services);
}

void ErrorContext::set(int output, const BallWriter& written) {
  if (!has_output(output)) return;
  set_output(output, written.values());
  bound(output).radii = written.radii();
}

void ErrorContext::set(int output, Bounded bounded) {
  if (!has_output(output)) return;
  set_output(output, bounded.value);
  bound(output) = std::move(bounded);
}

void ErrorContext::give_up() {
  run_reference();
  for (Bounded& bound : bounds_) bound.is_unknown = bound.spread.has_jumps = true;
}

void ErrorContext::use_coarse_rule() {
  double carried = 0;
  for (const Bounded* input : inputs_) {
    if (input == nullptr || input->is_exact()) continue;
    if (!is_float(input->value.dtype())) return give_up();
    carried = std::max(carried, rms_of(input->radii, /*is_radii=*/true) / rms_of(input->value));
  }
  if (!(carried < 1 / kCoarseGain)) return give_up();
  const std::vector<Value> results = evaluate_with({});
  for (int i = 0; i < output_count(); ++i) {
    set_output(i, results[i]);
    if (results[i].kind() == Value::Kind::none) continue;
    if (!is_float(results[i].dtype())) {
      bound(i).is_unknown = carried > 0;
      continue;
    }
    const double share = default_rtol(results[i].dtype()) + kCoarseGain * carried;
    bound(i).radii = with_tensors(results[i], [&](const Tensor& tensor) {
      std::vector<double> radii = to_doubles(tensor);
      const std::vector<double> sizes = typical_sizes(radii, tensor.shape());
      for (size_t at = 0; at < radii.size(); ++at)
        radii[at] = std::isfinite(radii[at]) ? share * (std::abs(radii[at]) + sizes[at]) : 0;
      return tensor_from(radius_type(tensor.dtype()), tensor.shape(), radii);
    });
  }
}

std::vector<Bounded> ErrorContext::bound_nodes(const std::function<std::vector<Wire*>(Expansion&)>& write) const {
  Graph graph(*setting_.ops);
  Node twin = node();
  WireValues values;
  for (int i = 0; i < input_count(); ++i) {
    if (!has_input(i)) continue;
    twin.inputs[i] = graph.add_constant(input_name(i), input(i));
    values[twin.inputs[i]] = bounded(i);
  }
  Expansion expansion(graph, twin, nullptr);
  const std::vector<Wire*> targets = write(expansion);
  return run_nodes(graph, std::move(values), {targets.data(), targets.size()}, setting_);
}

std::vector<Bounded> ErrorContext::take_bounded() {
  std::vector<Value> results = take_results();
  const bool follows_rounding = std::ranges::any_of(
      inputs_, [](const Bounded* input) { return input != nullptr && !input->has_certain_zeros(); });
  for (size_t i = 0; i < results.size(); ++i) {
    Bounded& bound = bounds_[i];
    bound.value = std::move(results[i]);
    bound.follows_rounding = bound.follows_rounding || follows_rounding;
    if (is_zero(bound.radii)) bound.radii = {};
    if (bound.is_exact()) bound.spread = {};
    if (!bound.is_exact() && bound.tipping != Tipping::none) bound.spread.has_jumps = true;
  }
  return std::move(bounds_);
}

std::vector<Bounded> evaluate_bounded(const Node& node, BoundedInputs inputs, const ErrorSetting& setting) {
  std::vector<Type> types(inputs.size());
  std::vector<const Type*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) pointers[i] = &(types[i] = Type::of(inputs[i]->value));
  }
  ErrorContext context(node, pointers, inputs, setting);
  context.infer();
  try {
    check_limits();
    require_room_for_kernel(context);
    apply_rule(context);
    return context.take_bounded();
  } catch (const NotYetKnown&) {
    context.fail("an input that it needs is an empty optional");
  } catch (...) {
    rethrow_at(node);
  }
}

Bounded evaluate_bounded(const OpRegistry& ops, std::string_view op, const std::vector<Bounded>& inputs,
                         Attributes attributes) {
  Wire nameless;
  const Node node{.def = ops.find("", op, kNewestOpset),
                  .opset = kNewestOpset,
                  .inputs = std::vector(inputs.size(), &nameless),
                  .outputs = {&nameless},
                  .attributes = std::move(attributes),
                  .sources = {{.op = std::string(op)}}};
  std::vector<const Bounded*> pointers(inputs.size());
  std::ranges::transform(inputs, pointers.begin(), [](const Bounded& input) { return &input; });
  return evaluate_bounded(node, pointers, {.ops = &ops}).front();
}

std::vector<Bounded> evaluate_bounded(const Graph& graph, BoundedInputs inputs, const ErrorSetting& setting) {
  WireValues values;
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = *inputs[i];
  std::vector<const Wire*> targets;
  for (const GraphOutput& output : graph.outputs()) targets.push_back(output.wire);
  return run_nodes(graph, std::move(values), targets, setting);
}

void move_bounds(ErrorContext& c, const std::function<bool(int input)>& is_data) {
  if (c.is_exact_from(0)) return c.run_reference();
  std::vector<Value> radii(c.input_count());
  double addend_roundings = 0;
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    const Bounded& input = c.bounded(i);
    if (!is_data(i) && !input.is_exact()) return c.give_up();
    if (is_data(i)) radii[i] = input.is_exact() ? uniform_radii(input.value, 0) : input.radii;
    addend_roundings = std::max(addend_roundings, input.spread.addend_roundings);
  }
  c.run_reference();
  radii = c.evaluate_with(radii);
  for (int i = 0; i < c.output_count(); ++i) {
    c.bound(i).radii = std::move(radii[i]);
    c.bound(i).spread.addend_roundings = addend_roundings;
  }
}

double default_rtol(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::c128: return 1e-10;
    case DType::f32:
    case DType::c64: return 1e-4;
    case DType::f16: return 1e-2;
    case DType::bf16: return 5e-2;
    default: return 0;
  }
}

}  // namespace twinrun
