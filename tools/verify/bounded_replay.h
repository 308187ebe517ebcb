// Carries the operators' error rules through the nodes that a step stands for.
#pragma once

#include <unordered_set>

#include "runtime/graph/error_context.h"
#include "tools/verify/methods.h"
#include "tools/verify/replay.h"

namespace twinrun {

/// How a step computes the nodes that it stands for.
struct Computation {
  const Methods* methods = nullptr;
  /// It holds the model's 16-bit floats in float32.
  bool widens = false;
  /// What it has given, for each target.
  std::span<const Value> observed;
  /// What follows from constants and shapes alone has been folded ahead of it, by the reference kernels.
  bool reads_folded_values = true;
};

struct Derivation {
  std::vector<Bounded> bounds;
  /// The nodes on the way that depend on more than constants and shapes; all of them, if none does.
  std::vector<const Node*> nodes;
};

/// For one run of one graph. It lets go of the values in `replay` as soon as no step to come can need them.
class BoundedReplay {
 public:
  BoundedReplay(const OpRegistry& ops, Replay& replay) : ops_(&ops), replay_(&replay) {}

  Derivation derive(const Wires& targets, const Computation& computation);
  /// Says that a step has given this wire's value, and has been checked.
  void settle(const Wire* wire);

 private:
  struct Entry {
    Bounded bounded;
    bool varies = false;
  };

  Entry entry_of(const Wire* wire, const std::unordered_map<const Wire*, Entry>& computed) const;
  Bounded as_read(Bounded value, const Wire& wire, bool widens) const;
  static std::vector<Bounded> evaluate(const Node& node, std::span<Entry> entries, bool varies, bool is_folded,
                                       const ErrorSetting& setting);
  bool is_needed(const Wire* wire) const;

  const OpRegistry* ops_;
  Replay* replay_;
  /// What no step has given, and several nodes read.
  std::unordered_map<const Wire*, Entry> remembered_;
  std::unordered_set<const Wire*> given_;
  /// A node is done when each of its outputs has been given, or is read only by nodes that are done.
  std::unordered_set<const Node*> done_;
  std::unordered_map<const Wire*, size_t> done_readers_;
};

}  // namespace twinrun
