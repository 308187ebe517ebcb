#include "tools/reduce/reduce.h"

#include <algorithm>
#include <unordered_set>

#include "api/model_access.h"
#include "api/ports.h"
#include "tools/reduce/shrink.h"
#include "tools/verify/fewest.h"
#include "tools/verify/test_cases.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// In running order.
using Nodes = std::vector<const Node*>;

class Reducer {
 public:
  Reducer(const Trial& trial, const Diagnosis& diagnosis)
      : trial_(trial), site_(diagnosis.examination.site), symptom_(diagnosis.symptom) {
    trial_.options.output_tolerances.clear();
    if (site_) trial_.options.tolerance = site_->found_with.tolerance;
    graph_ = site_ && site_->replay ? site_->graph : &graph_of(trial.model);
    replay_ = site_ && site_->replay ? site_->replay : std::make_shared<Replay>(*graph_, trial.inputs);
    for (const Wire* input : graph_->inputs()) varying_.insert(input);
    for (const Node& node : graph_->nodes()) {
      if (is_pure(node) &&
          std::ranges::none_of(node.inputs, [&](const Wire* input) { return varying_.contains(input); }))
        continue;
      std::ranges::copy_if(node.outputs, std::inserter(varying_, varying_.end()),
                           [](const Wire* wire) { return wire != nullptr; });
    }
  }

  Trial run() {
    Piece piece = fewest_nodes(first_nodes());
    for (size_t i = piece.outputs.size(); i-- > 0 && piece.outputs.size() > 1;) {
      Piece candidate = piece;
      candidate.outputs.erase(candidate.outputs.begin() + static_cast<ptrdiff_t>(i));
      if (shows(candidate)) piece = std::move(candidate);
    }
    // A subgraph's types hold the sizes that it was loaded with.
    if (!keeps_symbols_ && std::ranges::none_of(piece.nodes, &Node::has_subgraphs))
      piece = shrink_shapes(std::move(piece), [&](const Piece& p) { return shows(p); });
    return trial_of(piece);
  }

 private:
  Trial trial_of(const Piece& piece) const { return {assemble(piece), piece.inputs(), trial_.options, trial_.hooks}; }

  /// Once a piece has shown the mismatch in an output, so must every smaller one.
  bool shows(const Piece& piece) {
    try {
      const Symptom symptom = diagnose(trial_of(piece)).symptom;
      const bool is_same = symptom_ == Symptom::error ? symptom == Symptom::error
                                                      : symptom >= least_symptom_ && symptom != Symptom::error;
      if (is_same) least_symptom_ = symptom;
      return is_same;
    } catch (const ModelError&) {
      return false;
    }
  }

  /// What is needed outside `nodes` stays an output, since that decides which rewrites apply.
  Piece piece_of(const Nodes& nodes) {
    const std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
    Piece piece;
    std::unordered_set<const Wire*> seen{nullptr};
    for (const Node* node : nodes) {
      piece.nodes.push_back(*node);
      for (const Wire* input : node->inputs) {
        if (!seen.insert(input).second) continue;
        const Value value = replay_->values_of({input})[0];
        piece.leaves.push_back({input, value, value.is_tensor() && !varying_.contains(input),
                                keeps_symbols_ ? input->type.dims : std::nullopt});
      }
      for (const Wire* output : node->outputs) {
        if (!seen.insert(output).second) continue;
        const bool escapes =
            std::ranges::any_of(output->consumers, [&](const Node* reader) { return !members.contains(reader); });
        if (escapes || output->uses_as_output > 0) piece.outputs.push_back(output);
      }
    }
    return piece;
  }

  Nodes with_parents(const Nodes& nodes, int generations) const {
    std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
    for (Nodes newest = nodes; generations-- > 0 && !newest.empty();) {
      for (const Node* node : std::exchange(newest, {})) {
        for (const Wire* input : node->inputs) {
          if (input != nullptr && input->producer != nullptr && members.insert(input->producer).second)
            newest.push_back(input->producer);
        }
      }
    }
    return nodes_where([&](const Node& node) { return members.contains(&node); });
  }

  template <class Predicate>
  Nodes nodes_where(const Predicate& is_wanted) const {
    Nodes nodes;
    for (const Node& node : graph_->nodes()) {
      if (is_wanted(node)) nodes.push_back(&node);
    }
    return nodes;
  }

  bool shows(const Nodes& nodes) {
    if (nodes.empty()) return false;
    for (const bool keeps_symbols : {false, true}) {
      keeps_symbols_ = keeps_symbols;
      if (shows(piece_of(nodes))) return true;
    }
    return false;
  }

  /// The wrong step's own nodes, or as many of those before it as the mismatch needs: they set layouts and constants.
  Nodes first_nodes() {
    Nodes nodes =
        nodes_where([&](const Node& node) { return site_ && site_->node_ids.contains(node.sources.front().id); });
    for (int generations = 1; !nodes.empty(); generations *= 2) {
      if (shows(nodes)) return nodes;
      Nodes more = with_parents(nodes, generations);
      if (more.size() == nodes.size()) break;
      nodes = std::move(more);
    }
    nodes = nodes_where([](const Node&) { return true; });
    if (!shows(nodes))
      throw ModelError(
          "the mismatch does not show again in a copy of the graph; it may depend on timing or on earlier runs");
    return nodes;
  }

  Piece fewest_nodes(const Nodes& all) {
    const Nodes nodes = fewest(all, [&](const Nodes& rest) { return shows(rest); });
    shows(nodes);  // Settles whether these need their symbols.
    return piece_of(nodes);
  }

  Trial trial_;
  const std::optional<FaultSite>& site_;
  Symptom symptom_, least_symptom_ = Symptom::wrong_step;
  const Graph* graph_;
  std::shared_ptr<Replay> replay_;
  std::unordered_set<const Wire*> varying_;
  bool keeps_symbols_ = false;
};

/// One under which `test` fails as `verify` does. A bound for each element can be tighter than the default tolerance.
ToleranceOverride failing_tolerance(const Verification& verification) {
  const auto output = std::ranges::find(verification.outputs, Verdict::wrong, &OutputReport::verdict);
  if (output == verification.outputs.end()) return {};
  const Comparison& c = output->comparison;
  return c.ok() ? ToleranceOverride{0, c.largest.error / 2} : ToleranceOverride{c.rtol, c.atol};
}

}  // namespace

size_t reduce_trial(const Trial& trial, const std::filesystem::path& folder) {
  require_no_test_case(folder);
  const Diagnosis diagnosis = diagnose(trial);
  if (diagnosis.symptom == Symptom::not_applicable) throw UsageError(diagnosis.message);
  if (!diagnosis.is_mismatch()) {
    throw UsageError(message("there is nothing to reduce: {} agrees with {} on these inputs, in every step",
                             trial.options.session.backend, trial.options.reference));
  }
  const Trial reduced = Reducer(trial, diagnosis).run();
  const Examination last = diagnose(reduced).examination;
  write_test_case(folder, reduced.model, reduced.inputs, last.expected, failing_tolerance(last.verification));
  return graph_of(reduced.model).nodes().size();
}

size_t reduce(const Model& model, const Inputs& inputs, const std::filesystem::path& folder,
              const VerifyOptions& options) {
  return reduce_trial({model, in_order(model.inputs(), inputs), options}, folder);
}

}  // namespace twinrun
