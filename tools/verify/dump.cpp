#include "tools/verify/dump.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "api/model_access.h"
#include "api/ports.h"
#include "api/session_access.h"
#include "tools/verify/tracker.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Brackets are common in names, so they stand for themselves.
bool matches(const std::string& pattern, const std::string& name) {
  std::string escaped;
  for (char letter : pattern)
    escaped += letter == '[' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

class Dumper final : public Tracker {
 public:
  Dumper(const Graph& model, const std::vector<std::string>& patterns) : Tracker(model) {
    for (const std::string& pattern : patterns) {
      if (!select(model, pattern)) throw UsageError(message("no value or node of the model matches '{}'", pattern));
    }
  }

  std::vector<DumpedValue> take_values() { return std::move(values_); }

  void restart() override {
    Tracker::restart();
    values_.clear();
    for (auto& [wire, count] : occurrences_) count = 0;
  }

 private:
  bool select(const Graph& graph, const std::string& pattern) {
    bool found = false;
    for (const Node& node : graph.nodes()) {
      for (const Wire* wire : node.outputs) {
        if (wire == nullptr || wire->name.empty() ||
            !(matches(pattern, wire->name) || matches(pattern, node.sources.front().name)))
          continue;
        found = true;
        occurrences_.emplace(wire, 0);
      }
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) found = select(**subgraph, pattern) || found;
      }
    }
    return found;
  }

  void leaving(std::span<const Value> /*outputs*/) override {
    Replay& replay = *frames().back().replay;
    for (const Node& node : frames().back().source->nodes()) {
      for (const Wire* wire : node.outputs) {
        const auto selected = occurrences_.find(wire);
        if (selected != occurrences_.end())
          values_.push_back({wire->name, snapshot(replay.values_of({wire})[0]), selected->second++, !replay.has(wire)});
      }
    }
  }

  std::map<const Wire*, int64_t> occurrences_;
  std::vector<DumpedValue> values_;
};

}  // namespace

std::vector<DumpedValue> run_and_dump(const Model& model, const Session& session, std::span<const Value> inputs,
                                      std::span<Value> outputs, const std::vector<std::string>& patterns) {
  Dumper dumper(graph_of(model), patterns);
  run_session(session, inputs, outputs, {.observer = &dumper, .draws_as_new = true});
  return dumper.take_values();
}

std::vector<DumpedValue> dump(const Model& model, const Inputs& inputs, const std::vector<std::string>& patterns,
                              const SessionOptions& options) {
  std::vector<Value> outputs(model.outputs().size());
  return run_and_dump(model, Session(model, options), in_order(model.inputs(), inputs), outputs, patterns);
}

}  // namespace twinrun
