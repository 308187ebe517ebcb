#include <nlohmann/json.hpp>

#include "tools/cli/commands/commands.h"
#include "tools/cli/output.h"

namespace twinrun::cli {
namespace {

ExitStatus backends_command(Options& options) {
  complete(options);
  Table table{"backend", "available", "description"};
  Json list = Json::array();
  for (const BackendInfo& info : backends(options.session.backend_options)) {
    list.push_back({{"name", info.name},
                    {"available", info.available},
                    {"description", info.description},
                    {"details", info.details}});
    table.add({info.name, info.available ? "yes" : "no", info.description});
    for (const auto& [key, value] : info.details) table.add({"", "", message("  {}: {}", key, value)});
  }
  if (options.json) {
    print_json({{"backends", list}});
  } else {
    print(table);
  }
  return kFine;
}

}  // namespace

void add_backends_command(Commands& commands) {
  const auto [app, o] =
      commands.add({"backends", "List the backends and what they run on", "--json"}, backends_command);
  add_plugin_options(app, o);
}

}  // namespace twinrun::cli
