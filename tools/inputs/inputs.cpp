#include "tools/inputs/inputs.h"

#include <cmath>
#include <random>
#include <set>

#include "api/model_access.h"
#include "api/ports.h"
#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"
#include "serializer/value_file.h"
#include "tools/inputs/axis_roles.h"
#include "tools/inputs/conversion.h"
#include "tools/inputs/free_sizes.h"
#include "tools/inputs/input_folder.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The rows of the smallest table that `wire` indexes, such as a vocabulary's embeddings; or 0.
int64_t rows_indexed_by(const Wire* wire) {
  int64_t rows = 0;
  for (std::vector<const Wire*> pending{wire}; !pending.empty();) {
    wire = pending.back();
    pending.pop_back();
    for (const Node* reader : wire->consumers) {
      if ((reader->def->is_view || reader->is("Cast")) && reader->inputs[0] == wire)
        pending.push_back(reader->output());
      if (!reader->is("Gather") || reader->inputs[1] != wire || NodeView(*reader).int_attr("axis", 0) != 0) continue;
      const Tensor* table = reader->inputs[0]->type.constant();
      if (table != nullptr && table->rank() > 0 && (rows == 0 || table->shape()[0] < rows)) rows = table->shape()[0];
    }
  }
  return rows;
}

/// The size of the first open axis that counts tokens, frames or samples; or 0.
int64_t sequence_length(const std::vector<Port>& ports, const InputShapes& shapes) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!shapes[i] || !ports[i].shape || ports[i].shape->size() != shapes[i]->size()) continue;
    for (size_t axis = 0; axis < shapes[i]->size(); ++axis) {
      const AxisRole role = role_of(ports[i], axis);
      if ((*ports[i].shape)[axis].size < 0 && (role == AxisRole::sequence || role == AxisRole::audio))
        return (*shapes[i])[axis];
    }
  }
  return 0;
}

/// For a scalar or a vector that steers the model, such as the lengths of its sequences or a voice's speed.
std::optional<ValueRange> range_of_setting(const Port& port, int64_t length) {
  constexpr double kSampleRate = 16000;
  if (!port.shape || port.shape->size() > 1) return std::nullopt;
  if (is_float(port.dtype) && mentions(port.name, {"scale", "speed", "temperature"})) return ValueRange{0.5, 1};
  if (!kIndices.contains(port.dtype)) return std::nullopt;
  if (port.name == "sr" || mentions(port.name, {"sample_rate", "sampling_rate"}))
    return ValueRange{kSampleRate, kSampleRate};
  if (length == 0 || !mentions(port.name, {"length", "_len"}) || mentions(port.name, {"past", "total"}))
    return std::nullopt;
  return ValueRange{static_cast<double>(length), static_cast<double>(length)};
}

ValueRange default_range(const Port& port, const Wire* wire, ValueRange of_floats, int64_t length) {
  if (const std::optional<ValueRange> range = range_of_setting(port, length); range && rows_indexed_by(wire) == 0)
    return *range;
  if (is_float(port.dtype) || kComplex.contains(port.dtype)) return of_floats;
  if (const int64_t rows = is_integer(port.dtype) ? rows_indexed_by(wire) : 0; rows > 0) {
    return {0, static_cast<double>(std::min(rows - 1, highest_integer(port.dtype)))};
  }
  // Bytes are pixels or quantized data. Wider integers are mostly masks and indices, for which 0 and 1 are safe.
  if (!is_integer(port.dtype) || bit_width(port.dtype) > 8) return {0, 1};
  return {static_cast<double>(lowest_integer(port.dtype)), static_cast<double>(highest_integer(port.dtype))};
}

/// Those of the values in `set`, and of the inputs `missing` that are to be generated.
InputShapes shapes_for(const Model& model, const InputSources& sources, const SymbolSizes& symbols,
                       const std::vector<size_t>& missing, InputSet& set) {
  const std::vector<Port>& ports = model.inputs();
  InputShapes shapes(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (set.values[i].is_tensor()) shapes[i] = set.values[i].tensor().shape();
  }
  std::vector<size_t> open;
  for (const size_t i : missing) {
    const Port& port = ports[i];
    if (port.optional) continue;
    if (port.kind != Value::Kind::tensor || port.dtype == DType::undefined) {
      throw UsageError(
          message("the input '{}' is {}, which cannot be generated; give it with --input", port.name, type_text(port)));
    }
    if (const auto given = sources.shapes.find(port.name); given != sources.shapes.end()) {
      shapes[i] = given->second;
      continue;
    }
    if (!port.shape)
      throw UsageError(message("the input '{}' has no declared shape; give one with --shape", port.name));
    open.push_back(i);
  }
  for (const size_t i : pick_free_sizes(model, open, symbols, shapes))
    set.picked_shapes.push_back(message("{}={}", ports[i].name, join(*shapes[i], "x")));
  return shapes;
}

Tensor random_tensor(DType dtype, Shape shape, ValueRange range, std::mt19937_64& engine) {
  Tensor tensor(dtype, std::move(shape));
  if (kComplex.contains(dtype)) {
    const Tensor parts =
        random_tensor(dtype == DType::c64 ? DType::f32 : DType::f64, {tensor.size(), 2}, range, engine);
    return Tensor::borrow(dtype, tensor.shape(), parts.data()).clone();
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    // The standard fixes the engine's output but not that of its distributions, and a seed must mean one thing.
    const double unit = std::ldexp(static_cast<double>(engine() >> 11), -53);
    const double low = std::ceil(range.low), whole = low + std::floor(unit * (std::floor(range.high) - low + 1));
    if (dtype == DType::string) {
      tensor.values<std::string>()[i] = to_text(whole);
    } else {
      set_double(tensor, i, is_float(dtype) ? range.low + unit * (range.high - range.low) : whole);
    }
  }
  return tensor;
}

void bind_symbols(const Port& port, const Shape& shape, SymbolSizes& symbols) {
  for (size_t axis = 0; port.shape && axis < std::min(shape.size(), port.shape->size()); ++axis) {
    if (!(*port.shape)[axis].symbol.empty()) symbols.emplace((*port.shape)[axis].symbol, shape[axis]);
  }
}

void check_names(const std::vector<Port>& ports, const InputSources& sources) {
  for (const auto& entry : sources.given) find_input(ports, entry.first);
  for (const auto& entry : sources.files) find_input(ports, entry.first);
  for (const auto& entry : sources.shapes) find_input(ports, entry.first);
  for (const auto& entry : sources.ranges) find_input(ports, entry.first);
  std::set<std::string> symbols;
  for (const Port& port : ports) {
    for (const Dimension& dimension : port.shape.value_or(std::vector<Dimension>{})) {
      if (!dimension.symbol.empty()) symbols.insert(dimension.symbol);
    }
  }
  for (const auto& [symbol, size] : sources.dims) {
    if (symbols.contains(symbol)) continue;
    throw UsageError(
        message("no input has a dimension '{}'; the model has {}", symbol, symbols.empty() ? "none" : join(symbols)));
  }
}

/// A misspelt name must not pass for a wish to generate that input, or to keep its stored value.
void tell_of_unread(const InputFolder& folder, const Model& model, bool generates, const InputSources& sources) {
  if (!sources.notice) return;
  std::vector<std::string> unread = folder.unread();
  std::erase_if(unread, [&](const std::string& name) {
    const std::string stem = std::filesystem::path(name).stem();
    if (std::ranges::count(model.stored_inputs(), stem) == 0) return false;
    sources.notice(message("{} is not read, since the model stores '{}'; give it with --input", name, stem));
    return true;
  });
  if (generates && !unread.empty())
    sources.notice(message("an input is generated, though the folder has tensors that fit no input: {}", join(unread)));
}

Value read_input(const std::filesystem::path& file, const Port& port, const InputSources& sources) {
  Value value = read_value(file, port);
  if (!sources.notice || !value.is_tensor() || !is_convertible(value.dtype(), port.dtype)) return value;
  const Tensor converted = convert_input(value.tensor(), port);
  sources.notice(message("the input '{}' is {} in its file; converted to {}", port.name, value.dtype(), port.dtype));
  return converted;
}

void check_range(const Port& port, ValueRange range) {
  if (!(kIntegers | kTinyIntegers | kBool).contains(port.dtype)) return;
  const double low = std::ceil(range.low), high = std::floor(range.high);
  const double highest = port.dtype == DType::u64 ? 0x1p64 : static_cast<double>(highest_integer(port.dtype));
  if (low > high || low < static_cast<double>(lowest_integer(port.dtype)) || high > highest) {
    throw UsageError(message("the input '{}' is {}, which cannot hold the range from {} to {}", port.name, port.dtype,
                             range.low, range.high));
  }
}

}  // namespace

std::filesystem::path numbered_file(const std::filesystem::path& folder, std::string_view stem, size_t index) {
  for (std::string_view extension : {"npy", "pb", "NPY", "PB"}) {
    std::filesystem::path file = folder / message("{}_{}.{}", stem, index, extension);
    if (std::filesystem::exists(file)) return file;
  }
  return {};
}

std::map<std::string, std::filesystem::path> input_files(const Model& model, const InputSources& sources) {
  auto files = sources.files;
  if (sources.folder.empty()) return files;
  const InputFolder folder(sources.folder, model);
  if (folder.is_useless() && !model.inputs().empty()) folder.refuse();
  bool generates = false;
  for (const Port& port : model.inputs()) {
    if (files.contains(port.name) || sources.given.contains(port.name)) continue;
    const std::filesystem::path file = folder.file_for(port.name);
    if (!file.empty()) files.emplace(port.name, file);
    generates |= file.empty();
  }
  tell_of_unread(folder, model, generates, sources);
  return files;
}

InputSet gather_inputs(const Model& model, const InputSources& sources) {
  const std::vector<Port>& ports = model.inputs();
  check_names(ports, sources);
  const auto files = input_files(model, sources);
  InputSet set{std::vector<Value>(ports.size()), std::vector<std::string>(ports.size())};
  SymbolSizes symbols = sources.dims;
  std::vector<size_t> missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto given = sources.given.find(ports[i].name);
    if (given == sources.given.end() && !files.contains(ports[i].name)) {
      missing.push_back(i);
      if (sources.shapes.contains(ports[i].name)) bind_symbols(ports[i], sources.shapes.at(ports[i].name), symbols);
      continue;
    }
    set.values[i] =
        given != sources.given.end() ? given->second : read_input(files.at(ports[i].name), ports[i], sources);
    if (set.values[i].is_tensor()) bind_symbols(ports[i], set.values[i].tensor().shape(), symbols);
  }

  const InputShapes shapes = shapes_for(model, sources, symbols, missing, set);
  const int64_t length = sequence_length(ports, shapes);
  for (size_t i : missing) {
    const Port& port = ports[i];
    set.generated[i] = "empty";
    if (port.optional) continue;
    const auto given = sources.ranges.find(port.name);
    const ValueRange range = given != sources.ranges.end()
                                 ? given->second
                                 : default_range(port, graph_of(model).inputs()[i], sources.default_range, length);
    check_range(port, range);
    std::seed_seq seeds{sources.seed, sources.seed >> 32, uint64_t{i}};
    std::mt19937_64 engine(seeds);
    set.values[i] = random_tensor(port.dtype, *shapes[i], range, engine);
    set.generated[i] =
        message("{}, uniform from {} to {}, seed {}", Type::of(set.values[i]), range.low, range.high, sources.seed);
  }
  check_inputs(ports, set.values);
  return set;
}

void blame_picked_shapes(const InputSet& inputs, const ModelError& error) {
  constexpr size_t kShown = 4;
  const std::span<const std::string> all = inputs.picked_shapes;
  if (all.empty()) throw error;
  throw ModelError(message("{}; inputs were generated with the shapes {}{}, which --shape and --dim can change",
                           error.what(), join(all.first(std::min(kShown, all.size()))),
                           all.size() > kShown ? " and more" : ""));
}

Inputs generate_inputs(const Model& model, const Inputs& given, const GenerateOptions& options) {
  const auto& [shapes, dims, ranges, seed] = options;
  const InputSet set =
      gather_inputs(model, {.given = given, .shapes = shapes, .dims = dims, .ranges = ranges, .seed = seed});
  Inputs inputs;
  for (size_t i = 0; i < set.values.size(); ++i) inputs.emplace(model.inputs()[i].name, set.values[i]);
  return inputs;
}

}  // namespace twinrun
