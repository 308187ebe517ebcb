#include "api/ports.h"

#include "runtime/core/text.h"
#include "runtime/execution/bound_ports.h"
#include "runtime/execution/device.h"
#include "runtime/execution/overlaps.h"
#include "runtime/graph/type.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

bool accepts(const Port& port, const Value& value) {
  if (value.kind() == Value::Kind::none) return port.optional;
  if (value.kind() != port.kind) return false;
  const bool is_untyped = port.dtype == DType::undefined || (!value.is_tensor() && value.dtype() == DType::undefined);
  if (!is_untyped && value.dtype() != port.dtype) return false;
  const auto fits = [](const Dimension& wanted, int64_t size) { return wanted.size < 0 || wanted.size == size; };
  return !port.shape || std::ranges::equal(*port.shape, value.tensor().shape(), fits);
}

bool lacks_memory(const Tensor& tensor) {
  return tensor.dtype() == DType::undefined ||
         (tensor.data() == nullptr && tensor.size() > 0 && device_of(tensor) == nullptr);
}

}  // namespace

std::string to_text(const Dimension& dimension) {
  if (dimension.size >= 0) return to_text(dimension.size);
  return dimension.symbol.empty() ? "?" : dimension.symbol;
}

std::string type_text(const Port& port) {
  return to_text(Type{port.kind, port.dtype, {}, port.optional}) + (port.shape ? to_text(*port.shape) : "");
}

size_t find_input(const std::vector<Port>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(message("'{}'", port.name));
  throw UsageError(message("the model has no input '{}'; it takes {}", name, names.empty() ? "none" : join(names)));
}

std::vector<Value> in_order(const std::vector<Port>& ports, const Inputs& inputs) {
  std::vector<Value> ordered(ports.size());
  for (const auto& [name, value] : inputs) ordered[find_input(ports, name)] = value;
  return ordered;
}

size_t find_output(const std::vector<Port>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) throw UsageError(message("the model has no output '{}'", name));
  return found - ports.begin();
}

std::vector<Value> in_order(const std::vector<Port>& ports, const OutputBuffers& buffers) {
  std::vector<Value> ordered(ports.size());
  for (const auto& [name, buffer] : buffers) ordered[find_output(ports, name)] = buffer;
  return ordered;
}

void check_inputs(const std::vector<Port>& ports, std::span<const Value> values) {
  if (values.size() != ports.size()) {
    throw UsageError(message("the model takes {} inputs, but is given {}", ports.size(), values.size()));
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (!accepts(port, values[i])) {
      const std::string given = values[i].kind() == Value::Kind::none ? "missing" : to_text(Type::of(values[i]));
      throw UsageError(message("the input '{}' is {}; expected {}", port.name, given, type_text(port)));
    }
    if (!values[i].is_tensor()) continue;
    if (lacks_memory(values[i].tensor())) throw UsageError(message("the input '{}' has no memory", port.name));
  }
}

void check_buffers(const std::vector<Port>& ports, std::span<const Value> outputs) {
  if (outputs.size() != ports.size())
    throw UsageError(message("the model has {} outputs, but is given room for {}", ports.size(), outputs.size()));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].is_tensor()) continue;
    if (lacks_memory(outputs[i].tensor()))
      throw UsageError(message("the buffer for '{}' has no memory", ports[i].name));
    for (size_t other = 0; other < i; ++other) {
      if ((outputs[other].is_tensor() && overlap(outputs[i].tensor(), outputs[other].tensor())) ||
          BoundPorts::share_memory(outputs.subspan(other, 1), outputs.subspan(i, 1)))
        throw UsageError(message("the buffer for '{}' overlaps the output '{}'", ports[i].name, ports[other].name));
    }
  }
}

}  // namespace twinrun
