#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/independent_dims.h"
#include "api/ports.h"
#include "runtime/core/dtype.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/input_sets.h"
#include "tools/cli/output.h"
#include "tools/cli/output_files.h"
#include "tools/cli/progress_bar.h"
#include "twinrun/error.h"
#include "twinrun/tune.h"

namespace twinrun::cli {
namespace {

struct TuneArguments : Options {
  double max_error = 0;
  std::filesystem::path output_file;
};

/// How many samples are generated, and the most that one batch is cut into.
constexpr int kSamples = 12;

/// The rows of the batch that every input has, if the model lets its size vary; otherwise 0.
int64_t batch_size(const Model& model, const Inputs& inputs) {
  int64_t rows = 0;
  for (const Port& port : model.inputs()) {
    const Value& value = inputs.at(port.name);
    if (!value.is_tensor() || value.tensor().rank() == 0 || byte_width(value.dtype()) == 0 || !port.shape ||
        port.shape->empty() || port.shape->front().size >= 0)
      return 0;
    if (rows > 0 && rows != value.tensor().shape()[0]) return 0;
    rows = value.tensor().shape()[0];
  }
  return rows;
}

std::vector<Inputs> cut_batch(const Inputs& batch, int64_t rows) {
  std::vector<Inputs> samples(std::min<int64_t>(rows, kSamples));
  for (int64_t i = 0, count = std::ssize(samples); i < count; ++i) {
    for (const auto& [name, value] : batch) {
      Shape shape = value.tensor().shape();
      const int64_t first = rows * i / count;
      shape[0] = rows * (i + 1) / count - first;
      const auto* start =
          static_cast<const std::byte*>(value.tensor().data()) + value.tensor().byte_size() / rows * first;
      samples[i][name] = Tensor::borrow(value.dtype(), shape, start).clone();
    }
  }
  return samples;
}

std::vector<Inputs> read_samples(const Model& model, const Options& options, bool& has_generated) {
  const bool has_no_samples = options.inputs.folder.empty() && options.inputs.files.empty() &&
                              !std::filesystem::is_directory(options.paths.front());
  std::vector<Inputs> samples;
  for (const NamedInputs& named : input_sets(options, model, has_no_samples ? kSamples : 1)) {
    const InputSet set = gather_inputs(model, named.sources);
    has_generated |= std::ranges::any_of(set.generated, [](const std::string& how) { return !how.empty(); });
    Inputs& sample = samples.emplace_back();
    for (size_t i = 0; i < set.values.size(); ++i) sample[model.inputs()[i].name] = set.values[i];
  }
  const int64_t rows = samples.size() == 1 ? batch_size(model, samples[0]) : 0;
  return rows > 1 ? cut_batch(samples[0], rows) : samples;
}

Json to_json(const Tuning& tuning, const TuneArguments& options, bool has_generated) {
  Json layers = Json::array();
  for (const TunedLayer& layer : tuning.layers) {
    Json costs = Json::object();
    for (const auto& [precision, cost] : layer.costs)
      costs[precision] = {{"ms", cost.ms}, {"error", json_number(cost.error)}};
    layers.push_back({{"name", layer.name},
                      {"op", layer.op},
                      {"precision", layer.precision},
                      {"reason", layer.reason.empty() ? Json() : Json(layer.reason)},
                      {"costs", costs}});
  }
  return {{"ok", tuning.ok},
          {"speedup", tuning.speedup},
          {"relative_rms_error", json_number(tuning.relative_rms_error)},
          {"fitted_error", json_number(tuning.fitted_error)},
          {"max_error", options.max_error},
          {"held_back_samples", tuning.held_back_samples},
          {"fitted_samples", tuning.fitted_samples},
          {"rejections", tuning.rejections},
          {"generated_inputs", has_generated},
          {"layers", layers}};
}

void print_tuning(const Tuning& tuning, const TuneArguments& options) {
  Table table{"layer",    "precision",  ">f32 ms",     ">i16 ms",     ">bf16 ms",
              ">int8 ms", ">i16 error", ">bf16 error", ">int8 error", "stays exact"};
  std::map<std::string, int> counts;
  for (const TunedLayer& layer : tuning.layers) {
    const auto cell = [&](const char* precision, double TunedLayer::Cost::* figure) {
      return layer.costs.contains(precision)
                 ? (figure == &TunedLayer::Cost::ms ? rounded : scientific)(layer.costs.at(precision).*figure)
                 : "-";
    };
    constexpr auto kMs = &TunedLayer::Cost::ms, kError = &TunedLayer::Cost::error;
    table.add({layer.name, layer.precision, cell("f32", kMs), cell("i16", kMs), cell("bf16", kMs), cell("int8", kMs),
               cell("i16", kError), cell("bf16", kError), cell("int8", kError), layer.reason});
    ++counts[layer.precision];
  }
  print(table);
  print_line();
  print_line(message("Layers: {} in int8, {} in bf16, {} in i16, {} exact in f32. {} times as fast as f32.",
                     counts["int8"], counts["bf16"], counts["i16"], counts["f32"], rounded(tuning.speedup)));
  print_line(message("Worst relative RMS error: {} on {} held-back samples, {} on {} fitted ones; the budget is {}.",
                     scientific(tuning.relative_rms_error), tuning.held_back_samples, scientific(tuning.fitted_error),
                     tuning.fitted_samples, options.max_error));
  if (tuning.rejections > 0)
    print_line(
        message("The held-back samples turned down {} faster choice(s) first; more samples would make this one surer.",
                tuning.rejections));
  print_line(tuning.ok ? message("Wrote '{}'; use it with --config.", options.output_file.string())
                       : "Even f32 is beyond the budget, so no settings were written.");
}

ExitStatus tune_command(TuneArguments& options) {
  check_output_files(options, {{"--output", options.output_file}});
  complete(options);
  const std::filesystem::path file = model_file(options);
  Model model = Model::load(file, options.load);
  bool has_generated = false;
  const std::vector<Inputs> samples = read_samples(model, options, has_generated);
  for (const Inputs& sample : samples) model = model_for_inputs(model, in_order(model.inputs(), sample));
  if (has_generated)
    print_notice("inputs were generated, so the result says little about real data; give samples with --input-dir");

  const Tuning tuning = [&] {
    ProgressBar bar;
    std::string shown;
    const auto progress = [&](std::string_view stage, double share) {
      if (std::exchange(shown, stage) != stage && !bar.is_shown()) print_notice(shown);
      bar.show(share, shown);
    };
    return tune(model, samples, options.output_file,
                {options.max_error, options.session, file.filename().string(), progress});
  }();
  for (const std::string& notice : tuning.notices) print_notice(notice);
  if (options.json) print_json(to_json(tuning, options, has_generated));
  if (!options.json) print_tuning(tuning, options);
  return tuning.ok ? kFine : kDiffers;
}

}  // namespace

void add_tune_command(Commands& commands) {
  const auto [app, o] = commands.add({"tune", "Pick each layer's precision under a budget of error",
                                      "model.onnx --input-dir samples --max-error 0.02 --output model.tuned.json"},
                                     tune_command);
  add_model_argument(app, o, kModelOrCase);
  app.add_option("--max-error", o.max_error, "The relative RMS error that each output may have")
      ->required()
      ->type_name("E");
  app.add_option("--output", o.output_file, "Write the settings here, for --config")->required()->type_name("FILE");
  add_running_options(app, o, /*takes_lists=*/true);
}

}  // namespace twinrun::cli
