#include <nlohmann/json.hpp>

#include "tools/cli/commands/commands.h"
#include "tools/cli/input_sets.h"
#include "tools/cli/output.h"
#include "tools/reduce/reduce.h"

namespace twinrun::cli {
namespace {

struct ReduceOptions : ComparisonOptions {
  std::filesystem::path output_dir;
};

ExitStatus reduce_command(ReduceOptions& options) {
  complete(options);
  const Model model = Model::load(model_file(options), options.load);
  const std::vector<NamedInputs> sets = input_sets(options, model, options.seeds);
  Trial trial{.model = model_for_sets(model, sets), .options = verify_options(options)};
  std::optional<Examiner> examiner;
  InputSet inputs;
  for (const NamedInputs& set : sets) {
    inputs = gather_inputs(model, set.sources);
    trial.inputs = inputs.values;
    if (&set == &sets.back() || diagnose(trial, examiner).is_mismatch()) break;
  }
  const size_t nodes = naming_picked_shapes(inputs, [&] { return reduce_trial(trial, options.output_dir); });
  if (options.json) {
    print_json({{"nodes", nodes},
                {"folder", options.output_dir.string()},
                {"generated_inputs", generated_json(trial.model.inputs(), inputs)}});
  } else {
    print_generated(trial.model.inputs(), inputs);
    print_line(message("Wrote a case of {} {} to '{}', which `twinrun test` and `twinrun verify` take.", nodes,
                       nodes == 1 ? "node" : "nodes", options.output_dir.string()));
  }
  return kFine;
}

}  // namespace

void add_reduce_command(Commands& commands) {
  const auto [app, o] = commands.add(
      {"reduce", "Shrink a mismatch to a test case of a few nodes", "model.onnx --output-dir bug"}, reduce_command);
  add_model_argument(app, o, kModelOrCase);
  app.add_option("--output-dir", o.output_dir, "Write the case here")->required()->type_name("DIR");
  add_comparison_options(app, o);
  add_running_options(app, o, /*takes_lists=*/true);
}

}  // namespace twinrun::cli
