#include "runtime/graph/op_registry.h"

#include <mutex>

#include "runtime/core/forks.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

namespace {

/// A plug-in may add operators while another thread loads a model.
std::mutex registries_mutex;

}  // namespace

void OpRegistry::add(OpDef def) {
  const ForkHold hold;
  const std::scoped_lock lock(registries_mutex);
  auto& versions = defs_[{def.domain, def.name}];
  if (versions.contains(def.since)) throw Error(message("{} is defined twice for opset {}", def.name, def.since));
  const int since = def.since;
  versions.emplace(since, std::move(def));
}

const OpDef* OpRegistry::find(std::string_view domain, std::string_view name, int opset) const {
  const ForkHold hold;
  const std::scoped_lock lock(registries_mutex);
  const auto versions = defs_.find({domain, name});
  if (versions == defs_.end()) return nullptr;
  const auto after = versions->second.upper_bound(opset);
  return after == versions->second.begin() ? nullptr : &std::prev(after)->second;
}

std::vector<const OpDef*> OpRegistry::all() const {
  const ForkHold hold;
  const std::scoped_lock lock(registries_mutex);
  std::vector<const OpDef*> defs;
  for (const auto& [key, versions] : defs_) {
    for (const auto& [since, def] : versions) defs.push_back(&def);
  }
  return defs;
}

}  // namespace twinrun
