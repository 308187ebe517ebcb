#include "runtime/graph/node.h"

#include <algorithm>

#include "runtime/core/address_space.h"
#include "runtime/core/dtype.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// An error whose text already names its node.
class NodeError : public ModelError {
 public:
  using ModelError::ModelError;
};

class StoppedAtNode : public StoppedError {
 public:
  using StoppedError::StoppedError;
};

}  // namespace

std::string_view Node::op() const { return def->name; }

bool Node::is(std::string_view op_name) const {
  return def->name == op_name && (def->domain.empty() || def->domain == kTwinrunDomain);
}

const Attribute* Node::attribute(std::string_view name) const {
  for (const auto& [key, value] : attributes) {
    if (key == name) return &value;
  }
  return nullptr;
}

bool Node::has_subgraphs() const {
  return std::ranges::any_of(attributes,
                             [](const auto& entry) { return std::holds_alternative<Subgraph>(entry.second); });
}

std::string Node::label() const { return message("node '{}' ({})", sources.front().name, sources.front().op); }

template <class T>
const T& NodeView::required(std::string_view name, std::string_view kind) const {
  const Attribute* attribute = node_->attribute(name);
  if (attribute == nullptr) fail("the attribute '{}' is missing", name);
  if (!std::holds_alternative<T>(*attribute)) fail("the attribute '{}' must be {}", name, kind);
  return std::get<T>(*attribute);
}

template <class T>
const std::vector<T>& NodeView::list(std::string_view name, std::string_view kind) const {
  static const std::vector<T> empty;
  return has_attr(name) ? required<std::vector<T>>(name, kind) : empty;
}

int64_t NodeView::int_attr(std::string_view name) const { return required<int64_t>(name, "an integer"); }

int64_t NodeView::int_attr(std::string_view name, int64_t fallback) const {
  return has_attr(name) ? int_attr(name) : fallback;
}

double NodeView::float_attr(std::string_view name) const { return required<double>(name, "a float"); }

double NodeView::float_attr(std::string_view name, double fallback) const {
  return has_attr(name) ? float_attr(name) : static_cast<float>(fallback);
}

const std::string& NodeView::string_attr(std::string_view name) const {
  return required<std::string>(name, "a string");
}

std::string NodeView::string_attr(std::string_view name, std::string_view fallback) const {
  return has_attr(name) ? string_attr(name) : std::string(fallback);
}

int NodeView::choice_attr(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has_attr(name)) return 0;
  const auto* found = std::ranges::find(choices, string_attr(name));
  if (found == choices.end()) fail("{} '{}' is not supported; use one of {}", name, string_attr(name), join(choices));
  return static_cast<int>(found - choices.begin());
}

DType NodeView::dtype_attr(std::string_view name, DType fallback) const {
  if (fallback != DType::undefined && int_attr(name, 0) == 0) return fallback;
  const DType dtype = dtype_from_number(int_attr(name));
  if (dtype == DType::undefined) fail("the attribute '{}' is {}, which is no element type", name, int_attr(name));
  return dtype;
}

const std::vector<int64_t>& NodeView::ints_attr(std::string_view name) const {
  return list<int64_t>(name, "a list of integers");
}

const std::vector<double>& NodeView::floats_attr(std::string_view name) const {
  return list<double>(name, "a list of floats");
}

const std::vector<std::string>& NodeView::strings_attr(std::string_view name) const {
  return list<std::string>(name, "a list of strings");
}

const Tensor& NodeView::tensor_attr(std::string_view name) const { return required<Tensor>(name, "a tensor"); }

const Graph& NodeView::graph_attr(std::string_view name) const { return *required<Subgraph>(name, "a graph"); }

const Type& NodeView::type_attr(std::string_view name) const { return required<Type>(name, "a type"); }

int NodeView::axis(int64_t axis, int rank) const {
  if (rank == 0) fail("a scalar has no axis {}", axis);
  if (axis < -rank || axis >= rank)
    fail("axis {} is out of range for rank {}; use {} to {}", axis, rank, -rank, rank - 1);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> NodeView::axes(const std::vector<int64_t>& axes, int rank) const {
  std::vector<int> result;
  for (int64_t given : axes) {
    const int counted = axis(given, rank);
    if (std::ranges::find(result, counted) != result.end()) fail("the axes {} name axis {} twice", axes, counted);
    result.push_back(counted);
  }
  return result;
}

void NodeView::fail_with(const std::string& reason) const { throw NodeError(node_->label() + ": " + reason); }

void rethrow_at(const Node& node) {
  try {
    throw;
  } catch (const NodeError&) {
    throw;
  } catch (const StoppedAtNode&) {
    throw;
  } catch (const StoppedError& error) {
    throw StoppedAtNode(node.label() + ": " + error.what());
  } catch (const std::bad_alloc&) {
    throw StoppedAtNode(node.label() + ": " + out_of_memory_text());
  } catch (const std::exception& error) {
    // Libraries and plug-ins have their own errors for it, which must not be taken for a fault of the node.
    if (!has_address_space(kLibraryHeadroom))
      throw StoppedAtNode(message("{}: {} ({})", node.label(), out_of_memory_text(), error.what()));
    NodeView(node).fail_with(error.what());
  }
}

}  // namespace twinrun
