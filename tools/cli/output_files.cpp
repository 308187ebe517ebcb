#include "tools/cli/output_files.h"

#include <algorithm>

#include "api/model_access.h"
#include "serializer/model_io.h"
#include "serializer/npy.h"
#include "serializer/staged_file.h"
#include "tools/inputs/input_folder.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

namespace fs = std::filesystem;

void append(std::vector<FileInUse>& files, const std::vector<FileInUse>& more) {
  files.insert(files.end(), more.begin(), more.end());
}

/// Those that options name one by one.
std::vector<FileInUse> named_files(const Options& options) {
  std::vector<FileInUse> files{{options.session.config, "the settings file of --config"}};
  for (const auto& [name, file] : options.inputs.files) files.push_back({file, message("the input '{}'", name)});
  for (const fs::path& file : options.plugins) files.push_back({file, "a plug-in"});
  for (const auto& [key, value] : options.session.backend_options) files.push_back({value, "the option " + key});
  return files;
}

/// In the folder, and in the folders of input sets within it.
void add_tensor_files(const fs::path& folder, std::vector<FileInUse>& files) {
  if (!fs::is_directory(folder)) return;
  std::vector<fs::path> folders{folder};
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) folders.push_back(entry);
  }
  for (const fs::path& set : folders) {
    for (const fs::path& file : tensor_files_in(set)) files.push_back({file, "a tensor in the folder of inputs"});
  }
}

std::vector<FileInUse> files_read(const Options& options) {
  std::vector<FileInUse> files = named_files(options);
  add_tensor_files(options.inputs.folder, files);
  for (const fs::path& model : options.paths) {
    const bool is_case = fs::exists(model / "model.onnx");
    append(files, files_of_model(is_case ? model / "model.onnx" : model).in_use());
    if (!is_case) continue;
    add_tensor_files(model, files);
    files.push_back({model / "data.json", "the test case's tolerance"});
  }
  return files;
}

/// The names that an output's file may get.
std::vector<std::string> file_names(const Port& port, size_t number) {
  const bool is_certain = port.dtype != DType::undefined && !port.optional;
  const bool is_array = port.kind == Value::Kind::tensor && npy_can_hold(port.dtype);
  std::vector<std::string> names;
  if (is_array || !is_certain) names.push_back(message("output_{}.npy", number));
  if (!is_array || !is_certain) names.push_back(message("output_{}.pb", number));
  return names;
}

}  // namespace

void check_output_files(const Options& options, OutputFiles outputs, const std::vector<FileInUse>& also_read) {
  std::erase_if(outputs, [](const auto& output) { return output.second.empty(); });
  std::map<fs::path, std::string_view> writers;
  for (const auto& [option, file] : outputs) {
    const Destination destination = destination_of(file);
    if (const auto [other, is_new] = writers.emplace(destination.path, option); !is_new && !destination.is_stream)
      throw UsageError(message("{} and {} both name '{}'", other->second, option, file.string()));
  }
  // Finding a model's external data takes a pass over it, which a new file does not need.
  std::erase_if(outputs, [](const auto& output) { return !fs::is_regular_file(output.second); });
  if (outputs.empty()) return;
  std::vector<FileInUse> inputs = files_read(options);
  append(inputs, also_read);
  for (const auto& [option, file] : outputs) require_not_in_use(option, file, inputs);
}

void check_run_outputs(const Options& options, const Model& model, const fs::path& folder, bool writes_dumps) {
  if (!folder.empty() && !fs::exists(folder)) return;
  std::vector<fs::path> outputs;
  for (size_t i = 0; i < model.outputs().size() && !folder.empty(); ++i) {
    for (const std::string& name : file_names(model.outputs()[i], i)) outputs.push_back(folder / name);
  }
  std::ranges::for_each(outputs, destination_of);
  // The dumps' names are known only after the run.
  if (writes_dumps) {
    for (const fs::path& file : tensor_files_in(folder.empty() ? "." : folder)) {
      if (file.filename().string().starts_with("dump_")) outputs.push_back(file);
    }
  }
  std::vector<FileInUse> inputs = named_files(options);
  append(inputs, files_of(model).in_use());
  for (const auto& [name, file] : input_files(model, options.inputs))
    inputs.push_back({file, message("the input '{}'", name)});
  for (const fs::path& file : outputs) require_not_in_use("run", file, inputs);
}

}  // namespace twinrun::cli
