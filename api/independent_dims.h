// Rewrites rely on input axes of one name being equally long, but exporters reuse names for sizes that differ. Inputs
// that show this get the same model loaded again with `independent_dims`, which drops the names.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "serializer/files.h"
#include "serializer/onnx/onnx.h"
#include "twinrun/model.h"

namespace twinrun {

/// Whether two axes of the inputs have one name.
bool repeats_a_symbol(const std::vector<Port>& ports);
/// Such as "the input 'b' has N = 2, but 'a' has N = 1". Empty, with no allocation, if each name has one size.
std::string symbol_conflict(const std::vector<Port>& ports, std::span<const Value> values);

/// Loads a model again with `independent_dims`. It holds no weights unless the model is small or `reloadable`, since a
/// session keeps it for all its life. Null where that is never needed, or not possible.
using IndependentLoader = std::function<Model()>;

/// `stamp` is that of `file` when `model` was read from it.
IndependentLoader independent_loader(const LoadedModel& model, const LoadOptions& options,
                                     const std::filesystem::path& file, const FileStamp& stamp);
IndependentLoader independent_loader(const LoadedModel& model, const LoadOptions& options, std::string_view bytes,
                                     const std::filesystem::path& folder);
/// For a `reloadable` model.
IndependentLoader independent_loader(const LoadedModel& model, const LoadOptions& options);

/// Throws UsageError, with the remedy.
[[noreturn]] void refuse_conflict(const std::string& conflict);
/// What `loader` gives. Refuses the conflict if that cannot be had.
Model load_for_conflict(const IndependentLoader& loader, const std::string& conflict);

/// The model whose plan a session runs on these inputs. For tools that look into the plan, and so cannot leave the
/// choice to the session.
Model model_for_inputs(Model model, std::span<const Value> inputs);

}  // namespace twinrun
