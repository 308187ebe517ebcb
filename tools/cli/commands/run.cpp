#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "api/independent_dims.h"
#include "runtime/core/elements.h"
#include "serializer/value_file.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/output.h"
#include "tools/cli/output_files.h"
#include "tools/verify/dump.h"

namespace twinrun::cli {
namespace {

struct RunOptions : Options {
  std::filesystem::path output_dir;
  std::vector<std::string> dumps;
};

std::string element_text(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::string) return message("'{}'", tensor.values<std::string>()[i]);
  if (tensor.dtype() == DType::u64) return to_text(get_bits(tensor, i));
  return is_float(tensor.dtype()) ? to_text(get_double(tensor, i)) : to_text(get_int(tensor, i));
}

std::string preview(const Value& value) {
  if (value.kind() == Value::Kind::sequence) return message("{} items", value.items().size());
  if (value.kind() == Value::Kind::map) return message("{} entries", value.map_keys().size());
  if (!value.is_tensor() || kComplex.contains(value.dtype())) return {};
  const Tensor& tensor = value.tensor();
  const int64_t shown = std::min<int64_t>(tensor.size(), is_float(tensor.dtype()) ? 4 : 12);
  std::vector<std::string> texts;
  texts.reserve(shown + 1);
  for (int64_t i = 0; i < shown; ++i) texts.push_back(element_text(tensor, i));
  if (shown < tensor.size()) texts.emplace_back("...");
  return join(texts, " ");
}

/// A model's name for a value cannot be trusted as a path, and two may differ only in what is dropped here.
std::string file_stem(const DumpedValue& dump, size_t number) {
  constexpr size_t kLongest = 120;
  std::string name = dump.name.substr(dump.name.size() - std::min(dump.name.size(), kLongest));
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '-'; }, '_');
  return message("dump_{}_{}", number, name);
}

Json save_dumps(const std::vector<DumpedValue>& dumps, const std::filesystem::path& folder, Table& table) {
  Json list = Json::array();
  for (const DumpedValue& dump : dumps) {
    const std::filesystem::path file = folder / (file_stem(dump, list.size()) + to_text(extension_for(dump.value)));
    write_value(file, dump.value, {.name = dump.name, .kind = dump.value.kind(), .dtype = dump.value.dtype()});
    const std::string source = dump.is_derived ? "interpreter" : "plan";
    table.add({dump.name, to_text(Type::of(dump.value)), source, file.string()});
    list.push_back({{"name", dump.name}, {"occurrence", dump.occurrence}, {"from", source}, {"file", file.string()}});
  }
  return list;
}

ExitStatus run_command(RunOptions& options) {
  complete(options);
  Model model = Model::load(options.paths.front(), options.load);
  check_run_outputs(options, model, options.output_dir, /*writes_dumps=*/!options.dumps.empty());
  const InputSet inputs = gather_inputs(model, options.inputs);
  model = model_for_inputs(std::move(model), inputs.values);
  // Only a dump needs the model's own weights, so otherwise they are freed early.
  const std::optional<Model> source = options.dumps.empty() ? std::nullopt : std::optional(model);
  const Session session(std::move(model), options.session);
  std::vector<Value> outputs(session.outputs().size());
  std::vector<DumpedValue> dumped;
  naming_picked_shapes(inputs, [&] {
    if (!source) return session.run(inputs.values, outputs);
    dumped = run_and_dump(*source, session, inputs.values, outputs, options.dumps);
  });

  if (!options.output_dir.empty()) std::filesystem::create_directories(options.output_dir);
  Table table{"output", "type", "values"};
  Json list = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value& value = outputs[i];
    const Port& port = session.outputs()[i];
    table.add({port.name, to_text(Type::of(value)), preview(value)});
    list.push_back({{"name", port.name},
                    {"kind", to_text(value.kind())},
                    {"dtype", to_text(value.dtype())},
                    {"shape", value.is_tensor() ? Json(value.tensor().shape()) : Json()}});
    if (options.output_dir.empty()) continue;
    const std::filesystem::path file = options.output_dir / message("output_{}{}", i, extension_for(value));
    write_value(file, value, port);
    list.back()["file"] = file.string();
  }

  Table dump_table{"value", "type", "from", "file"};
  const Json dumps = save_dumps(dumped, options.output_dir, dump_table);

  if (options.json) {
    print_json({{"outputs", list}, {"dumps", dumps}, {"generated_inputs", generated_json(session.inputs(), inputs)}});
    return kFine;
  }
  print_generated(session.inputs(), inputs);
  print(table);
  if (source) print(dump_table);
  if (!options.output_dir.empty()) print_line(message("Wrote the outputs to '{}'.", options.output_dir.string()));
  return kFine;
}

}  // namespace

void add_run_command(Commands& commands) {
  const auto [app, o] =
      commands.add({"run", "Run a model once", "model.onnx --input x=image.npy --output-dir out"}, run_command);
  add_model_argument(app, o);
  app.add_option("--output-dir", o.output_dir, "Write output_N.npy here")->type_name("DIR");
  add_repeated(app, "--dump", "PATTERN", "Also save the values, or nodes' outputs, of these names; * is any text",
               [&o](const std::string& text) { o.dumps.push_back(text); });
  add_running_options(app, o, /*takes_lists=*/false);
}

}  // namespace twinrun::cli
