#include "tools/inputs/input_folder.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "api/model_access.h"
#include "runtime/core/text.h"
#include "serializer/value_file.h"
#include "twinrun/error.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

/// The N of input_N.
std::optional<size_t> number_of(const fs::path& file) {
  constexpr std::string_view kPrefix = "input_";
  const std::string stem = file.stem();
  size_t number = 0;
  if (stem.starts_with(kPrefix)) std::from_chars(stem.data() + kPrefix.size(), stem.data() + stem.size(), number);
  return stem == message("{}{}", kPrefix, number) ? std::optional(number) : std::nullopt;
}

bool is_result(const fs::path& file) {
  const std::string name = file.filename();
  return name.starts_with("output_") || name.starts_with("dump_");
}

/// Whether input_N means the Nth of `numbered`. Keras and others also name inputs so, counting from 1.
bool counts_by_position(const std::vector<fs::path>& files, const std::vector<std::string>& numbered,
                        const std::vector<std::string>& names) {
  const fs::path *surplus = nullptr, *contested = nullptr;
  bool are_all_names = true, are_all_protobuf = true;
  for (const fs::path& file : files) {
    const std::optional<size_t> number = number_of(file);
    if (!number) continue;
    const bool is_name = std::ranges::count(names, file.stem().string()) > 0;
    are_all_names &= is_name;
    are_all_protobuf &= lowercase(file.extension().string()) == ".pb";
    if (*number >= numbered.size()) {
      if (surplus == nullptr || !is_name) surplus = &file;
    } else if (numbered[*number] != file.stem().string()) {
      contested = &file;
    }
  }
  if (surplus != nullptr && are_all_names) return false;
  if (surplus != nullptr)
    throw UsageError(message("'{}' is one too many: the model takes {} inputs", surplus->string(), numbered.size()));
  // Counting would give an input two files.
  const auto has_file = [&](const std::string& name) {
    return std::ranges::any_of(files, [&](const fs::path& file) { return !number_of(file) && file.stem() == name; });
  };
  if (contested != nullptr && are_all_names && has_file(numbered[*number_of(*contested)])) return false;
  // ONNX's test layout always counts, whatever the inputs are called.
  if (contested == nullptr || !are_all_names || are_all_protobuf) return true;
  throw UsageError(message("'{}' could be the input '{}' by its name, or '{}' by its position; use --input NAME=FILE",
                           contested->string(), contested->stem().string(), numbered[*number_of(*contested)]));
}

}  // namespace

std::vector<fs::path> tensor_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    // Archives from macOS bring a ._NAME with each file.
    if (is_value_file(entry) && !entry.is_directory() && !entry.path().filename().string().starts_with("._"))
      files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

InputFolder::InputFolder(const fs::path& folder, const Model& model) : folder_(folder) {
  if (!fs::is_directory(folder)) throw FileError(message("there is no folder '{}'", folder.string()));
  // Only the inputs that have no initializer are numbered, overridden or not.
  std::vector<std::string> numbered;
  std::map<std::string, std::string> inputs_by_stem;
  for (const Port& port : model.inputs()) {
    inputs_by_stem[port.name] = inputs_.emplace_back(port.name);
    if (std::ranges::count(overridden_inputs_of(model), port.name) == 0) numbered.push_back(port.name);
  }
  const std::vector<fs::path> files = tensor_files_in(folder);
  if (counts_by_position(files, numbered, inputs_)) {
    for (size_t i = 0; i < numbered.size(); ++i) inputs_by_stem[message("input_{}", i)] = numbered[i];
  }
  for (const fs::path& file : files) {
    if (is_archive(file)) {
      match_archive(file, inputs_by_stem);
    } else if (const auto input = inputs_by_stem.find(file.stem()); input != inputs_by_stem.end()) {
      candidates_[input->second].push_back(file);
    } else if (!is_result(file)) {
      unread_.push_back(file.filename());
    }
  }
}

void InputFolder::match_archive(const fs::path& file, const std::map<std::string, std::string>& inputs_by_stem) {
  const std::vector<std::string> arrays = names_in_archive(file);
  const auto named = inputs_by_stem.find(file.stem());
  for (const std::string& array : arrays) {
    if (std::ranges::count(inputs_, array) > 0) {
      candidates_[array].push_back(file);
    } else if (arrays.size() == 1 && named != inputs_by_stem.end()) {
      candidates_[named->second].push_back(file);
    } else {
      unread_.push_back(message("'{}' in {}", array, file.filename().string()));
    }
  }
}

void InputFolder::refuse() const {
  constexpr size_t kListed = 8;
  const auto listed = [](std::vector<std::string> names) {
    if (names.size() > kListed) {
      names.resize(kListed);
      names.emplace_back("...");
    }
    return join(names);
  };
  throw FileError(message(
      "'{}' holds no input of the model{}; expected NAME or input_N as .npy or .pb, or a .npz with the arrays {}",
      folder_.string(), unread_.empty() ? "" : ", only " + listed(unread_), listed(inputs_)));
}

fs::path InputFolder::file_for(const std::string& input) const {
  const auto found = candidates_.find(input);
  if (found == candidates_.end()) return {};
  const std::vector<fs::path>& files = found->second;
  if (files.size() == 1) return files.front();
  throw UsageError(message("both '{}' and '{}' hold the input '{}'; remove one, or choose with --input",
                           files[0].string(), files[1].string(), input));
}

}  // namespace twinrun
