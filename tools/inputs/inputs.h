// Gathers a model's inputs from files, and makes up the rest.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "twinrun/error.h"
#include "twinrun/inputs.h"

namespace twinrun {

struct InputSources {
  Inputs given;
  std::map<std::string, std::filesystem::path> files;
  /// See `InputFolder`. `files` come first.
  std::filesystem::path folder;
  // For generated inputs.
  std::map<std::string, Shape> shapes;
  std::map<std::string, int64_t> dims;
  std::map<std::string, ValueRange> ranges;
  /// For floating-point inputs that `ranges` leaves out.
  ValueRange default_range{-1, 1};
  uint64_t seed = 0;
  /// Told of each file whose type is converted to its input's, which is refused without it, and of files that
  /// seem to be left unread by mistake.
  std::function<void(const std::string&)> notice;
};

struct InputSet {
  std::vector<Value> values;  ///< In the model's order.
  /// For each input, how it was generated; empty for one that was read.
  std::vector<std::string> generated;
  /// The shapes that hold a size which neither the model nor the caller gave, as --shape spells them.
  std::vector<std::string> picked_shapes;
};

/// Throws `error` again, with the `picked_shapes` and how to set others.
[[noreturn]] void blame_picked_shapes(const InputSet& inputs, const ModelError& error);

/// What `work` returns, which runs the model on `inputs`.
template <class Work>
auto naming_picked_shapes(const InputSet& inputs, const Work& work) {
  try {
    return work();
  } catch (const ModelError& error) {
    blame_picked_shapes(inputs, error);
  }
}

/// The files that `gather_inputs` reads, by the input's name.
std::map<std::string, std::filesystem::path> input_files(const Model& model, const InputSources& sources);

InputSet gather_inputs(const Model& model, const InputSources& sources);

/// `folder`/`stem`_`index`.npy or .pb, whichever exists; or an empty path.
std::filesystem::path numbered_file(const std::filesystem::path& folder, std::string_view stem, size_t index);

}  // namespace twinrun
