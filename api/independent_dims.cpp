#include "api/independent_dims.h"

#include <algorithm>
#include <set>

#include "api/impl.h"
#include "api/registry.h"
#include "runtime/core/forks.h"
#include "serializer/model_io.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// A copy of a larger model would double the memory of every session that is made from bytes.
constexpr size_t kMostKeptBytes = size_t{32} << 20;

using Stamps = std::vector<std::pair<std::filesystem::path, FileStamp>>;

LoadOptions made_independent(LoadOptions options) {
  options.independent_dims = true;
  options.reloadable = false;
  return options;
}

/// The working folder may change. Links stay, since external data may lie beside one.
std::filesystem::path anchored(const std::filesystem::path& path) {
  std::error_code ignored;
  return path.empty() ? path : std::filesystem::absolute(path, ignored);
}

/// `load` reads the model's external data, and the files in `stamps`.
IndependentLoader from_unchanged_files(const LoadedModel& model, Stamps stamps, std::function<LoadedModel()> load) {
  for (const std::filesystem::path& file : model.files.external_data)
    stamps.emplace_back(anchored(file), stamp_of(file));
  return [stamps = std::move(stamps), load = std::move(load)] {
    const auto require_same_files = [&] {
      for (const auto& [file, stamp] : stamps) require_unchanged(file, stamp);
    };
    require_same_files();
    LoadedModel again = load();
    require_same_files();
    return model_of(std::move(again));
  };
}

}  // namespace

bool repeats_a_symbol(const std::vector<Port>& ports) {
  std::set<std::string_view> seen;
  for (const Port& port : ports) {
    for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
      const std::string& symbol = (*port.shape)[axis].symbol;
      if (!symbol.empty() && !seen.insert(symbol).second) return true;
    }
  }
  return false;
}

std::string symbol_conflict(const std::vector<Port>& ports, std::span<const Value> values) {
  const auto has_axes = [&](size_t i) {
    return ports[i].shape && values[i].is_tensor() && ports[i].shape->size() == values[i].tensor().shape().size();
  };
  for (size_t input = 0; input < std::min(ports.size(), values.size()); ++input) {
    for (size_t axis = 0; has_axes(input) && axis < ports[input].shape->size(); ++axis) {
      const std::string& symbol = (*ports[input].shape)[axis].symbol;
      for (size_t first = 0; first <= input && !symbol.empty(); ++first) {
        if (!has_axes(first)) continue;
        const auto found = std::ranges::find(*ports[first].shape, symbol, &Dimension::symbol);
        if (found == ports[first].shape->end()) continue;
        const int64_t size = values[input].tensor().shape()[axis];
        const int64_t other = values[first].tensor().shape()[found - ports[first].shape->begin()];
        if (size == other) break;
        return message("the input '{}' has {} = {}, but '{}' has {} = {}", ports[input].name, symbol, size,
                       ports[first].name, symbol, other);
      }
    }
  }
  return {};
}

IndependentLoader independent_loader(const LoadedModel& model, const LoadOptions& options) {
  if (!model.source || !repeats_a_symbol(model.inputs)) return nullptr;
  return [source = model.source, files = model.files, own = made_independent(options)] {
    LoadedModel again = reload_onnx(source, operators(), own);
    again.files = files;
    return model_of(std::move(again));
  };
}

IndependentLoader independent_loader(const LoadedModel& model, const LoadOptions& options,
                                     const std::filesystem::path& file, const FileStamp& stamp) {
  if (model.source || !repeats_a_symbol(model.inputs)) return independent_loader(model, options);
  return from_unchanged_files(
      model, {{anchored(file), stamp}},
      [path = anchored(file), own = made_independent(options)] { return load_model_file(path, operators(), own); });
}

IndependentLoader independent_loader(const LoadedModel& model, const LoadOptions& options, std::string_view bytes,
                                     const std::filesystem::path& folder) {
  if (model.source || !repeats_a_symbol(model.inputs) || bytes.size() > kMostKeptBytes)
    return independent_loader(model, options);
  const auto copy = std::make_shared<const std::string>(bytes);
  return from_unchanged_files(model, {}, [copy, path = anchored(folder), own = made_independent(options)] {
    return load_model_bytes(*copy, path, operators(), own);
  });
}

void refuse_conflict(const std::string& conflict) {
  throw UsageError(message("{}; if the model means them to differ, load it with independent dims", conflict));
}

Model load_for_conflict(const IndependentLoader& loader, const std::string& conflict) {
  if (!loader) refuse_conflict(conflict);
  try {
    const ForkHold hold;
    return loader();
  } catch (const FileError& error) {
    refuse_conflict(message("{}, and the model cannot be read again for that ({})", conflict, error.what()));
  }
}

Model model_for_inputs(Model model, std::span<const Value> inputs) {
  const std::string conflict = symbol_conflict(model.inputs(), inputs);
  if (conflict.empty()) return model;
  return load_for_conflict(Internals::of(model).load_independent, conflict);
}

}  // namespace twinrun
