#include <nlohmann/json.hpp>

#include "api/internals.h"
#include "serializer/model_io.h"
#include "tools/cli/options.h"
#include "tools/cli/output.h"

namespace twinrun::cli {

ExitStatus convert_command(const Options& options) {
  const std::filesystem::path& file = options.paths.back();
  convert_model(options.paths.front(), file, operators(), options.external_above);
  if (options.json) {
    print_json({{"file", file.string()}});
  } else {
    print_line(message("Wrote '{}'.", file.string()));
  }
  return kFine;
}

}  // namespace twinrun::cli
