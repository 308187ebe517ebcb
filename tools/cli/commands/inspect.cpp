#include <nlohmann/json.hpp>

#include "api/independent_dims.h"
#include "api/ports.h"
#include "tools/bench/summary.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/output.h"

namespace twinrun::cli {
namespace {

struct InspectOptions : Options {
  bool plan = false;
};

struct Cost {
  double flops = 0;
  std::vector<Value> inputs;
  std::vector<std::string> input_types;
};

/// Absent where an input's shape cannot be made up, as for a sequence.
std::optional<Cost> cost_of(const Model& model, const InputSources& sources) {
  const auto has_shape = [&](const Port& port) {
    const bool can_generate = port.dtype != DType::undefined && (port.shape || sources.shapes.contains(port.name));
    return can_generate || sources.files.contains(port.name);
  };
  if (sources.folder.empty() && !std::ranges::all_of(model.inputs(), has_shape)) return std::nullopt;
  const InputSet inputs = gather_inputs(model, sources);
  Cost cost{count_flops(model_for_inputs(model, inputs.values), inputs.values), inputs.values};
  for (const Value& value : inputs.values) cost.input_types.push_back(to_text(Type::of(value)));
  return cost;
}

bool gives_sizes(const InputSources& sources) {
  return !sources.shapes.empty() || !sources.dims.empty() || !sources.files.empty() || !sources.folder.empty();
}

Json ports_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = port.shape ? Json::array() : Json();
    for (const Dimension& d : port.shape.value_or(std::vector<Dimension>{})) {
      shape.push_back(d.size >= 0 ? Json(d.size) : d.symbol.empty() ? Json() : Json(d.symbol));
    }
    list.push_back({{"name", port.name},
                    {"kind", to_text(port.kind)},
                    {"optional", port.optional},
                    {"dtype", to_text(port.dtype)},
                    {"shape", shape}});
  }
  return list;
}

void print_model(const Model& model, const ModelSummary& summary, const std::optional<Cost>& cost) {
  Table ports{"", "name", "type"};
  for (const Port& port : model.inputs()) ports.add({"input", port.name, type_text(port)});
  for (const Port& port : model.outputs()) ports.add({"output", port.name, type_text(port)});
  print(ports);
  print_line();
  Table operators{"operator", ">nodes"};
  for (const auto& [name, count] : summary.operators) operators.add({name, to_text(count)});
  print(operators);
  print_line();
  print_line(message("{} parameters, in {} MB.", summary.parameters,
                     rounded(static_cast<double>(summary.parameter_bytes) / 1e6)));
  if (cost) print_line(message("{} GFLOP for inputs of {}.", rounded(cost->flops / 1e9), abridged(cost->input_types)));
}

void print_plan(const std::vector<PlannedStep>& plan) {
  Table table{">step", "operator", "backend", "kernel", "nodes", "note"};
  for (size_t i = 0; i < plan.size(); ++i) {
    const auto& [step, depth, note] = plan[i];
    table.add({to_text(i + 1), std::string(2 * static_cast<size_t>(depth), ' ') + step.op, step.backend, step.kernel,
               abridged(step.nodes), note});
  }
  print_line();
  print(table);
}

ExitStatus inspect_command(InspectOptions& options) {
  complete(options);
  const Model model = Model::load(options.paths.front(), options.load);
  const ModelSummary summary = summarize(model);
  const std::optional<Cost> cost = cost_of(model, options.inputs);
  const auto inputs = cost && gives_sizes(options.inputs) ? std::span(cost->inputs) : std::span<const Value>();
  const std::vector<PlannedStep> plan =
      options.plan ? planned_steps(Session(model_for_inputs(model, inputs), options.session), inputs)
                   : std::vector<PlannedStep>{};
  if (!options.json) {
    print_model(model, summary, cost);
    if (options.plan) print_plan(plan);
    return kFine;
  }
  Json json{{"inputs", ports_json(model.inputs())},
            {"outputs", ports_json(model.outputs())},
            {"operators", summary.operators},
            {"parameters", summary.parameters},
            {"parameter_bytes", summary.parameter_bytes},
            {"flops", cost ? Json(cost->flops) : Json()}};
  if (options.plan) json["plan"] = Json::array();
  for (const auto& [step, depth, note] : plan) {
    json["plan"].push_back(to_json(step));
    json["plan"].back().update({{"depth", depth}, {"note", note}});
  }
  print_json(json);
  return kFine;
}

}  // namespace

void add_inspect_command(Commands& commands) {
  const auto [app, o] = commands.add(
      {"inspect", "Show a model's inputs, outputs, operators and cost", "model.onnx --plan"}, inspect_command);
  add_model_argument(app, o);
  app.add_flag("--plan", o.plan, "Show which backend and kernel runs each node");
  add_running_options(app, o, /*takes_lists=*/false);
}

}  // namespace twinrun::cli
