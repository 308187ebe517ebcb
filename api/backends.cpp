// The backends of this process: those that are built in, and the plug-ins that it has loaded.
#include <algorithm>
#include <list>
#include <mutex>

#include "api/registry.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/interpreter/interpreter.h"
#include "backends/plugin_host/custom_operators.h"
#include "backends/plugin_host/library.h"
#include "backends/plugin_host/plugin_backend.h"
#include "runtime/core/forks.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

struct Entry {
  std::string name;
  /// Null for a backend that is built in.
  const TwinrunPlugin* plugin = nullptr;
  std::map<BackendOptions, std::shared_ptr<const Backend>> opened;

  bool answers_to(std::string_view wanted) const {
    return name == wanted || (plugin != nullptr && plugin->alias != nullptr && plugin->alias == wanted);
  }
};

class Catalogue {
 public:
  /// It is never destroyed, since sessions in static storage may outlive it.
  static Catalogue& get() {
    static auto* const catalogue = new Catalogue;
    return *catalogue;
  }

  void add(std::shared_ptr<const Backend> backend) {
    Entry& entry = entries_.emplace_back(backend->name());
    entry.opened[{}] = std::move(backend);
  }

  Entry& load(const std::filesystem::path& file) {
    try {
      const TwinrunPlugin& plugin = plugin_host::open_library(file);
      if (const auto same = std::ranges::find(entries_, &plugin, &Entry::plugin); same != entries_.end()) return *same;
      if (loaded(plugin.name) != nullptr) throw FileError(message("there is a backend '{}' already", plugin.name));
      plugin_host::add_custom_operators(plugin, extensible_operators());
      return entries_.emplace_back(plugin.name, &plugin);
    } catch (const Error& error) {
      throw FileError(message("cannot load the plug-in '{}': {}", file.string(), error.what()));
    }
  }

  Entry& find(const std::string& name) {
    if (Entry* entry = loaded(name)) return *entry;
    const auto installed = plugin_host::installed_plugins();
    if (const auto file = installed.find(name); file != installed.end()) return load(file->second);
    // Only a plug-in itself knows its alias.
    const std::vector<BackendInfo> broken = load_installed();
    if (Entry* entry = loaded(name)) return *entry;
    std::vector<std::string> names;
    for (const Entry& entry : entries_) names.push_back(entry.name);
    // Not in the order in which this process has loaded them.
    std::ranges::sort(names);
    throw UsageError(message("there is no backend '{}'; use one of {}{}", name, join(names),
                             broken.empty() ? "" : "; " + broken[0].details.at("reason")));
  }

  std::shared_ptr<const Backend> open(Entry& entry, const BackendOptions& options) {
    BackendOptions own;
    for (const auto& [key, value] : options) {
      const size_t dot = key.find('.');
      if (dot == std::string::npos)
        throw UsageError(message("the option '{}' must start with its backend's name, as in opencl.device", key));
      const Entry& owner = find(lowercase(key.substr(0, dot)));
      if (owner.plugin == nullptr) throw UsageError(message("the {} backend has no option '{}'", owner.name, key));
      if (&owner == &entry) own[key.substr(dot + 1)] = value;
    }
    if (!entry.opened.contains(own))
      entry.opened.emplace(own, plugin_host::open_backend(*entry.plugin, own, operators()));
    return entry.opened[own];
  }

  std::vector<BackendInfo> describe(const BackendOptions& options) {
    const std::vector<BackendInfo> broken = load_installed();
    open(entries_.front(), options);  // Refuses options that are nobody's.
    std::vector<BackendInfo> infos;
    for (Entry& entry : entries_) {
      try {
        infos.push_back(open(entry, options)->info());
      } catch (const Error& error) {
        infos.push_back({entry.name, false, entry.plugin->description, {{"reason", error.what()}}});
      }
    }
    infos.insert(infos.end(), broken.begin(), broken.end());
    return infos;
  }

  std::mutex mutex;

 private:
  Catalogue() {
    add(make_cpu_backend());
    add(make_interpreter_backend());
  }

  Entry* loaded(std::string_view name) {
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.answers_to(name); });
    return found != entries_.end() ? &*found : nullptr;
  }

  /// Returns those that cannot be loaded.
  std::vector<BackendInfo> load_installed() {
    std::vector<BackendInfo> broken;
    for (const auto& [name, file] : plugin_host::installed_plugins()) {
      try {
        if (loaded(name) == nullptr) load(file);
      } catch (const Error& error) {
        broken.push_back({name, false, "a plug-in", {{"reason", error.what()}}});
      }
    }
    return broken;
  }

  std::list<Entry> entries_;
};

}  // namespace

std::vector<BackendInfo> backends(const BackendOptions& options) {
  const ForkHold hold;
  const std::scoped_lock lock(Catalogue::get().mutex);
  return Catalogue::get().describe(options);
}

std::string load_plugin(const std::filesystem::path& file) {
  const ForkHold hold;
  const std::scoped_lock lock(Catalogue::get().mutex);
  return Catalogue::get().load(file).name;
}

std::shared_ptr<const Backend> find_backend(std::string_view name, const BackendOptions& options) {
  const ForkHold hold;
  const std::scoped_lock lock(Catalogue::get().mutex);
  return Catalogue::get().open(Catalogue::get().find(lowercase(name)), options);
}

void add_backend(std::shared_ptr<const Backend> backend) {
  const ForkHold hold;
  const std::scoped_lock lock(Catalogue::get().mutex);
  Catalogue::get().add(std::move(backend));
}

}  // namespace twinrun
