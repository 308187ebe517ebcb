#include "tools/verify/test_cases.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/model_access.h"
#include "runtime/core/text.h"
#include "serializer/files.h"
#include "serializer/onnx/save.h"
#include "serializer/value_file.h"
#include "tools/inputs/inputs.h"
#include "tools/verify/compare.h"
#include "twinrun/error.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

/// The ONNX suite's own figures. It allows bfloat16 two units in the last place.
constexpr double kSuiteRtol = 1e-3;
constexpr double kSuiteAtol = 1e-7;
constexpr double kSuiteBFloat16Rtol = 0x1p-6;

ToleranceOverride with_case_defaults(ToleranceOverride tolerance, const fs::path& folder) {
  const fs::path file = folder / "data.json";
  if (!fs::exists(file)) return tolerance;
  try {
    const nlohmann::json data = nlohmann::json::parse(read_file(file).text());
    const auto read = [&](const char* key, std::optional<double>& setting) {
      if (setting || !data.contains(key)) return;
      if (!data[key].is_number() || data[key] < 0) {
        throw FileError(
            message("'{}' gives {} as {}; expected a number, 0 or more", file.string(), key, data[key].dump()));
      }
      setting = data[key].get<double>();
    };
    read("rtol", tolerance.rtol);
    read("atol", tolerance.atol);
  } catch (const nlohmann::json::exception& error) {
    throw FileError(message("cannot read '{}': {}", file.string(), error.what()));
  }
  return tolerance;
}

std::vector<Value> read_numbered(const fs::path& folder, std::string_view stem, const std::vector<Port>& ports) {
  std::vector<Value> values;
  for (const Port& port : ports) {
    const fs::path file = numbered_file(folder, stem, values.size());
    if (file.empty())
      throw FileError(
          message("{} has no {}_{}.pb, for '{}'", folder.filename().string(), stem, values.size(), port.name));
    values.push_back(read_value(file, port));
  }
  return values;
}

std::string check_data_set(const Session& session, const fs::path& folder, const ToleranceOverride& tolerance) {
  const std::vector<Value> expected = read_numbered(folder, "output", session.outputs());
  if (const fs::path unchecked = numbered_file(folder, "output", expected.size()); !unchecked.empty()) {
    return message("'{}' is one too many: the model has {} outputs", unchecked.string(), expected.size());
  }
  std::vector<Value> got(expected.size());
  session.run(read_numbered(folder, "input", session.inputs()), got);
  for (size_t i = 0; i < got.size(); ++i) {
    const double rtol = tolerance.rtol.value_or(expected[i].dtype() == DType::bf16 ? kSuiteBFloat16Rtol : kSuiteRtol);
    const Comparison comparison = compare(expected[i], got[i], {rtol, tolerance.atol.value_or(kSuiteAtol)});
    if (!comparison.ok())
      return message("{}, output '{}': {}", folder.filename().string(), session.outputs()[i].name,
                     comparison.summary());
  }
  return {};
}

}  // namespace

std::vector<fs::path> data_sets_of(const fs::path& folder) {
  std::vector<fs::path> sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && entry.path().filename().string().starts_with("test_data_set_")) sets.push_back(entry);
  }
  if (sets.empty()) throw FileError(message("'{}' has no test_data_set_N folder", folder.string()));
  std::ranges::sort(sets);
  return sets;
}

void require_no_test_case(const fs::path& folder) {
  for (const char* name : {"model.onnx", "model.onnx.data", "test_data_set_0", "data.json"}) {
    if (fs::exists(folder / name))
      throw FileError(message("'{}' exists already; remove it, or name another folder", (folder / name).string()));
  }
}

void write_test_case(const fs::path& folder, const Model& model, std::span<const Value> inputs,
                     std::span<const Value> outputs, const ToleranceOverride& tolerance) {
  const fs::path set = folder / "test_data_set_0";
  fs::create_directories(folder);
  save_graph(graph_of(model), folder / "model.onnx", kLargestMessage, OpsetChoice::as_loaded);
  fs::create_directory(set);
  for (size_t i = 0; i < inputs.size(); ++i) write_value(set / message("input_{}.pb", i), inputs[i], model.inputs()[i]);
  for (size_t i = 0; i < outputs.size(); ++i)
    write_value(set / message("output_{}.pb", i), outputs[i], model.outputs()[i]);
  if (tolerance.rtol && tolerance.atol)
    write_file(folder / "data.json",
               {nlohmann::json{{"rtol", *tolerance.rtol}, {"atol", *tolerance.atol}}.dump(), "\n"});
}

std::vector<TestCase> find_test_cases(const fs::path& root) {
  if (!fs::is_directory(root)) throw FileError(message("there is no folder '{}'", root.string()));
  if (fs::exists(root / "model.onnx")) return {{fs::canonical(root).filename().string(), root}};
  std::vector<TestCase> cases;
  for (fs::recursive_directory_iterator entry(root), end; entry != end; ++entry) {
    if (!entry->is_directory() || !fs::exists(entry->path() / "model.onnx")) continue;
    cases.push_back({entry->path().lexically_relative(root).string(), entry->path()});
    entry.disable_recursion_pending();
  }
  if (cases.empty()) throw FileError(message("'{}' holds no folder with a model.onnx", root.string()));
  std::ranges::sort(cases, {}, &TestCase::name);
  return cases;
}

std::string run_test_case(const fs::path& folder, const SessionOptions& options, const ToleranceOverride& tolerance) {
  std::optional<Session> session;
  try {
    const ToleranceOverride own = with_case_defaults(tolerance, folder);
    session.emplace(Model::load(folder / "model.onnx"), options);
    for (const fs::path& set : data_sets_of(folder)) {
      if (std::string wrong = check_data_set(*session, set, own); !wrong.empty()) return wrong;
    }
    return {};
  } catch (const StoppedError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const UsageError& error) {
    // A misspelt option is not the case's fault.
    if (!session) throw;
    return error.what();
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace twinrun
