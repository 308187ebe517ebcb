#include <nlohmann/json.hpp>

#include "tools/cli/options.h"
#include "tools/cli/output.h"

namespace twinrun::cli {
namespace {

Json output_json(const std::string& name, const Comparison& c) {
  return {{"name", name},
          {"ok", c.ok()},
          {"max_abs_error", json_number(c.largest.error)},
          {"at", c.largest.at},
          {"expected", json_number(c.largest.expected)},
          {"got", json_number(c.largest.got)},
          {"relative_rms_error", json_number(c.relative_rms_error)},
          {"rtol", c.rtol},
          {"atol", c.atol},
          {"elements", c.elements},
          {"failures", c.failures},
          {"non_finite_failures", c.non_finite_failures},
          {"message", c.summary()}};
}

void print_report(const Options& options, const std::vector<Port>& ports, const Verification& result) {
  Table table{"output", "result", ">largest error", "at", ">expected", ">got", ">relative RMS error"};
  for (size_t i = 0; i < ports.size(); ++i) {
    const Comparison& c = result.outputs[i];
    table.add({ports[i].name, c.ok() ? "ok" : "WRONG", scientific(c.largest.error), to_text(c.largest.at),
               to_text(c.largest.expected), to_text(c.largest.got), scientific(c.relative_rms_error)});
  }
  table.print();
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!result.outputs[i].ok()) print_line(message("'{}': {}", ports[i].name, result.outputs[i].summary()));
  }
  print_line(
      message("{} {} {}.", options.session.backend, result.ok() ? "agrees with" : "DIFFERS from", options.reference));
}

}  // namespace

ExitStatus verify_command(const Options& options) {
  const Model model = Model::load(options.paths.front(), options.load);
  const InputSet inputs = gather_inputs(model, options.inputs);
  const Verification result = verify(model, inputs.values, {options.session, options.reference, options.tolerance});
  if (options.json) {
    Json outputs = Json::array();
    for (size_t i = 0; i < result.outputs.size(); ++i)
      outputs.push_back(output_json(model.outputs()[i].name, result.outputs[i]));
    print_json({{"ok", result.ok()},
                {"backend", options.session.backend},
                {"reference", options.reference},
                {"outputs", outputs},
                {"first_wrong", nullptr},
                {"generated_inputs", generated_json(model.inputs(), inputs)}});
  } else {
    print_generated(model.inputs(), inputs);
    print_report(options, model.outputs(), result);
  }
  return result.ok() ? kFine : kDiffers;
}

}  // namespace twinrun::cli
