#include <nlohmann/json.hpp>

#include "api/registry.h"
#include "serializer/model_io.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/output.h"

namespace twinrun::cli {
namespace {

struct ConvertOptions : Options {
  size_t external_above = SIZE_MAX;
};

ExitStatus convert_command(ConvertOptions& options) {
  const std::filesystem::path& file = options.paths.back();
  convert_model(options.paths.front(), file, operators(), options.external_above);
  if (options.json) {
    print_json({{"file", file.string()}});
  } else {
    print_line(message("Wrote '{}'.", file.string()));
  }
  return kFine;
}

}  // namespace

void add_convert_command(Commands& commands) {
  const auto [app, o] = commands.add(
      {"convert", "Write a model as .onnx, .json, .onnxtxt or .textproto", "model.json model.onnx"}, convert_command);
  app.add_option("FILES", o.paths, "IN, then OUT")->required()->expected(2)->type_name("");
  app.add_option("--external-above", o.external_above, "Keep a larger model's weights in OUT.data; default: 2 GiB")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE");
  add_limit_options(app, o);
}

}  // namespace twinrun::cli
