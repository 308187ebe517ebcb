// From JSON to nodes with nGraph's own attributes, which the translations then read.
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "runtime/graph/graph_limits.h"
#include "serializer/nesting.h"
#include "serializer/ngraph/ngraph.h"
#include "serializer/ngraph/translations.h"
#include "twinrun/error.h"

namespace twinrun {
namespace ngraph {
namespace {

using Json = nlohmann::json;

/// Sums of a few sizes and paddings then cannot overflow.
constexpr double kLargestInteger = 1e15;

/// Other keys that no translation reads are labels and hints. These change a node's meaning unless they are 0 or false.
constexpr std::string_view kUnsupportedModes[] = {"ceil_mode", "op_version", "pad_mode", "pad_type", "training"};

const Json& member(const Json& object, const char* key, Json::value_t kind, std::string_view owner) {
  const auto found = object.find(key);
  if (found == object.end() || found->type() != kind)
    throw ModelError(message("{} has no {} '{}'", owner, Json(kind).type_name(), key));
  return *found;
}

const std::string& text_of(const Json& object, const char* key, std::string_view owner) {
  return member(object, key, Json::value_t::string, owner).get_ref<const std::string&>();
}

std::vector<std::string> names_of(const Json& object, const char* key, std::string_view owner) {
  const Json& names = member(object, key, Json::value_t::array, owner);
  if (!std::ranges::all_of(names, &Json::is_string))
    throw ModelError(message("'{}' of {} must hold names", key, owner));
  return names.get<std::vector<std::string>>();
}

bool is_integer(const Json& value) {
  if (!value.is_number()) return false;
  const double number = value.get<double>();
  return std::abs(number) <= kLargestInteger && number == std::floor(number);
}

/// What is of no use becomes a kind that no translation accepts, so it is refused only if it is read.
Attribute to_attribute(const std::string& key, const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return int64_t{value.get<bool>() ? 1 : 0};
  if (value.is_number() && key == "eps") return value.get<double>();
  if (is_integer(value)) return value.get<int64_t>();
  if (const auto name = value.find("c_type_string"); name != value.end() && name->is_string())
    return name->get<std::string>();
  if (!value.is_array()) return Type();
  if (key == "value" && std::ranges::all_of(value, &Json::is_string)) return value.get<std::vector<std::string>>();
  if (std::ranges::all_of(value, is_integer)) return value.get<std::vector<int64_t>>();
  return Type();
}

/// A node without its inputs.
Node to_node(const Json& entry, int position) {
  const std::string& name = text_of(entry, "name", message("entry {} of 'ops'", position));
  const std::string& op = text_of(entry, "op", message("the node '{}'", name));
  Node node{.sources = {{position, name, op}}};
  const auto add_attributes = [&](const Json& object) {
    for (const auto& [key, value] : object.items()) node.attributes.emplace_back(key, to_attribute(key, value));
  };
  const bool declares_type = op == "Parameter" || op == "Constant";
  if (declares_type && !entry.contains("element_type") && entry.contains("value_type"))
    add_attributes(member(entry, "value_type", Json::value_t::object, node.label()));
  add_attributes(entry);
  return node;
}

class FunctionReader {
 public:
  FunctionReader(const Json& function, const OpRegistry& ops) : function_(function), graph_(ops) {}

  Graph read() && {
    const Json& entries = member(function_, "ops", Json::value_t::array, kFunction);
    if (entries.size() > kMostNodes)
      throw ModelError(message("it has {} nodes; the limit is {}", entries.size(), kMostNodes));
    std::vector<Node> nodes;
    for (const Json& entry : entries) nodes.push_back(to_node(entry, static_cast<int>(nodes.size())));
    require_known_operators(nodes);
    add_inputs(nodes);
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i].sources[0].op != "Parameter") translate(nodes[i], entries[i]);
    }
    add_outputs();
    return std::move(graph_);
  }

 private:
  static constexpr std::string_view kFunction = "its nGraph function";

  static void require_known_operators(const std::vector<Node>& nodes) {
    std::set<std::string> unknown;
    for (const Node& node : nodes) {
      const std::string& op = node.sources[0].op;
      if (op != "Parameter" && find_translation(op) == nullptr) unknown.insert(op);
    }
    if (!unknown.empty())
      throw ModelError(message("it uses nGraph operators that Twinrun does not have: {}", join(unknown)));
  }

  void define(const std::string& name, Wire* wire) {
    if (!wires_.emplace(name, wire).second) throw ModelError(message("two nodes have the name '{}'", name));
    if (wire->name.empty()) wire->name = name;
  }

  void add_inputs(const std::vector<Node>& nodes) {
    std::map<std::string, Type> unlisted;
    for (const Node& node : nodes) {
      const SourceNode& source = node.sources[0];
      if (source.op == "Parameter" && !unlisted.emplace(source.name, declared_type(NodeView(node))).second)
        throw ModelError(message("two nodes have the name '{}'", source.name));
    }
    for (const std::string& name : names_of(function_, "parameters", kFunction)) {
      const auto parameter = unlisted.extract(name);
      if (!parameter) throw ModelError(message("'parameters' lists '{}' twice, or it is no Parameter", name));
      define(name, graph_.add_input(name, parameter.mapped()));
    }
    if (!unlisted.empty()) throw ModelError(message("'parameters' does not list '{}'", unlisted.begin()->first));
  }

  void translate(Node& node, const Json& entry) {
    const Translation& translation = *find_translation(node.sources[0].op);
    Expansion e(graph_, node, nullptr);
    if (entry.contains("inputs")) {
      for (const std::string& name : names_of(entry, "inputs", node.label())) {
        const auto found = wires_.find(name);
        if (found == wires_.end()) e.fail("it reads '{}', which is no earlier node", name);
        node.inputs.push_back(found->second);
      }
    }
    const auto [least, most] = translation.inputs;
    const int64_t count = std::ssize(node.inputs);
    if (count < least || count > most) e.fail("has {} inputs; expected {}", count, count < least ? least : most);
    for (std::string_view mode : kUnsupportedModes) {
      if (e.flag_attr(mode)) e.fail("'{}' is {}; only 0 is supported", mode, e.int_attr(mode));
    }
    try {
      define(node.sources[0].name, translation.add(e));
    } catch (...) {
      rethrow_at(node);
    }
  }

  void add_outputs() {
    std::unordered_map<std::string, int> times_listed;
    for (const std::string& name : names_of(function_, "result", kFunction)) {
      const auto found = wires_.find(name);
      if (found == wires_.end()) throw ModelError(message("'result' lists '{}', which is no node", name));
      const int times = ++times_listed[name];
      graph_.add_output(times == 1 ? name : message("{}.{}", name, times), found->second);
    }
  }

  const Json& function_;
  Graph graph_;
  std::unordered_map<std::string, Wire*> wires_;
};

Json parse(std::string_view text) {
  require_shallow_nesting(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    throw FileError(message("it is not valid JSON: {}", reason.substr(reason.find(' ') + 1)));
  }
}

}  // namespace
}  // namespace ngraph

Graph read_ngraph(std::string_view json, const OpRegistry& ops) {
  const nlohmann::json functions = ngraph::parse(json);
  if (!functions.is_array() || functions.size() != 1)
    throw ModelError(message("an nGraph file must be a list of one function, but it has {}", functions.size()));
  return ngraph::FunctionReader(functions[0], ops).read();
}

}  // namespace twinrun
