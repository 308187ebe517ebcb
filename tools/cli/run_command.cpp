#include <nlohmann/json.hpp>

#include "runtime/core/elements.h"
#include "serializer/value_file.h"
#include "tools/cli/options.h"
#include "tools/cli/output.h"

namespace twinrun::cli {
namespace {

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
  for (int64_t i = 0; i < shown; ++i) texts.push_back(element_text(tensor, i));
  if (shown < tensor.size()) texts.emplace_back("...");
  return join(texts, " ");
}

}  // namespace

ExitStatus run_command(const Options& options) {
  Model model = Model::load(options.paths.front(), options.load);
  const InputSet inputs = gather_inputs(model, options.inputs);
  const Session session(std::move(model), options.session);
  std::vector<Value> outputs(session.outputs().size());
  session.run(inputs.values, outputs);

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

  if (options.json) {
    print_json({{"outputs", list}, {"generated_inputs", generated_json(session.inputs(), inputs)}});
    return kFine;
  }
  print_generated(session.inputs(), inputs);
  table.print();
  if (!options.output_dir.empty()) print_line(message("Wrote the outputs to '{}'.", options.output_dir.string()));
  return kFine;
}

}  // namespace twinrun::cli
